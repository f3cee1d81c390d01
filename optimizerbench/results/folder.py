"""A results folder: its cells, their runs, and the rankings that follow from them."""

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from optimizerbench import ranking
from optimizerbench.errors import InputError, unknown
from optimizerbench.ranking import Standings, measures
from optimizerbench.records import Setting, as_setting
from optimizerbench.results import flags, frames, views
from optimizerbench.results.store import CellRecord, Manifest, Pair, Runs, Search, Store
from optimizerbench.results.views import By, Quantity
from optimizerbench.suite import STORED, Suite

if TYPE_CHECKING:
    import pandas as pd


def evaluation_runs(searches: Sequence[Search], seeds: int) -> list[Pair]:
    """Return each evaluation seed with its setting: seed s uses search s mod R."""
    winners = [as_setting(search.winner) for search in searches]
    return [(winners[seed % len(winners)], seed) for seed in range(seeds)]


class Results:
    """The finished cells of a folder that match its latest code, protocol and number of seeds."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.manifest = self._read_manifest()
        self.suite = Suite.model_validate(self.manifest.suite, context=STORED)
        self.tasks = list(self.manifest.tasks)
        self.optimizers = list(self.manifest.optimizers)
        self._records = functools.cache(self._read_records)
        self._cells = functools.cache(self._read_cells)
        self._measured = functools.cache(self._measure)
        # Histories can be large, so only those of the task in hand are kept.
        self._field = functools.lru_cache(1)(self._read_field)
        self._runs = functools.lru_cache(len(self.optimizers))(Store(folder).runs)

    @property
    def history_seeds(self) -> int:
        """The number of seeds that `histories` returns."""
        return self.suite.seeds

    def select(self, tasks: Sequence[str]) -> Self:
        """Return the same results on fewer tasks."""
        for task in tasks:
            self._cells(task)
        selected = copy.copy(self)
        selected.tasks = list(dict.fromkeys(tasks))
        return selected

    def check_optimizers(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.optimizers:
                raise unknown("optimizer", name, self.optimizers)

    def ranked(self, task: str) -> list[str]:
        """Return the optimizers that have all their runs on a task."""
        return [name for name, cell in self._cells(task).items() if not cell.skipped]

    def ranked_tasks(self) -> list[str]:
        """Return the tasks on which some optimizer has finished."""
        return [task for task in self.tasks if self.ranked(task)]

    def records(self, task: str) -> dict[str, CellRecord]:
        """Return every record of a task, those of unfinished cells too."""
        if task not in self.tasks:
            raise unknown("task", task, self.tasks)
        return dict(self._records(task))

    def cells(self, task: str) -> dict[str, CellRecord]:
        """Return the record of each optimizer that finished a task or was skipped on it."""
        return dict(self._cells(task))

    def stopped(self, task: str) -> dict[str, str]:
        """Return what each optimizer did that left it unfinished, such as a hang or a crash."""
        records, finished = self.records(task), self._cells(task)
        return {
            n: cell.stopped for n, cell in records.items() if cell.stopped and n not in finished
        }

    def cell(self, task: str, optimizer: str) -> CellRecord:
        """Return the engine, the tuning scores and the winners, or why it was skipped."""
        self.check_optimizers([optimizer])
        if optimizer not in self._cells(task):
            why = self.stopped(task).get(optimizer)
            raise InputError(
                f"{optimizer} has not finished on {task}{f': it {why}' if why else ''}"
            )
        return self._cells(task)[optimizer]

    def searches(self, task: str, optimizer: str) -> Sequence[Search]:
        """Return the searches whose winners were evaluated."""
        return self.cell(task, optimizer).searches[: self.suite.repeats]

    def winners(self, task: str, optimizer: str) -> list[Setting]:
        """Return each repeat's best setting."""
        return [as_setting(search.winner) for search in self.searches(task, optimizer)]

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        """Return the losses, [history_seeds, steps]."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.histories(pairs)

    def statuses(self, task: str, optimizer: str) -> list[str]:
        """Return `completed`, `diverged` or `failed` for each seed."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.texts(pairs, "status")

    def messages(self, task: str, optimizer: str) -> list[str]:
        """Return what the optimizer raised on each seed, or an empty string."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.texts(pairs, "message")

    def measure(self, task: str, measure: Quantity) -> np.ndarray:
        """Return an array over the optimizers of `ranked(task)`; docs/published.md lists them."""
        if not self.ranked(task):
            raise InputError(f"no optimizer has finished on {task}")
        return self._measured(task, measure)

    def summary(self, task: str) -> dict[Quantity, np.ndarray]:
        """Return all the standard measures, reading the histories once."""
        return {m: self.measure(task, m) for m in views.standard_measures(self.suite.steps)}

    def evaluations_to(self, task: str, target: str | float) -> np.ndarray:
        """Return [n, seeds]: what each run spent to reach a target, or 0 if it never did."""
        return self.measure(task, Quantity("reached", views.spelled(target)))

    def view(self, by: By | None = None, after: int | None = None) -> tuple[By, int]:
        """Check a view, and fill in the suite's own rule and its number of steps."""
        if by is not None and by not in get_args(By):
            raise unknown("view", by, get_args(By))
        if after is not None and not 1 <= after <= self.suite.steps:
            raise InputError(f"after must be from 1 to {self.suite.steps} steps, not {after}")
        own: By = "history" if self.suite.aggregate == "per-seed" else "mean-history"
        return by or own, after or self.suite.steps

    def beats(
        self,
        task: str,
        optimizers: Sequence[str] | None = None,
        by: By | None = None,
        after: int | None = None,
    ) -> np.ndarray:
        """Return bool [seeds, n, n]: who beats whom among `optimizers`, by default `ranked`."""
        names = self.ranked(task)
        for name in set(optimizers or ()).difference(names):
            raise unknown(f"optimizer on {task}:", name, names)
        by, steps = self.view(by, after)
        if by in ("final", "best"):
            losses = self.measure(task, Quantity("ends", steps))[..., [int(by == "best")]]
            won = ranking.beats(losses, self.suite.tie_tolerance)
        else:
            won = self.measure(task, Quantity("beats" if by == "history" else "mean-beats", steps))
        if optimizers is None or list(optimizers) == names:
            return won
        kept = [names.index(name) for name in optimizers]
        return won[:, kept][:, :, kept]

    def standings(
        self,
        task: str | None = None,
        by: By | None = None,
        after: int | None = None,
        among: Sequence[str] | None = None,
    ) -> Standings:
        """Rank one task, or by default all, `among` the optimizers that ran every one."""
        self.view(by, after)
        tasks = self.ranked_tasks() if task is None else [task]
        fields = [set(self.ranked(task)) for task in tasks]
        finished = [n for n in self.optimizers if fields and all(n in field for field in fields)]
        names = finished if among is None else list(dict.fromkeys(among))
        won = [self.beats(task, names, by, after) for task in tasks if names]
        return Standings(names, won, self.suite.repeats)

    def flags(self, task: str) -> dict[str, dict[str, str]]:
        """Return what a reader should know beside a rank, by optimizer and kind of flag."""
        return flags.flags(self, task)

    def ranking(self, by: By | None = None, after: int | None = None) -> dict[str, Any]:
        """Return what ranking.json holds, or the same for another view."""
        return {
            "tasks": {task: self._task_ranking(task, by, after) for task in self.tasks},
            "overall": self.standings(None, by, after).as_json(),
        }

    def frame(self, name: str) -> "pd.DataFrame":
        """Return `ranks`, `runs`, `histories`, `trials` or `wins` as a tidy pandas frame."""
        return frames.frame(self, name)

    def _task_ranking(self, task: str, by: By | None, after: int | None) -> dict[str, Any]:
        cells, names = self._cells(task), self.ranked(task)
        return self.standings(task, by, after).as_json() | {
            "settings_tried": {name: cells[name].settings_tried for name in sorted(names)},
            "flags": self.flags(task),
            "skipped": {name: cell.skipped for name, cell in cells.items() if cell.skipped},
            "missing": [name for name in self.optimizers if name not in cells],
            "stopped": self.stopped(task),
        }

    def _measure(self, task: str, measure: Quantity) -> np.ndarray:
        field, tolerance = self._field(task), self.suite.tie_tolerance
        match measure:
            case ("beats", int(steps)):
                return ranking.beats(field[..., :steps], tolerance)
            case ("mean-beats", int(steps)):
                return ranking.beats(field[..., :steps], tolerance, "mean-history")
            case ("ends", int(steps)):
                return measures.ends(field[..., :steps])
            case ("reached", str(target)):
                return measures.evaluations_to(field, _target_losses(field, target))
            case ("curves", _):
                return measures.curves(field)
            case ("twins", _):
                return measures.twins(field, self.beats(task), tolerance)
        raise InputError(f"there is no measure {measure}")

    def _read_manifest(self) -> Manifest:
        manifest = Store(self.folder).manifest()
        if manifest is None:
            raise InputError(f"there are no results in {self.folder}")
        return manifest

    def _read_cells(self, task: str) -> dict[str, CellRecord]:
        records = self.records(task)
        return {n: c for n, c in records.items() if c.skipped or c.seeds >= self.suite.seeds}

    def _read_records(self, task: str) -> dict[str, CellRecord]:
        store = Store(self.folder)
        cells = {name: store.cell(self.manifest, task, name) for name in self.optimizers}
        return {name: cell for name, cell in cells.items() if cell}

    def _read_field(self, task: str) -> np.ndarray:
        return np.stack([self.histories(task, name) for name in self.ranked(task)])

    def _evaluated(self, task: str, optimizer: str) -> CellRecord:
        cell = self.cell(task, optimizer)
        if cell.skipped:
            raise InputError(f"{optimizer} was skipped on {task}: it {cell.skipped}")
        return cell

    def _evaluation(self, task: str, optimizer: str) -> tuple[Runs, list[Pair]]:
        cell = self._evaluated(task, optimizer)
        return self._runs(cell.runs), evaluation_runs(cell.searches, self.suite.seeds)


def _target_losses(field: np.ndarray, target: str) -> np.ndarray:
    """Return each seed's target. A share of a start that is not positive is never reached."""
    starts = measures.start_losses(field).astype(np.float64)
    if not target.endswith("%"):
        return np.full_like(starts, float(target))
    return np.where(starts > 0, starts, np.nan) * (float(target[:-1]) / 100)
