"""Keep the runs of two releases of torch out of one optimizer's results.

The key of an optimizer from another library does not name torch, so the manifest has to.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator

from optimizerbench.experiment.plan import Cell
from optimizerbench.records import digest
from optimizerbench.results import Results
from optimizerbench.results.store import CellRecord, Manifest
from optimizerbench.usercode import libraries


def installed() -> str:
    return libraries.release("torch").partition(" ")[2]


def other_torch(earlier: Manifest | None, keys: Iterable[str]) -> dict[str, str]:
    """Return the release of torch that made each key's runs, where it is not the installed one."""
    if earlier is None:
        return {}
    return {key: then for key in keys if (then := earlier.torch_of(key)) != installed()}


def begun_anew(cell: Cell, others: dict[str, str]) -> Cell:
    """Give a cell a key that holds no runs of another torch: its usual one if that is free."""
    usual = cell.sample.cell_key
    key = digest(usual, installed()) if usual in others else usual
    return dataclasses.replace(cell, runs=key)


def mixed(releases: Iterable[tuple[str, str]]) -> set[str]:
    """Return the optimizers that come with more than one release."""
    counts = collections.Counter(name for name, _ in set(releases))
    return {name for name, count in counts.items() if count > 1}


def notices(replaced: Collection[Cell], left_behind: Collection[CellRecord]) -> Iterator[str]:
    if anew := {cell.entry.name for cell in replaced}:
        yield (
            f"the stored runs of {', '.join(sorted(anew))} come from another release of torch, "
            "and are computed anew so that none are mixed; they stay on disk"
        )
    if left_behind:
        names = ", ".join(sorted({record.optimizer for record in left_behind}))
        tasks = ", ".join(sorted({record.task for record in left_behind}))
        yield (
            f"the runs of {names} on {tasks} come from another release of torch than the rest; "
            "a command that names those tasks computes them anew"
        )


def differences(stored: Results, names: Collection[str]) -> dict[str, str]:
    """Map each other release that some optimizers' stored runs come from to the installed one."""
    return dict(sorted((then, now) for _, then, now in _other_releases(stored, names)))


def moved(stored: Results, names: Collection[str]) -> set[str]:
    """Return those optimizers whose stored runs come from other releases than the installed."""
    return {name for name, *_ in _other_releases(stored, names)}


def _other_releases(stored: Results, names: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Each cell is asked, since a manifest's `versions` are only those of its latest command."""
    manifest = stored.manifest
    cells = (cell for task in stored.tasks for cell in stored.cells(task).items())
    for name, record in ((n, record) for n, record in cells if n in names and not record.skipped):
        for then in (f"torch {manifest.torch_of(record.runs)}", manifest.optimizers[name].version):
            if then and (now := libraries.release(then.partition(" ")[0])) not in ("", then):
                yield name, then, now
