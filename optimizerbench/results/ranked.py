"""How runs are ranked, whether they lie in a folder, a published suite or a comparison."""

import abc
import functools
from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np

from optimizerbench import ranking
from optimizerbench.errors import InputError, unknown
from optimizerbench.ranking import Standings, measures
from optimizerbench.results import views
from optimizerbench.results.store import CellRecord
from optimizerbench.results.views import By, Quantity
from optimizerbench.suite import Suite


class Ranked(abc.ABC):
    """Optimizers on tasks. A subclass gives the runs, and `beats` decides who wins."""

    def __init__(self, suite: Suite, tasks: list[str]) -> None:
        self.suite, self.tasks = suite, tasks
        self._measured = functools.cache(self._measure)
        # Histories can be large, so only those of the task in hand are kept.
        self._field = functools.lru_cache(1)(self._read_field)

    @abc.abstractmethod
    def cells(self, task: str) -> dict[str, CellRecord]:
        """Return the record of each optimizer that finished a task or was skipped on it."""

    @abc.abstractmethod
    def histories(self, task: str, optimizer: str) -> np.ndarray:
        """Return the losses, [seeds, steps]."""

    def ranked(self, task: str) -> list[str]:
        """Return the optimizers that have all their runs on a task."""
        return [name for name, cell in self.cells(task).items() if not cell.skipped]

    def ranked_tasks(self) -> list[str]:
        """Return the tasks on which some optimizer has finished."""
        return [task for task in self.tasks if self.ranked(task)]

    def settings_tried(self, optimizer: str, task: str | None = None) -> int:
        """Return how many settings a search chose from on one task, or by default the most."""
        cells = (self.cells(t).get(optimizer) for t in (self.tasks if task is None else [task]))
        return max(cell.settings_tried for cell in cells if cell)

    def measure(self, task: str, measure: Quantity) -> np.ndarray:
        """Return an array over the optimizers of `ranked(task)`; docs/published.md lists them."""
        if not self.ranked(task):
            raise InputError(f"no optimizer has finished on {task}")
        return self._measured(task, measure)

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
            final, best = np.split(self.measure(task, Quantity("ends", steps)), 2, axis=-1)
            won = ranking.beats(final if by == "final" else best, self.suite.tie_tolerance)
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
        counts = Counter(name for task in tasks for name in self.ranked(task))
        finished = [name for name, count in counts.items() if count == len(tasks)]
        names = finished if among is None else list(dict.fromkeys(among))
        won = [self.beats(task, names, by, after) for task in tasks if names]
        return Standings(names, won, self.suite.repeats)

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
                return measures.evaluations_to(field, target)
            case ("curves", _):
                return measures.curves(field)
            case ("twins", _):
                return measures.twins(field, self.beats(task), tolerance)
        raise InputError(f"there is no measure {measure}")

    def _read_field(self, task: str) -> np.ndarray:
        return np.stack([self.histories(task, name) for name in self.ranked(task)])
