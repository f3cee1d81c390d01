"""The adaptive search: the step size widely, then closely, then every keyword around the best.

It sees only the order of the settings so far, so it serves any measure. docs/tuning.md has the
reasons for its steps.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import NamedTuple

from optimizerbench.experiment import scales
from optimizerbench.experiment.moves import Moves, Position
from optimizerbench.field.space import Space
from optimizerbench.records import Setting, step_size_among

_DECADES = 16.0  # of the first round, if its values then lie no farther apart than `_WIDEST_GAP`
_WIDEST_GAP = 3.0
_FIRST_SHARE = 0.2  # of the budget
_ROUNDS = 10  # after the first, at most
_CLOSE_ROUNDS = 3
_NARROW = 0.5  # decades between the best step size and its neighbours, before others move
_MARGIN = math.log10(1.25)  # that a winner keeps from a step size that diverges
_NEAR = 1.0  # decades within which a divergence calls for a test of that margin
_ALIKE = 0.2  # decades on the other axes, within which a divergence speaks for the best setting too


class Outcome(NamedTuple):
    """How a setting has done among those of its search. The lowest is the best."""

    diverged: bool
    minus_rank: float
    mean_log_loss: float


Rounds = Generator[list[Setting], None, Setting]
"""Yields settings to try, and returns the winner."""

Judge = Callable[[], Mapping[Setting, Outcome]]
"""Gives the outcomes of all the settings so far."""


def propose(space: Space, budget: int, repeat: int, judge: Judge) -> Rounds:
    """Search a space that holds more than `budget` settings."""
    return _Search(space, repeat, judge).rounds(budget)


def _step_axis(space: Space) -> int | None:
    kinds, names = [axis.kind for axis in space.axes], [axis.name for axis in space.axes]
    if "step size" in kinds:
        return kinds.index("step size")
    listed = step_size_among({axis.name: axis.values for axis in space.axes})
    return names.index(listed) if listed else None


class _Search:
    def __init__(self, space: Space, repeat: int, judge: Judge) -> None:
        self._space, self._judge, self._step = space, judge, _step_axis(space)
        self._draws = random.Random(f"step sizes {repeat}")
        self._start = tuple(map(scales.start, space.axes))
        self._moves = Moves(space.axes, self._step, random.Random(f"moves {repeat}"))
        self._positions: dict[Setting, Position] = {}
        self._outcomes: dict[Position, Outcome] = {}
        """Best first."""

    def rounds(self, budget: int) -> Rounds:
        first = min(budget, max(3, round(_FIRST_SHARE * budget)))
        self._gap = min(_DECADES / first, _WIDEST_GAP)
        yield from self._try(first, self._widely(first))
        sizes = [*_even(budget - first - 2, _ROUNDS - 1), min(2, budget - first)]
        moving = 0
        for done, size in enumerate(filter(None, sizes)):
            left = budget - len(self._positions)
            if left == size == 2 and self._is_near_divergence():
                return (yield from self._with_margin())
            offers = [self._beyond(size)]
            if not moving and self._stays_on_step_size(done, left, budget):
                offers.append(self._between(size))
            else:
                moving = moving or left
            progress = 1 - left / moving if moving else 0
            yield from self._try(size, itertools.chain(*offers), progress)
        return self._setting(self._best)

    @property
    def _best(self) -> Position:
        return next(iter(self._outcomes))

    def _setting(self, position: Position) -> Setting:
        return self._space.setting_of(list(map(scales.value, self._space.axes, position)))

    def _try(
        self, count: int, offers: Iterable[Position], progress: float = 0
    ) -> Iterator[list[Setting]]:
        """Run the first offers that are new. Moves around the best make up the number."""
        moves = self._moves.around(list(self._outcomes) or [self._start], count, progress)
        candidates, known = itertools.chain(offers, moves), len(self._positions)
        while len(self._positions) < known + count:
            position = next(candidates)
            self._positions.setdefault(self._setting(position), position)
        yield list(self._positions)[known:]
        outcomes = {self._positions[setting]: outcome for setting, outcome in self._judge().items()}
        # Where the step size has ceased to matter, a tie goes to the more usual one.
        order = sorted(outcomes, key=lambda p: (outcomes[p], math.dist(p, self._start), p))
        self._outcomes = {position: outcomes[position] for position in order}

    def _at(self, position: Position, step: float) -> Position:
        assert self._step is not None
        step = scales.inside(self._space.axes[self._step], step)
        return (*position[: self._step], step, *position[self._step + 1 :])

    def _widely(self, count: int) -> Iterator[Position]:
        """Yield even step sizes at a random phase, so that no multiple of them is favoured."""
        if self._step is None:
            yield self._start
            return
        axis, phase = self._space.axes[self._step], self._draws.random()
        gap = self._gap if axis.kind else scales.limits(axis)[1] / count
        for index in range(count):
            yield self._at(self._start, scales.start(axis) + gap * (index + phase - count / 2))

    def _beyond(self, count: int) -> Iterator[Position]:
        """Grow the range on each side where the best step size has no other beyond it."""
        if self._step is None:
            return
        steps = [position[self._step] for position in self._outcomes]
        ends = {-1: min(steps), 1: max(steps)}
        if self._outcomes[self._best].diverged:
            sides = [-1]
        elif len(set(self._outcomes.values())) == 1:  # Nothing has moved yet.
            sides = [1]
        else:
            sides = [side for side, end in ends.items() if end == steps[0]]
        for power, side in itertools.product(range((count + 1) // 2), sides):
            yield self._at(self._best, ends[side] + side * self._gap * 2**power)

    def _stays_on_step_size(self, done: int, left: int, budget: int) -> bool:
        if self._step is None:
            return False
        if not self._moves.others or done < _CLOSE_ROUNDS:
            return True
        steps = [position[self._step] for position in self._outcomes]
        below = max((step for step in steps if step < steps[0]), default=-math.inf)
        above = min((step for step in steps if step > steps[0]), default=math.inf)
        return above - below > 2 * _NARROW and left > budget / 3

    def _between(self, count: int) -> Iterator[Position]:
        """Split the gaps beside the `count` best step sizes: the wider and better ones first."""
        assert self._step is not None
        line = sorted(
            (p[self._step], place, o) for place, (p, o) in enumerate(self._outcomes.items())
        )
        gaps = []
        for low, high in itertools.pairwise(line):
            (near, place, outcome), (far, _, other) = sorted((low, high), key=lambda end: end[1])
            if place < count and outcome != other:
                # A loss falls slowly with the step size and rises fast, so look upward first.
                weight = (1.1 if far > near else 1) / (1 + place)
                gaps.append((-weight * abs(far - near), weight, near, far))
        heapq.heapify(gaps)
        for _ in range(count if gaps else 0):
            _, weight, near, far = heapq.heappop(gaps)
            step = near + (far - near) * (0.35 + 0.15 * self._draws.random())
            yield self._at(self._best, step)
            for ends in ((near, step), (step, far)):
                heapq.heappush(gaps, (-weight * abs(ends[1] - ends[0]), weight, *ends))

    def _is_near_divergence(self) -> bool:
        if self._step is None or not self._space.axes[self._step].kind:
            return False
        failing = [p[self._step] for p, outcome in self._outcomes.items() if outcome.diverged]
        near = any(-_MARGIN < step - self._best[self._step] <= _NEAR for step in failing)
        return near and not self._outcomes[self._best].diverged

    def _with_margin(self) -> Rounds:
        """The step size at which runs diverge varies with the seed, so keep away from it."""
        assert self._step is not None
        best, step = self._best, self._best[self._step]
        clear = self._clear_of_divergence(step)
        steps = (step + _MARGIN if clear == step else clear), clear - _MARGIN
        upper, lower = (self._at(best, each) for each in steps)
        yield from self._try(2, [upper, lower])
        outcomes = {self._setting(position): o for position, o in self._outcomes.items()}
        own, larger, smaller = map(self._setting, (best, upper, lower))
        if outcomes[larger].diverged:
            if not outcomes[smaller].diverged:
                return smaller
            safe = (p for p, outcome in self._outcomes.items() if not outcome.diverged)
            return self._setting(next((p for p in safe if p[self._step] < min(steps)), best))
        return min(own if clear == step else larger, smaller, key=outcomes.__getitem__)

    def _clear_of_divergence(self, step: float) -> float:
        """Go down until no setting that is like the best has diverged within the margin."""
        assert self._step is not None
        failing = [
            position[self._step]
            for position, outcome in self._outcomes.items()
            if outcome.diverged and math.dist(self._at(position, step), self._best) < _ALIKE
        ]
        for other in sorted(failing, reverse=True):
            if abs(other - step) < _MARGIN:
                step = min(step, other) - _MARGIN
        return step


def _even(total: int, parts: int) -> list[int]:
    return [(max(total, 0) + part) // parts for part in reversed(range(parts))]
