"""By how much one optimizer is ahead: speed-ups, and medians with intervals.

Losses span many decades and may be 0 or infinite, and a target may never be reached. So these are
medians, and their intervals depend only on the order of the values.
"""

import math
from collections.abc import Sequence

import numpy as np

from optimizerbench.ranking import statistics

ENOUGH_SAMPLES = 6
"""With fewer, even the whole range holds the true median less often than 95% of the time."""


def median_interval(values: np.ndarray, repeats: int = 1) -> tuple[float, float] | None:
    """Return the 95% interval of the median of [seeds], or None from a single seed.

    It is Woodruff's: a t interval for the share of values below the median, taken over the
    searches as that of a rank is, and read back through the sorted values. Few searches can agree
    by chance, so it is never narrower than that of independent seeds with no ties.
    """
    if (count := len(values)) < 2:
        return None
    ordered = np.sort(values)
    lower, upper = ordered[(count - 1) // 2], ordered[count // 2]
    below = np.column_stack([values < upper, values <= lower])  # They differ by ties.
    halves = np.arange(count)[:, None] < count // 2
    margin = max(*statistics.margins(below, repeats), *statistics.margins(halves))
    outside = max(0, math.ceil(count * (0.5 - margin)) - 1)
    return float(ordered[outside]), float(ordered[-1 - outside])


def interpolated(
    spent: np.ndarray, losses: np.ndarray, steps: Sequence[int], goals: np.ndarray
) -> np.ndarray:
    """Move `spent` [n, seeds] back to where the line between two validations meets the goal."""
    marks, losses = np.array(steps), losses.astype(np.float64)
    point = np.searchsorted(marks, spent)
    before, at = (np.take_along_axis(losses, p[..., None], -1)[..., 0] for p in (point - 1, point))
    with np.errstate(all="ignore"):
        early = (goals - at) / (before - at) * (marks[point] - marks[point - 1])
    return np.where(point > 0, spent - early, spent)


def speedups(spent: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return [n, seeds]: the reference's evaluations over each one's, where 0 spent is never.

    A speed-up is 0 where the optimizer never gets there, and inf where only the reference does not.
    """
    needed = np.where(reference > 0, reference, np.inf).astype(np.float64)
    return np.divide(needed, spent, out=np.zeros(spent.shape), where=spent > 0)
