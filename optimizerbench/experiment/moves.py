"""Random moves around the best settings of an adaptive search."""

import itertools
import random
from collections.abc import Iterator, Sequence

from optimizerbench.experiment import scales
from optimizerbench.field.space import Axis

Position = tuple[float, ...]
"""A place on each axis, in decades."""

_FIRST_REACH, _LAST_REACH = 1.3, 0.4  # decades
_STEP_REACH = 0.5  # of that, for the step size, which has been searched already
_ALONG = 0.3  # the chance that another axis moves too
_DECAYS = (-4.0, 0.0)  # where weight decay goes from 0: a coupled one is small, a decoupled large
_SUMS = 0.8  # the chance that a momentum which is off by default sums gradients, as SGD's does
_PATIENCE = 50  # moves, after which the neighbours on lists of values may be used up


class Moves:
    """Each move is along one axis in turn, and in the other direction than that axis's last.

    Only `random()` is drawn from, whose sequence Python keeps from release to release.
    """

    def __init__(self, axes: Sequence[Axis], step: int | None, draws: random.Random) -> None:
        self._axes, self._step, self._draws = axes, step, draws
        free = [index for index, axis in enumerate(axes) if axis.kind or len(axis.values) > 1]
        self.others = [index for index in free if index != step]
        """The axes that can move, but for the step size."""
        self._turns = itertools.cycle(sorted(free, key=lambda i: (i == step, draws.random())))
        self._signs = {index: 1 if draws.random() < 0.5 else -1 for index in free}
        self._off = [i for i in free if axes[i].kind == "momentum" and axes[i].values == (0,)]
        self._origins: dict[Position, Position] = {}

    def around(self, ranked: Sequence[Position], count: int, progress: float) -> Iterator[Position]:
        """Yield moves without end. As `progress` nears 1 they shorten, and keep to the best."""
        best = ranked[0]
        while self._off:
            yield self._with_momentum(best, self._off.pop())
        if origin := self._origins.pop(best, None):  # What has just helped may help again.
            yield self._noted(best, list(map(_onward, self._axes, origin, best)))
        reach = _FIRST_REACH * (_LAST_REACH / _FIRST_REACH) ** progress
        parents = ranked[: 1 + round((count - 1) * (1 - progress))]
        for _ in range(_PATIENCE * count):
            parent = parents[int(len(parents) * self._draws.random() ** 2)]
            yield self._noted(parent, self._moved(parent, reach))
        while True:
            yield tuple(self._between(*scales.limits(axis)) for axis in self._axes)

    def _with_momentum(self, parent: Position, index: int) -> Position:
        """Switch it on at the usual 0.9. Gradients then add up, so a smaller step goes as far."""
        moved = list(parent)
        moved[index] = -1.0
        if self._step is not None:
            moved[self._step] -= 0.5
        return tuple(map(scales.inside, self._axes, moved))

    def _moved(self, parent: Position, reach: float) -> list[float]:
        turn, moved = next(self._turns), list(parent)
        self._signs[turn] *= -1
        for index in self._signs:
            axis, share = self._axes[index], 0.0
            if index == turn:
                share = self._signs[index] * self._between(0.3, 1)
            elif index == self._step or self._draws.random() < _ALONG:
                share = self._between(-1, 1) * self._draws.random()
            if _is_off(axis, parent[index]):
                moved[index] = self._between(*_DECAYS) if index == turn else parent[index]
            else:
                distance = share * reach * (_STEP_REACH if index == self._step else 1)
                moved[index] = scales.inside(axis, parent[index] + distance)
        if self._axes[turn].kind == "momentum" and self._step is not None:
            # A momentum that sums gradients lengthens the step, and one that averages does not.
            chance = _SUMS if self._axes[turn].values == (0,) else 1 - _SUMS
            if self._draws.random() < chance:
                moved[self._step] += moved[turn] - parent[turn]
        return moved

    def _noted(self, origin: Position, moved: Sequence[float]) -> Position:
        position = tuple(map(scales.inside, self._axes, moved))
        self._origins[position] = origin
        return position

    def _between(self, low: float, high: float) -> float:
        return low + (high - low) * self._draws.random()


def _is_off(axis: Axis, position: float) -> bool:
    return axis.kind == "weight decay" and position <= scales.NO_DECAY


def _onward(axis: Axis, then: float, now: float) -> float:
    return now if _is_off(axis, then) else 2 * now - then
