"""Where newcomers stand in a field."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optimizerbench import ranking
from optimizerbench.errors import InputError, unknown
from optimizerbench.ranking import Standings
from optimizerbench.report.plotdata import BASELINES
from optimizerbench.results import Results
from optimizerbench.suite import Suite
from optimizerbench.tools.compare import tables


class Comparison:
    """Newcomers and the field, ranked together. Printing it gives the tables.

    Wherever `task` may be None, that means overall.
    """

    def __init__(
        self,
        suite: Suite,
        sources: Mapping[str, Mapping[str, Results]],
        untuned: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self.suite, self.sources = suite, sources
        self.tasks, self.newcomers = list(sources), list(untuned)
        self.untuned = untuned
        """Each newcomer's numeric keywords that kept their defaults."""
        self._names = {
            task: [name for name, results in held.items() if name in results.ranked(task)]
            for task, held in sources.items()
        }
        self._won = {task: self._beats(task) for task in self.tasks}
        first, *rest = self._names.values()
        common = [name for name in first if all(name in names for names in rest)]
        self._standings = {task: self._ranked([task], self._names[task]) for task in self.tasks}
        self._overall = self._ranked(self.tasks, common)

    def standings(self, task: str | None = None) -> Standings:
        if task is not None and task not in self.tasks:
            raise unknown("task", task, self.tasks)
        return self._overall if task is None else self._standings[task]

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        """Return the losses that were ranked, [seeds, steps]."""
        return self.sources[task][optimizer].histories(task, optimizer)[: self.suite.seeds]

    def settings_tried(self, optimizer: str, task: str | None = None) -> int:
        tasks = self.tasks if task is None else [task]
        return max(self.sources[t][optimizer].cell(t, optimizer).settings_tried for t in tasks)

    def places(self, optimizer: str, task: str | None = None) -> tuple[int, int] | None:
        """Return the best and the worst place within the 95% interval of its rank."""
        standings = self.standings(task)
        if (interval := standings.interval(optimizer)) is None:
            return None
        others = [rank for name, rank in standings.average_rank.items() if name != optimizer]
        worst, best = (1 + sum(round(rank, 6) > end for rank in others) for end in interval)
        return best, worst

    def opponents(self, optimizer: str, task: str | None = None) -> dict[str, str]:
        """Return SGD, Adam and the best of the field by their roles, where they were ranked."""
        rivals = [n for n in self.standings(task).names if n not in (optimizer, *self.newcomers)]
        named = {name: name for name in BASELINES if name in self.standings(task).names}
        return {n: n for n in named if n != optimizer} | ({"leader": rivals[0]} if rivals else {})

    def record(self, optimizer: str, other: str, task: str | None = None) -> tuple[int, int, int]:
        """Return on how many seeds it wins, ties and loses."""
        tasks = self.tasks if task is None else [task]
        won = np.concatenate([self._among(t, [optimizer, other]) for t in tasks])
        wins, losses = int(won[:, 0, 1].sum()), int(won[:, 1, 0].sum())
        return wins, len(won) - wins - losses, losses

    def as_json(self) -> dict[str, Any]:
        """Return `tasks` and `overall` as in ranking.json, and the `newcomers` in detail."""
        return tables.document(self)

    def render(self, form: str = "table") -> str:
        """Return the text in `table`, `json`, `csv`, `markdown` or `latex` form."""
        return tables.render(self, form)

    def __repr__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")

    def _beats(self, task: str) -> np.ndarray:
        if not self._names[task]:
            raise InputError(f"none of these optimizers has run on {task}")
        histories = [self.histories(task, name) for name in self._names[task]]
        return ranking.beats(histories, self.suite.tie_tolerance, self.suite.aggregate)

    def _among(self, task: str, names: list[str]) -> np.ndarray:
        kept = [self._names[task].index(name) for name in names]
        return self._won[task][:, kept][:, :, kept]

    def _ranked(self, tasks: list[str], names: list[str]) -> Standings:
        return Standings(names, [self._among(task, names) for task in tasks], self.suite.repeats)
