"""A field in order, with the uncertainty of that order."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizerbench.ranking import statistics
from optimizerbench.ranking.ranks import final_ranking, ranks


class Standings:
    """Average ranks over one task or several. Every list, mapping and matrix is best first.

    `won` has a `beats` array [seeds, n, n] for each task, in the order of `names`, and `repeats`
    is the number of searches.
    """

    def __init__(
        self,
        names: Sequence[str],
        won: Sequence[np.ndarray],
        repeats: int = 1,
        correction: statistics.Correction = "Holm",
    ) -> None:
        per_task = np.stack([ranks(task) for task in won]) if names else np.zeros((1, 1, 0))
        # One mean over all tasks and seeds sums halves exactly, so equal ranks stay equal.
        means = dict(zip(names, per_task.mean((0, 1)).tolist(), strict=True))
        self.final_ranking = dict(reversed(final_ranking(means).items()))
        self.names = list(self.final_ranking)
        self.average_rank = {name: means[name] for name in self.names}
        self._order = [names.index(name) for name in self.names]
        # Tasks share their seeds and their searches' draws, so they are not separate samples.
        self.per_seed = per_task.mean(0)[:, self._order]
        self.repeats = min(repeats, len(self.per_seed))
        self.correction = correction
        self._won = won

    @functools.cached_property
    def place(self) -> dict[str, int]:
        """From 1 for the best. Equal ranks share a place."""
        values = list(self.average_rank.values())
        return {name: 1 + values.index(rank) for name, rank in self.average_rank.items()}

    @functools.cached_property
    def margin(self) -> dict[str, float | None]:
        """Half the width of the 95% interval, or None where there is a single sample."""
        margins = statistics.margins(self.per_seed, self.repeats).round(6).tolist()
        return {n: None if np.isnan(m) else m for n, m in zip(self.names, margins, strict=True)}

    def interval(self, name: str) -> list[float] | None:
        """Return the 95% interval, cut to the ranks that are possible."""
        rank, margin = self.average_rank[name], self.margin[name]
        if margin is None:
            return None
        return np.clip([rank - margin, rank + margin], 0, len(self.names) - 1).round(6).tolist()

    @functools.cached_property
    def p_values(self) -> np.ndarray:
        """[n, n], after the correction for testing every pair."""
        if not self.names:
            return np.ones((0, 0))
        return statistics.p_values(self.per_seed, self.repeats, self.correction)

    @functools.cached_property
    def uncorrected(self) -> np.ndarray:
        """[n, n]: the p values for a pair that was chosen beforehand."""
        if not self.names:
            return np.ones((0, 0))
        return statistics.paired_tests(self.per_seed, self.repeats)

    def level_with(self, name: str) -> list[str]:
        """Return the optimizers that cannot be told apart from this one, which is among them."""
        row = self.p_values[self.names.index(name)]
        return [self.names[index] for index in np.flatnonzero(row >= statistics.LEVEL)]

    @property
    def groups(self) -> list[list[str]]:
        """The longest runs of neighbours in which no two can be told apart. They may overlap."""
        runs = statistics.groups(self.p_values < statistics.LEVEL)
        return [self.names[run.start : run.stop] for run in runs]

    @property
    def wins(self) -> np.ndarray:
        """[n, n]: the share of tasks and seeds on which a beats b, with a tie as half."""
        if not self.names:
            return np.ones((0, 0))
        return statistics.win_shares(np.concatenate(self._won))[np.ix_(self._order, self._order)]

    def as_json(self) -> dict[str, Any]:
        return {
            "average_rank": self.average_rank,
            "final_ranking": self.final_ranking,
            "interval": {name: self.interval(name) for name in self.names},
            "groups": self.groups,
        }
