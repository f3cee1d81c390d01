"""The ways to read one set of runs, and the arrays that they need."""

import math
from typing import Literal, NamedTuple

from optimizerbench.errors import InputError

By = Literal["history", "final", "best", "mean-history"]
DEFAULT_TARGET = "1%"
STANDARD_TARGETS = ("10%", "1%", "0.1%", "0.01%", "0.0001%", "1", "0.001")


class Quantity(NamedTuple):
    """Names an array that is computed from all the histories of one task."""

    kind: Literal["beats", "mean-beats", "ends", "reached", "curves", "twins"]
    argument: int | str = ""
    """The number of steps that it covers, or for `reached` the target."""

    def __str__(self) -> str:
        return f"{self.kind}-{self.argument}" if self.argument else self.kind


def checkpoints(steps: int) -> list[int]:
    """Return 10, 30, 100, 300 and so on, up to `steps`, which ends the list."""
    marks = (digit * 10**power for power in range(1, len(str(steps))) for digit in (1, 3))
    return [*(mark for mark in marks if mark < steps), steps]


def standard_measures(steps: int) -> list[Quantity]:
    """Return what the report shows and what a published suite holds of every seed."""
    return [
        *(Quantity("beats", after) for after in checkpoints(steps)),
        Quantity("mean-beats", steps),
        Quantity("ends", steps),
        *(Quantity("reached", target) for target in STANDARD_TARGETS),
        Quantity("curves"),
        Quantity("twins"),
    ]


def spelled(target: str | float) -> str:
    """Return the one spelling of a target: a loss, or a share of the starting loss such as 1%."""
    text = str(target).strip()
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"the target must be a loss such as 1e-3, or a share of the starting loss such as 1%, "
            f"not {target!r}"
        )
    return f"{value:.15g}%" if text.endswith("%") else f"{value:.15g}"
