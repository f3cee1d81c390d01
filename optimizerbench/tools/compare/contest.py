"""Run what a comparison lacks: the newcomers, and the field only where it is not stored."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optimizerbench import resources
from optimizerbench.errors import InputError
from optimizerbench.experiment import releases
from optimizerbench.experiment.broken import why_broken
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.members import is_users
from optimizerbench.experiment.plan import Cell
from optimizerbench.field.probing import has_matrix_rule
from optimizerbench.records import digest
from optimizerbench.results import Results
from optimizerbench.results.store import Store
from optimizerbench.suite import Suite, read_suite
from optimizerbench.task import Task
from optimizerbench.tools.compare.comparison import Comparison
from optimizerbench.tools.compare.newcomers import member_named, newcomers_of, untuned
from optimizerbench.tools.compare.stored import contestant_of, outdated, say_other_releases

_log = logging.getLogger("optimizerbench")


class Entrants(NamedTuple):
    """Who takes part, as `compare` was told."""

    optimizers: Sequence[Any]
    fixed: Mapping[str, Any]
    space: Mapping[str, Any]
    field: Sequence[str] | None


class Contest:
    """What one verdict needs. Making it checks the input, and runs no more than a sample."""

    def __init__(
        self,
        stored: Results,
        tasks: Sequence[Task],
        entrants: Entrants,
        seeds: int | None,
        jobs: int | None,
        timeout: float | None,
    ) -> None:
        optimizers, fixed, space, field = entrants
        stored.check_optimizers(field or ())
        self.stored, self._tasks, self._limits = stored, tasks, (jobs, timeout)
        suite = read_suite(stored.suite, seeds=stored.history_seeds if seeds is None else seeds)
        named = [None if fixed or space else member_named(o, stored) for o in optimizers]
        self.seeds, self._members = suite.seeds, list(filter(None, named))
        self.rivals = list(dict.fromkeys([*(field or stored.optimizers), *self._members]))
        others = [o for o, name in zip(optimizers, named, strict=True) if name is None]
        self._newcomers = newcomers_of(others, stored, fixed, space)
        renewed = outdated(stored, tasks, self.rivals, jobs, timeout)
        self.own = [Cell(suite, task, c.entry, c.space) for task in tasks for c in self._newcomers]
        self._cells = [*self.own, *_field_cells(stored, suite, tasks, self.rivals, renewed)]

    @property
    def running(self) -> set[str]:
        """The optimizers whose runs go into its folder."""
        return {cell.entry.name for cell in self._cells}

    @property
    def newcomers(self) -> list[str]:
        """Those that get a verdict, members of the field among them."""
        return [*self._members, *(c.entry.name for c in self._newcomers)]

    @property
    def is_training(self) -> bool:
        return self._tasks[0].anatomy is not None

    def ranks(self, name: str) -> bool:
        """Tell whether an optimizer is going to have an overall place, if all goes well."""
        planned = {(c.task.name, c.entry.name) for c in self._cells if not c.skipped}
        held = self.stored.tasks if name in self.rivals else ()
        return all(
            (task.name, name) in planned
            or (task.name in held and name in self.stored.ranked(task.name))
            for task in self._tasks
        )

    def check_out(self, out: Path | None) -> None:
        if self._cells and out and out.resolve() == self.stored.folder.resolve():
            raise InputError(
                f"{out} holds the field, which a comparison only reads; use another folder"
            )

    def run(self, out: Path | None, device: str, engine: str) -> Comparison:
        stored = self.stored
        sources = {
            task.name: dict.fromkeys(self.rivals if task.name in stored.tasks else (), stored)
            for task in self._tasks
        }
        if self._cells:
            say_other_releases(stored, self.rivals)
            computed = self._compute(out, device, engine)
            for cell in self._cells:
                sources[cell.task.name][cell.entry.name] = computed
        left: dict[str, dict[str, Any]] = {name: {} for name in self._members}
        left |= {c.entry.name: untuned(c) for c in self._newcomers}
        comparison = Comparison(self.seeds, sources, left)
        comparison.idle_rules = self._idle_rules()
        return comparison

    def _idle_rules(self) -> set[tuple[str, str]]:
        """Return (optimizer, task) wherever it has a rule for matrices and the task has none."""
        flat = [t.name for t in self._tasks if all(len(shape) < 2 for shape in t.shapes)]
        shipped = [n for n in self._members if not is_users(self.stored.manifest.optimizers[n])]
        placed = [*self._newcomers, *(contestant_of(self.stored, name) for name in shipped)]
        ruled = [c for c in placed if flat and has_matrix_rule(c.entry, c.space.middle)]
        return {(c.entry.name, task) for c in ruled for task in flat}

    def _compute(self, out: Path | None, device: str, engine: str) -> Results:
        if device == "auto" and self.stored.manifest.device == "cpu":
            device = "cpu"  # It rounds as the field did.
        key = digest(str(self.stored.folder.resolve()), device, engine)
        with contextlib.nullcontext(out) if out else _free_folder(key) as folder:
            experiment = Experiment(self._cells, folder, device, engine, only=not out)
            if len(self._cells) > len(self.own) > 0:  # The field waits for a working newcomer.
                alone = Experiment(self.own, folder, device, engine, only=not out)
                _run(alone, self._newcomers, *self._limits)
            return _run(experiment, self._newcomers, *self._limits)


@contextlib.contextmanager
def _free_folder(key: str) -> Iterator[Path]:
    """Hold a field's folder in the cache, or a further one while other comparisons hold that."""
    import filelock

    for name in itertools.chain([key], (f"{key}-{n}" for n in itertools.count(2))):
        folder = resources.cache() / "compare" / name
        try:
            held = filelock.FileLock(folder.with_suffix(".lock")).acquire(blocking=False)
        except filelock.Timeout:
            continue
        except OSError as error:
            raise InputError(f"cannot write to {folder.parent}: {error.strerror}") from error
        with held:
            yield folder
        return


def _field_cells(
    stored: Results, suite: Suite, tasks: Sequence[Task], names: Sequence[str], renewed: set[str]
) -> Iterator[Cell]:
    """Yield the field's cells on a new task, and with more seeds those on every task.

    Then all their seeds run again, so that no optimizer's runs come from two machines. The
    `renewed` members are tuned again on every task. A member that was run with other releases
    runs on all the tasks or on none.
    """
    member = functools.cache(functools.partial(contestant_of, stored))
    has_new_task = any(task.name not in stored.tasks for task in tasks)
    moved = releases.moved(stored, names) if has_new_task else set()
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
            if more or name in renewed | moved:
                searches = () if name in renewed else stored.cell(task.name, name).searches
                yield Cell(suite, task, member(name).entry, member(name).space, searches)


def _run(
    experiment: Experiment, newcomers: Sequence[Contestant], jobs: int | None, timeout: float | None
) -> Results:
    """Run, and refuse to rank a newcomer that never got to the end of a run."""
    cells = {
        c.entry.name: [cell for cell in experiment.cells if cell.entry.name == c.entry.name]
        for c in newcomers
    }
    results = experiment.run(jobs, timeout)
    for (task, name), reason in experiment.stopped.items():
        if name in cells:
            raise InputError(f"{name} was stopped on {task}: it {reason}")
    for name, own in cells.items():
        if own and (reason := why_broken(Store(results.folder), own)):
            raise InputError(f"{name} {reason}")
    return results
