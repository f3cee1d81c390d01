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
from optimizerbench.ranking import TIE_TOLERANCE
from optimizerbench.records import Setting, step_size_among

_DECADES = 16.0  # of the first round, if its values then lie no farther apart than `_WIDEST_GAP`
_WIDEST_GAP = 3.0
_FIRST_SHARE = 0.2  # of the budget
_ROUNDS = 11
_CLOSE_ROUNDS = 3
_NARROW = 0.5  # decades between the best step size and its neighbours, before others move
_ROUGH = 1.0  # the same, in the last third of the budget
_LATTICE, _FIRST_CUT = 55, 21  # Fibonacci numbers
_LATTICE_COST = 8  # settings that find the best of its 54 places
_SPACINGS = (0.3, 0.4)  # of that lattice, in decades
_AT_END = 3  # places from an end of it, within which the best may well lie outside
_CHECKS_SHARE = 0.2  # of the budget
_NEAR = 1.0  # decades within which a divergence calls for checks
_MARGIN = math.log10(1.25)  # that a winner keeps from a step size that diverges
_APART = 0.001  # decades between the checks of one round, so that each is a setting of its own


class Outcome(NamedTuple):
    """How a setting has done among those of its search. The lowest is the best."""

    diverged: bool
    minus_rank: float
    mean_log_loss: float

    def ties(self, other: "Outcome") -> bool:
        """Tell whether only rounding parts them."""
        close = math.isclose(self.mean_log_loss, other.mean_log_loss, abs_tol=TIE_TOLERANCE)
        return close and (self.diverged, self.minus_rank) == (other.diverged, other.minus_rank)


Round = Mapping[Setting, int]
"""Settings to try, each with the number of its set of tuning seeds. Only checks leave set 0."""

Rounds = Generator[Round, None, Setting]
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
        self._is_unbounded = self._step is not None and bool(space.axes[self._step].kind)
        self._rounds = 0

    def rounds(self, budget: int) -> Rounds:
        first = min(budget, max(3, round(_FIRST_SHARE * budget)))
        self._gap, close = min(_DECADES / first, _WIDEST_GAP), _CLOSE_ROUNDS
        if self._is_unbounded and budget >= _LATTICE_COST and first * _WIDEST_GAP < _DECADES:
            yield from self._by_fibonacci()
            close = 0
        else:
            yield from self._try(first, self._widely(first))
        left = budget - len(self._positions)
        sizes = [*filter(None, [*_even(left - 2, _ROUNDS - self._rounds - 1), min(2, left)])]
        moving = 0
        for done, size in enumerate(sizes):
            left = budget - len(self._positions)
            if left <= max(2, round(_CHECKS_SHARE * budget)) and self._may_diverge():
                return (yield from self._checked(_even(left, len(sizes) - done)))
            offers = [self._beyond(size)]
            if not moving and self._stays_on_step_size(done < close, left, budget):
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

    def _new(
        self, count: int, offers: Iterable[Position], seeds: Iterable[int], progress: float = 0
    ) -> Round:
        """Return the first offers that are new. Moves around the best make up the number."""
        moves = self._moves.around(list(self._outcomes) or [self._start], count, progress)
        candidates, known = itertools.chain(offers, moves), len(self._positions)
        while len(self._positions) < known + count:
            position = next(candidates)
            self._positions.setdefault(self._setting(position), position)
        self._rounds += 1
        return dict(zip(list(self._positions)[known:], seeds, strict=False))

    def _try(self, count: int, offers: Iterable[Position], progress: float = 0) -> Iterator[Round]:
        yield self._new(count, offers, itertools.repeat(0), progress)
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

    def _by_fibonacci(self) -> Iterator[Round]:
        """Find the best step size of a lattice, at one cost wherever in it that lies.

        Its spacing is random as well as its phase, so that two multiples of one step size do not
        meet it with the same offset in every search.
        """
        assert self._step is not None
        phase, (least, most) = self._draws.random(), _SPACINGS
        spacing = least + (most - least) * self._draws.random()
        origin = self._start[self._step] + spacing * (phase - (_LATTICE + 1) / 2)
        points = [self._at(self._start, origin + spacing * place) for place in range(_LATTICE)]
        low, best, high = 0, _FIRST_CUT, _LATTICE
        while high - low > 2 and _AT_END < best < _LATTICE - _AT_END:
            lower, upper = sorted((best, low + high - best))
            news = [points[at] for at in (lower, upper) if points[at] not in self._outcomes]
            yield from self._try(len(news), news)
            floor = self._outcomes.get(points[low])
            if _lies_higher(floor, self._outcomes[points[lower]], self._outcomes[points[upper]]):
                low, best = lower, upper
            else:
                best, high = lower, upper

    def _beyond(self, count: int) -> Iterator[Position]:
        """Grow the range on each side where the best step size has no other beyond it."""
        if self._step is None:
            return
        steps = [position[self._step] for position in self._outcomes]
        ends = {-1: min(steps), 1: max(steps)}
        if self._outcomes[self._best].diverged:
            sides = [-1]
        elif all(map(self._outcomes[self._best].ties, self._outcomes.values())):  # None has moved.
            sides = [1]
        else:
            sides = [side for side, end in ends.items() if end == steps[0]]
        for power, side in itertools.product(range((count + 1) // 2), sides):
            yield self._at(self._best, ends[side] + side * self._gap * 2**power)

    def _stays_on_step_size(self, early: bool, left: int, budget: int) -> bool:
        if self._step is None:
            return False
        if not self._moves.others or early:
            return True
        steps = [position[self._step] for position in self._outcomes]
        below = max((step for step in steps if step < steps[0]), default=-math.inf)
        above = min((step for step in steps if step > steps[0]), default=math.inf)
        return above - below > 2 * (_NARROW if left > budget / 3 else _ROUGH)

    def _between(self, count: int) -> Iterator[Position]:
        """Split the gaps beside the `count` best step sizes: the wider and better ones first."""
        assert self._step is not None
        order = list(self._outcomes.values())  # Those that tie share a place.
        line = sorted((p[self._step], order.index(o), o) for p, o in self._outcomes.items())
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

    def _may_diverge(self) -> bool:
        if self._step is None or not self._is_unbounded or self._outcomes[self._best].diverged:
            return False
        failing = (p[self._step] for p, outcome in self._outcomes.items() if outcome.diverged)
        near = any(abs(step - self._best[self._step]) <= _NEAR for step in failing)
        return near or self._smallest_diverged(self._step)

    def _smallest_diverged(self, axis: int) -> bool:
        return self._outcomes[min(self._outcomes, key=lambda position: position[axis])].diverged

    def _checked(self, sizes: list[int]) -> Rounds:
        """Give way until a margin above the winner's step size stays finite on other seeds too.

        The first round often finds the limit that the best has crept up to. A divergence in a later
        one shows that the limit varies widely, so each round retreats twice as far as the last.
        """
        assert self._step is not None
        axis, winner = self._step, self._best
        smaller_is_safer = not self._smallest_diverged(axis)
        margin = _MARGIN if smaller_is_safer else 0
        finite = [position for position, outcome in self._outcomes.items() if not outcome.diverged]
        unused, hardest = itertools.count(1), list[int]()
        for done, size in enumerate(sizes):
            steps = (winner[axis] + margin - _APART * index for index in range(3 * sum(sizes)))
            offers = (self._at(winner, step) for step in steps)
            checks = self._new(size, offers, itertools.chain(hardest, unused))
            yield checks
            outcomes = self._judge()
            worst = max(checks, key=outcomes.__getitem__)
            hardest = [checks[worst]] if outcomes[worst].diverged else []
            if hardest and smaller_is_safer:
                winner = self._at(winner, winner[axis] - _MARGIN * 2**done)
            elif hardest:
                failed, step = self._setting(winner), winner[axis]
                finite = [p for p in finite if self._setting(self._at(p, step)) != failed]
                winner = next(iter(finite), winner)
        return self._setting(winner)


def _lies_higher(floor: Outcome | None, lower: Outcome, upper: Outcome) -> bool:
    """Tell whether to go on around the larger of two step sizes. `floor` is of a smaller one.

    A tie means that neither has moved yet, unless the floor shows that they have ceased to matter.
    """
    if upper.diverged:
        return False
    if lower.ties(upper):
        return floor is None or floor.ties(lower)
    return upper < lower


def _even(total: int, parts: int) -> list[int]:
    return [(max(total, 0) + part) // parts for part in reversed(range(parts))]
