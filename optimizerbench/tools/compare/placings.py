"""Where newcomers stand in a field."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from optimizerbench.errors import InputError, unknown
from optimizerbench.report.plotdata import baselines
from optimizerbench.results import Results
from optimizerbench.results.ranked import Ranked
from optimizerbench.results.store import CellRecord
from optimizerbench.suite import Suite


class Placings(Ranked):
    """Newcomers and the field, ranked together. Wherever `task` may be None, that means overall."""

    def __init__(
        self,
        suite: Suite,
        sources: Mapping[str, Mapping[str, Results]],
        untuned: Mapping[str, Mapping[str, Any]],
        training: Collection[str] = (),
    ) -> None:
        super().__init__(suite, list(sources), training)
        self.sources, self.newcomers = sources, list(untuned)
        self.untuned = untuned
        """Each newcomer's numeric keywords that kept their defaults."""
        self.idle_rules: Collection[tuple[str, str]] = ()
        """(optimizer, task) wherever a rule for matrices has no matrix to work on."""
        self._cells = {
            task: {n: cell for n, results in held.items() if (cell := results.cells(task).get(n))}
            for task, held in sources.items()
        }
        for task in self.tasks:
            if not self.ranked(task):
                raise InputError(f"none of these optimizers has run on {task}")

    def cells(self, task: str) -> dict[str, CellRecord]:
        if task not in self.tasks:
            raise unknown("task", task, self.tasks)
        return self._cells[task]

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        return self.sources[task][optimizer].histories(task, optimizer)[: self.suite.seeds]

    def validation(self, task: str, optimizer: str) -> np.ndarray:
        return self.sources[task][optimizer].validation(task, optimizer)[: self.suite.seeds]

    def metrics(self, task: str, optimizer: str) -> np.ndarray:
        return self.sources[task][optimizer].metrics(task, optimizer)[: self.suite.seeds]

    def places(self, optimizer: str, task: str | None = None) -> tuple[int, int] | None:
        """Return the best and the worst place within the 95% interval of its rank."""
        standings = self.standings(task)
        if (interval := standings.interval(optimizer)) is None:
            return None
        low, high = interval
        others = [round(rank, 6) for n, rank in standings.average_rank.items() if n != optimizer]
        return 1 + sum(rank > high for rank in others), 1 + sum(rank > low for rank in others)

    def opponents(self, optimizer: str, task: str | None = None) -> dict[str, str]:
        """Return the baselines and the best of the field by their roles, where they were ranked."""
        others = [name for name in self.standings(task).names if name != optimizer]
        roles = {name: name for name in baselines(self.is_training()) if name in others}
        if rivals := [name for name in others if name not in self.newcomers]:
            roles["leader"] = rivals[0]
        return roles

    def record(self, optimizer: str, other: str, task: str | None = None) -> tuple[int, int, int]:
        """Return on how many seeds it wins, ties and loses."""
        tasks = self.tasks if task is None else [task]
        won = np.concatenate([self.beats(t, [optimizer, other]) for t in tasks])
        wins, losses = int(won[:, 0, 1].sum()), int(won[:, 1, 0].sum())
        return wins, len(won) - wins - losses, losses
