"""Where newcomers stand in a field."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from optimizerbench.errors import InputError
from optimizerbench.report.plotdata import baselines
from optimizerbench.results.joined import Joined, Sources

_NEIGHBOURS = 2  # on each side


class Placings(Joined):
    """Newcomers and the field, ranked together. Wherever `task` may be None, that means overall."""

    def __init__(
        self, seeds: int, sources: Sources, untuned: Mapping[str, Mapping[str, Any]]
    ) -> None:
        for task, held in sources.items():
            if not any(name in results.ranked(task) for name, results in held.items()):
                raise InputError(f"none of these optimizers has run on {task}")
        first = next(iter(sources.values()))
        super().__init__(first[list(untuned)[-1]], sources, seeds, list(untuned))
        self.untuned = untuned
        """Each newcomer's numeric keywords that kept their defaults."""
        self.idle_rules: Collection[tuple[str, str]] = ()
        """(optimizer, task) wherever a rule for matrices has no matrix to work on."""

    def placed(self) -> Iterator[tuple[str, str | None]]:
        """Yield (newcomer, task) wherever it has a place."""
        for name in self.newcomers:
            for task in (*self.tasks, None):
                if name in self.standings(task).names:
                    yield name, task

    def beside(self, optimizer: str, task: str | None = None) -> tuple[list[str], list[str]]:
        """Return its nearest neighbours above and below."""
        names = self.standings(task).names
        at = names.index(optimizer)
        return names[max(0, at - _NEIGHBOURS) : at], names[at + 1 : at + 1 + _NEIGHBOURS]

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
