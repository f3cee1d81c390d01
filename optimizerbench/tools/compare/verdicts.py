"""Functions and training tasks get a verdict each, from a field of their kind."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optimizerbench.errors import InputError
from optimizerbench.experiment.plan import Cell
from optimizerbench.results import Results
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.task import Task
from optimizerbench.tools.compare.comparison import Comparison
from optimizerbench.tools.compare.contest import Contest, Entrants
from optimizerbench.tools.compare.stored import open_field, tasks_of
from optimizerbench.tools.compare.unpublished import Unpublished
from optimizerbench.usercode import source

FUNCTIONS, TRAINING = "all", "train"


def compare(
    *optimizers: Any,
    against: str | Path | Results | None = None,
    tasks: Sequence[str] | str | None = None,
    field: Sequence[str] | str | None = None,
    seeds: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    device: str = "auto",
    engine: str = "auto",
    timeout: float | None = None,
) -> Comparison:
    """Tune optimizers as a stored field was tuned, run them on its seeds, and rank them in it.

    Each is a class, a function that makes an optimizer, `FILE.py:CLASS`, `MODULE:CLASS` or a known
    name. `against` is a published suite or a results folder: by default `all` for functions and
    `train` for training tasks. `field` keeps some of its members. `fixed` and `space` change the
    newcomers' hyperparameters. Runs are kept in `out`, by default in the cache. With tasks of both
    kinds, the verdict on the training tasks is the result's `train`.
    """
    if not optimizers:
        raise InputError("give at least one optimizer to compare")
    tasks, field = ([names] if isinstance(names, str) else names for names in (tasks, field))
    source.forget()
    with contextlib.redirect_stdout(sys.stderr):  # A user's file may print as it is imported.
        entrants = Entrants(optimizers, fixed or {}, space or {}, field)
        contests = [
            Contest(stored, chosen, entrants, seeds, jobs, timeout)
            for stored, chosen in _fields(against, tasks)
        ]
    _refuse_skipped([cell for contest in contests for cell in contest.own])
    folders = [None if out is None else Path(out).expanduser() for _ in contests]
    if folders[-1] and contests[-1].stored is not contests[0].stored:
        folders[-1] /= TRAINING  # A folder stands for one protocol.
    for contest, folder in zip(contests, folders, strict=True):
        contest.check_out(folder)
    first, *train = (c.run(f, device, engine) for c, f in zip(contests, folders, strict=True))
    first.train = train[0] if train else None
    return first


def _fields(
    against: str | Path | Results | None, wanted: Sequence[str] | None
) -> list[tuple[Results, list[Task]]]:
    """Return a field and its tasks for each kind that is wanted, the functions first."""
    stored = open_field(FUNCTIONS if against is None else against)
    tasks = tasks_of(stored, wanted)
    functions = [task for task in tasks if task.anatomy is None]
    training = [task for task in tasks if task.anatomy is not None]
    found = [(stored, functions)] if functions else []
    if training and against is None:
        published = shipped_suites().get(TRAINING)
        stored = open_field(published) if published else Unpublished(TRAINING, training[0])
        training = tasks_of(stored, [task.file or task.name for task in training])
    return [*found, (stored, training)] if training else found


def _refuse_skipped(own: Sequence[Cell]) -> None:
    running = {cell.entry.name for cell in own if not cell.skipped}
    for cell in own:
        if cell.entry.name not in running:
            raise InputError(f"{cell.entry.name} can run none of these tasks: it {cell.skipped}")
