"""What was run: a folder of Parquet and JSON files, described in docs/store.md."""

from optimizerbench.store.folder import Store, to_json
from optimizerbench.store.manifest import CellRecord, Described, Manifest, Search, Trial
from optimizerbench.store.runs import Choice, Pair, Runs

__all__ = [
    "CellRecord",
    "Choice",
    "Described",
    "Manifest",
    "Pair",
    "Runs",
    "Search",
    "Store",
    "Trial",
    "to_json",
]
