"""Keep the runs of two releases of torch out of one cell.

The key of an optimizer from another library does not name torch, so the manifest has to.
"""

import dataclasses
import functools
import importlib.metadata
from collections.abc import Iterable, Iterator

from optimizerbench.experiment.plan import Cell
from optimizerbench.records import digest
from optimizerbench.results.store import Manifest


@functools.cache
def installed(library: str) -> str:
    return importlib.metadata.version(library).partition("+")[0]


def other_torch(earlier: Manifest | None, keys: Iterable[str]) -> dict[str, str]:
    """Return the release of torch that made each key's runs, where it is not the installed one."""
    if earlier is None:
        return {}
    return {key: then for key in keys if (then := earlier.torch_of(key)) != installed("torch")}


def begun_anew(cell: Cell, others: dict[str, str]) -> Cell:
    """Give a cell a key that holds no runs of another torch: its usual one if that is free."""
    usual = cell.sample.cell_key
    key = digest(usual, installed("torch")) if usual in others else usual
    return dataclasses.replace(cell, runs=key)


def differences(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield each library of optimizers that is not as in a folder: as it was, and as it is."""
    for library in ("torch", "pytorch-optimizer"):
        if (then := manifest.release(library)) != (now := installed(library)):
            yield f"{library} {then}", f"{library} {now}"
