"""The ways to read one set of runs, and the arrays that they need."""

import math
from typing import Literal, NamedTuple

from optimizerbench.errors import InputError
from optimizerbench.ranking.measures import MEDIAN, REFERENCE

By = Literal["history", "final", "best", "mean-history", "validation", "evaluations"]
STANDARD_TARGETS = ("10%", "1%", "0.1%", "0.01%", "0.0001%", "1", "0.001", REFERENCE)


class Quantity(NamedTuple):
    """Names an array that is computed from all the runs of one task."""

    kind: Literal[
        "beats", "mean-beats", "ends", "reached", "curves", "twins", "validation", "metrics"
    ]
    argument: int | str = ""
    """The number of steps that it covers, or for `reached` the target."""

    def __str__(self) -> str:
        return f"{self.kind}-{self.argument}" if self.argument else self.kind


def checkpoints(steps: int) -> list[int]:
    """Return 10, 30, 100, 300 and so on, up to `steps`, which ends the list."""
    marks = (digit * 10**power for power in range(1, len(str(steps))) for digit in (1, 3))
    return [*(mark for mark in marks if mark < steps), steps]


def default_target(training: bool) -> str:
    """Few networks ever get down to a set share of their first loss."""
    return MEDIAN if training else "1%"


def standard_measures(steps: int, training: bool) -> list[Quantity]:
    """Return what the report shows and what a published suite holds of every seed."""
    reached = [Quantity("reached", target) for target in STANDARD_TARGETS]
    validated = [Quantity("validation"), Quantity("metrics"), Quantity("ends", 1)]
    return [
        *(Quantity("beats", after) for after in checkpoints(steps)),
        Quantity("mean-beats", steps),
        Quantity("ends", steps),
        *(validated if training else reached),
        Quantity("curves"),
        Quantity("twins"),
    ]


def spelled(target: str | float) -> str:
    """Return the one spelling of a target: a loss, a share of the starting loss, or a word."""
    text = str(target).strip()
    if text in (MEDIAN, REFERENCE):
        return text
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"the target must be a loss such as 1e-3, a share of the starting loss such as 1%, "
            f"{MEDIAN} or {REFERENCE}, not {target!r}"
        )
    return f"{value:.15g}%" if text.endswith("%") else f"{value:.15g}"
