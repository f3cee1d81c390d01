"""Follow an optimizer's own position, update by update. A history shows only what it evaluated."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from optimizerbench.engine import methods
from optimizerbench.engine.loop import Loop
from optimizerbench.records import Run
from optimizerbench.task import Instance, Problem

_MOST_EVALUATIONS = 10_000  # in one update

Between = Callable[[methods.Method], None]
"""Is called before each update. What it raises counts as the optimizer's error."""


@dataclass(frozen=True)
class Walk:
    points: Tensor
    """[updates + 1, d], from the start. An error cuts it short, and a divergence ends it in NaN."""
    message: str = ""

    @functools.cached_property
    def sound(self) -> bool:
        return not self.message and bool(self.points.isfinite().all())

    @functools.cached_property
    def reach(self) -> float:
        """The furthest that it gets from the start."""
        return float((self.points - self.points[0]).norm(dim=1).max())

    @property
    def steps(self) -> Tensor:
        """The length of each update."""
        return self.points.diff(dim=0).norm(dim=1)

    def equals(self, other: "Walk") -> bool:
        return torch.equal(self.points.nan_to_num(), other.points.nan_to_num())

    def gap(self, other: "Walk") -> float:
        """Return the furthest that two walks are apart, as a share of this one's reach."""
        if not (self.sound and other.sound and self.reach):
            return math.inf
        return float((self.points - other.points).norm(dim=1).max()) / self.reach


def walk(run: Run, problem: Instance) -> Walk:
    """Follow a run on a function, and take the offset off its points."""
    found = follow(run, problem)
    return Walk(found.points - problem.offset.double(), found.message)


def follow(run: Run, problem: Problem, between: Between | None = None) -> Walk:
    """Take the run's `steps` as a number of updates."""
    walker = _Walker(run, problem, between)
    walker.drive()
    ending = [torch.full_like(problem.start, math.nan)] if walker.diverged else []
    points = torch.stack(walker.points + ending)
    return Walk(points.double(), walker.message)


class _Walker(Loop):
    def __init__(self, run: Run, problem: Problem, between: Between | None) -> None:
        super().__init__(dataclasses.replace(run, steps=run.steps * _MOST_EVALUATIONS + 1), problem)
        self.points, self._updates, self._between = [problem.start], run.steps, between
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
        if len(self.points) > self._updates:
            return False
        if self._between:
            self._between(self.method)
        return True


def centred(problem: Instance) -> Instance:
    """Return the same problem with no offset."""
    zero = torch.zeros_like(problem.offset)
    return dataclasses.replace(problem, start=problem.start - problem.offset, offset=zero)
