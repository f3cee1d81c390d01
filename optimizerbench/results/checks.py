"""Tell the adaptive search's stability checks, which ran on other seeds, from its other trials."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from optimizerbench.results.flags import by_axis, searched_step_size
from optimizerbench.results.store import Search, Trial

_CHECKS_SHARE = 0.2  # of the budget, at most
_ALWAYS_TWO = 10  # the budget from which there is never a lone check
_MARGIN, _APART = 1.25, 10**-0.001
_DIGITS = 4


def without_checks(search: Search, details: Mapping[str, Any]) -> tuple[Trial, ...]:
    """Checks end a search. The first two are earlier settings at set multiples of the step size."""
    trials, step = search.trials, searched_step_size(details)

    def repeats(index: int, factors: Sequence[float]) -> bool:
        setting = trials[index].setting
        return any(
            _is_multiple(by_axis(setting)[step], factor, by_axis(earlier.setting)[step])
            for earlier in trials[:index]
            if differ_in_step_size_alone(earlier.setting, setting, details)
            for factor in factors
        )

    count = len(trials) if step else 0
    for index in range(max(1, count - max(2, round(_CHECKS_SHARE * count))), count):
        if repeats(index, [_MARGIN, _APART]) and (
            repeats(index + 1, [_APART]) if index + 1 < count else count < _ALWAYS_TWO
        ):
            return trials[:index]
    return trials


def _is_multiple(value: float, factor: float, other: float) -> bool:
    """Both were rounded."""
    last, others = (10 ** (math.floor(math.log10(v)) + 1 - _DIGITS) for v in (value, other))
    return abs(value - factor * other) <= (last + factor * others) / 2


def differ_in_step_size_alone(
    one: dict[str, Any], other: dict[str, Any], details: Mapping[str, Any]
) -> bool:
    """Keywords that follow the step size are no axes, so they do not count."""
    axes = details["space"].keys() - {searched_step_size(details)}
    one, other = by_axis(one), by_axis(other)
    return all(one.get(axis) == other.get(axis) for axis in axes)
