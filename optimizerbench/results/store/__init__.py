"""What was run: a folder of Parquet and JSON files, described in docs/store.md."""

from optimizerbench.results.store.files import Damaged
from optimizerbench.results.store.folder import Store, to_json
from optimizerbench.results.store.manifest import (
    CellRecord,
    Described,
    Edition,
    Manifest,
    Search,
    Trial,
)
from optimizerbench.results.store.parquet import Choice
from optimizerbench.results.store.runs import Pair, Runs

__all__ = [
    "CellRecord",
    "Choice",
    "Damaged",
    "Described",
    "Edition",
    "Manifest",
    "Pair",
    "Runs",
    "Search",
    "Store",
    "Trial",
    "to_json",
]
