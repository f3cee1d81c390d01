"""What was run: a folder of Parquet and JSON files, described in docs/store.md."""

from optimizerbench.results.store.files import Damaged
from optimizerbench.results.store.folder import Store, to_json
from optimizerbench.results.store.manifest import CellRecord, Described, Manifest, Search, Trial
from optimizerbench.results.store.parquet import Choice
from optimizerbench.results.store.runs import Pair, Runs

__all__ = [
    "CellRecord",
    "Choice",
    "Damaged",
    "Described",
    "Manifest",
    "Pair",
    "Runs",
    "Search",
    "Store",
    "Trial",
    "to_json",
]
