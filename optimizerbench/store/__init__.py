"""What was run: a folder of Parquet and JSON files, described in docs/store.md."""

from optimizerbench.store.files import Damaged
from optimizerbench.store.folder import Store, to_json
from optimizerbench.store.manifest import CellRecord, Described, Manifest, Search, Trial
from optimizerbench.store.parquet import Choice
from optimizerbench.store.runs import Pair, Runs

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
