"""Follow an optimizer's own position, update by update. A history shows only what it evaluated."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from optimizerbench.engine import methods
from optimizerbench.engine.loop import Loop
from optimizerbench.records import Run
from optimizerbench.task import Instance

_MOST_EVALUATIONS = 10_000  # in one update


@dataclass(frozen=True)
class Walk:
    points: Tensor
    """[updates + 1, d], from the start, with the offset taken off. An error cuts it short.
    A walk that diverged ends in NaN.
    """
    message: str = ""

    @functools.cached_property
    def sound(self) -> bool:
        return not self.message and bool(self.points.isfinite().all())

    @functools.cached_property
    def reach(self) -> float:
        """The furthest that it gets from the start."""
        return float((self.points - self.points[0]).norm(dim=1).max())

    def gap(self, other: "Walk") -> float:
        """Return the furthest that two walks are apart, as a share of this one's reach."""
        if not (self.sound and other.sound and self.reach):
            return math.inf
        return float((self.points - other.points).norm(dim=1).max()) / self.reach


def walk(run: Run, problem: Instance) -> Walk:
    """Take the run's `steps` as a number of updates."""
    walker = _Walker(run, problem)
    walker.drive()
    ending = [torch.full_like(problem.start, math.nan)] if walker.diverged else []
    points = torch.stack(walker.points + ending)
    return Walk(points.double() - problem.offset.double(), walker.message)


class _Walker(Loop):
    def __init__(self, run: Run, problem: Instance) -> None:
        super().__init__(dataclasses.replace(run, steps=run.steps * _MOST_EVALUATIONS + 1), problem)
        self.points, self._updates = [problem.start], run.steps
        self._tried: list[tuple[float, Tensor]] = []

    def evaluated(self, point: Sequence[Tensor]) -> None:
        if len(self._tried) == _MOST_EVALUATIONS:
            raise RuntimeError(f"one update takes over {_MOST_EVALUATIONS:,} evaluations")
        self._tried.append((self.losses[-1], methods.flat(point)))

    def goes_on(self) -> bool:
        if self._tried:
            _, best = min(self._tried, key=lambda tried: tried[0])
            position = methods.position(self.method)
            self.points.append(best if position is None else position)
            self._tried.clear()
        return len(self.points) <= self._updates


def centred(problem: Instance) -> Instance:
    """Return the same problem with no offset."""
    zero = torch.zeros_like(problem.offset)
    return dataclasses.replace(problem, start=problem.start - problem.offset, offset=zero)
