"""Run what a comparison lacks: the newcomers, and the field only where it is not stored."""

import contextlib
import functools
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from optimizerbench import resources
from optimizerbench.errors import InputError
from optimizerbench.experiment.broken import why_broken
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.plan import Cell
from optimizerbench.records import digest
from optimizerbench.results import Results
from optimizerbench.results.store import Store
from optimizerbench.suite import Suite, read_suite
from optimizerbench.task import Task
from optimizerbench.tools.compare.comparison import Comparison
from optimizerbench.tools.compare.newcomers import member_named, newcomers_of, untuned
from optimizerbench.tools.compare.stored import contestant_of, open_field, outdated, tasks_of
from optimizerbench.usercode import source

_log = logging.getLogger("optimizerbench")


def compare(
    *optimizers: Any,
    against: str | Path | Results = "all",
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
    name. `against` is a published suite or a results folder, and `field` keeps some of its members.
    `fixed` and `space` change the newcomers' hyperparameters. Runs are kept in `out`, by default
    in the cache.
    """
    if not optimizers:
        raise InputError("give at least one optimizer to compare")
    stored = open_field(against)
    field = [field] if isinstance(field, str) else field
    stored.check_optimizers(field or ())
    seeds = stored.history_seeds if seeds is None else seeds
    suite = read_suite(stored.suite, seeds=seeds)
    named = [None if fixed or space else member_named(o, stored) for o in optimizers]
    members = list(filter(None, named))
    rivals = list(dict.fromkeys([*(field or stored.optimizers), *members]))
    source.forget()
    with contextlib.redirect_stdout(sys.stderr):  # A user's file may print as it is imported.
        chosen = tasks_of(stored, [tasks] if isinstance(tasks, str) else tasks)
        others = [o for o, name in zip(optimizers, named, strict=True) if name is None]
        newcomers = newcomers_of(others, stored, fixed or {}, space or {})
        renewed = outdated(stored, chosen, rivals, jobs, timeout)
        own = [Cell(suite, task, c.entry, c.space) for task in chosen for c in newcomers]
        cells = [*own, *_field_cells(stored, suite, chosen, rivals, renewed)]
    sources = {
        task.name: dict.fromkeys(rivals if task.name in stored.tasks else (), stored)
        for task in chosen
    }
    if cells:
        if device == "auto" and stored.manifest.device == "cpu":
            device = "cpu"  # It rounds as the field did.
        folder, only = _folder(out, stored, device, engine), out is None
        experiment = Experiment(cells, folder, device, engine, only=only)
        if len(cells) > len(own) > 0:  # The field does not run for an optimizer that is broken.
            _run(Experiment(own, folder, device, engine, only=only), newcomers, jobs, timeout)
        computed = _run(experiment, newcomers, jobs, timeout)
        for cell in cells:
            sources[cell.task.name][cell.entry.name] = computed
    left = {c.entry.name: untuned(c) for c in newcomers}
    return Comparison(suite, sources, {name: left.get(name, {}) for name in [*members, *left]})


def _field_cells(
    stored: Results, suite: Suite, tasks: Sequence[Task], names: Sequence[str], renewed: set[str]
) -> Iterator[Cell]:
    """Yield the field's cells on a new task, and with more seeds those on every task.

    Then all their seeds run again, so that no optimizer's runs come from two machines. The
    `renewed` members are tuned again on every task.
    """
    member = functools.cache(functools.partial(contestant_of, stored))
    for task in tasks:
        if task.name not in stored.tasks:
            _log.warning(
                f"{task.name} is new to the field: {len(names)} optimizers are tuned on it"
            )
            yield from (Cell(suite, task, member(n).entry, member(n).space) for n in names)
            continue
        if more := suite.seeds > stored.history_seeds:
            _log.warning(f"{task.name}: the field runs {suite.seeds} seeds at its stored settings")
        for name in filter(names.__contains__, stored.ranked(task.name)):
            if more or name in renewed:
                searches = () if name in renewed else stored.cell(task.name, name).searches
                yield Cell(suite, task, member(name).entry, member(name).space, searches)


def _folder(out: str | Path | None, stored: Results, device: str, engine: str) -> Path:
    if out is None:
        return resources.cache() / "compare" / digest(str(stored.folder.resolve()), device, engine)
    if Path(out).expanduser().resolve() == stored.folder.resolve():
        raise InputError(
            f"{out} holds the field, which a comparison only reads; use another folder"
        )
    return Path(out)


def _run(
    experiment: Experiment, newcomers: Sequence[Contestant], jobs: int | None, timeout: float | None
) -> Results:
    """Run, and refuse to rank a newcomer that never got to the end of a run."""
    cells = {
        c.entry.name: [cell for cell in experiment.cells if cell.entry.name == c.entry.name]
        for c in newcomers
    }
    for cell in experiment.skipped:
        if cells.get(cell.entry.name) == []:
            raise InputError(f"{cell.entry.name} can run none of these tasks: it {cell.skipped}")
    results = experiment.run(jobs, timeout)
    for (task, name), reason in experiment.stopped.items():
        if name in cells:
            raise InputError(f"{name} was stopped on {task}: it {reason}")
    for name, own in cells.items():
        if reason := why_broken(Store(results.folder), own):
            raise InputError(f"{name} {reason}")
    return results
