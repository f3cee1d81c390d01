"""The standings if the runs had ended early, under any rule."""

import numpy as np

from optimizerbench.ranking import Standings
from optimizerbench.results import Results, views
from optimizerbench.results.ranked import Ranked
from optimizerbench.results.store import CellRecord

_FROM_HISTORIES = ("final", "best", "mean-history")
"""A published suite holds these views of every seed only for whole runs."""


class _FirstSeeds(Ranked):
    """The seeds whose histories are held."""

    def __init__(self, results: Results) -> None:
        training = list(filter(results.is_training, results.tasks))
        super().__init__(results.suite, results.tasks, training)
        self._results = results

    def cells(self, task: str) -> dict[str, CellRecord]:
        return self._results.cells(task)

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        return self._results.histories(task, optimizer)

    def validation(self, task: str, optimizer: str) -> np.ndarray:
        return self._results.validation(task, optimizer)[: self._results.history_seeds]

    def metrics(self, task: str, optimizer: str) -> np.ndarray:
        return self._results.metrics(task, optimizer)[: self._results.history_seeds]


def standings(results: Results, task: str | None, by: views.By) -> dict[int, Standings]:
    """Return the standings of one kind of task, by the number of evaluations."""
    source = _FirstSeeds(results) if note(results, by) else results
    steps = views.checkpoints(results.suite.steps)
    if results.is_training() and by in ("validation", "evaluations"):
        steps = results.validation_steps
    return {after: source.standings(task, by, after) for after in steps}


def note(results: Results, by: views.By) -> str:
    """Say so if some seeds are left out."""
    if by not in _FROM_HISTORIES or results.history_seeds >= results.suite.seeds:
        return ""
    return (
        f"This is over the first {results.history_seeds} of {results.suite.seeds} seeds, whose "
        "histories are published, so it need not end where the leaderboard does."
    )
