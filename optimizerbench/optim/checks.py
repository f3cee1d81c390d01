"""What each hyperparameter may be, in one table for the whole family."""

import math
from collections.abc import Callable, Mapping
from typing import Any

_Rule = tuple[Callable[[Any], bool], str]


def _whole_from(least: int) -> _Rule:
    return lambda value: value >= least and value % 1 == 0, f"a whole number, {least} or more"


_NON_NEGATIVE: _Rule = (lambda value: 0 <= value < math.inf, "a finite number, 0 or more")
_POSITIVE: _Rule = (lambda value: 0 < value < math.inf, "a finite number above 0")
_FLAG: _Rule = (lambda value: value in (True, False), "True or False")
_RULES: dict[str, _Rule] = {
    "lr": _NON_NEGATIVE,
    "sigma": _NON_NEGATIVE,
    "eps": _POSITIVE,
    "alpha": (lambda value: 0 <= value <= 1, "between 0 and 1"),
    "loss_decay": (lambda value: 0 <= value < 1, "at least 0 and below 1"),
    "betas": (
        lambda pair: len(pair) == 2 and all(0 <= beta < 1 for beta in pair),
        "two numbers, each at least 0 and below 1",
    ),
    "active": _FLAG,
    "antithetic": _FLAG,
    "centred": _FLAG,
    "loss_scaling": _FLAG,
    "update_period": _whole_from(1),
    "population": _whole_from(2),
    "memory": _whole_from(1),
    "max_bytes": _whole_from(1),
    "dim": _whole_from(1),
    "generations": _whole_from(1),
    "seed": _whole_from(0),
}


def check(values: Mapping[str, Any], positive: bool = False) -> None:
    """Raise a ValueError that names the first value outside its range."""
    for name, value in values.items():
        holds, wanted = _POSITIVE if positive else _RULES[name]
        try:
            valid = holds(value)
        except TypeError:
            valid = False
        if not valid:
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
