"""What else tables and plots need of `histories`, which is [n, seeds, steps] throughout."""

from collections.abc import Sequence

import numpy as np

MEDIAN = "median"
"""As a target: the median last loss, over the field and the seeds."""
REFERENCE = "reference"
"""As a target: the last loss of the optimizer that speed-ups are taken over, on the same seed."""
QUANTILES = (0.25, 0.5, 0.75)
_CURVE_POINTS = 32  # on each of two scales, so that the start and the end are both seen
_CURVE_BITS = 12  # of the mantissa: finer than a plot, and half the size to publish


def ends(histories: np.ndarray) -> np.ndarray:
    """Return [n, seeds, 2]: the last loss and the lowest."""
    return np.stack([histories[..., -1], histories.min(-1)], -1)


def goals(target: str, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the loss that a target means on each seed, from the first and last losses [n, seeds].

    A seed's start is the field's median first loss, since a few begin at a perturbed point.
    A share of a start that is not positive is never reached.
    """
    if target == MEDIAN:
        return np.quantile(last, [0.5], method="lower")
    value = np.array([float(target.removesuffix("%"))])
    if not target.endswith("%"):
        return value
    starts = np.quantile(first, 0.5, axis=0, method="lower")
    return np.where(starts > 0, starts, np.nan) * (value / 100)


def goals_of(losses: np.ndarray, tolerance: float) -> np.ndarray:
    """Return [seeds]: the highest loss that ties with the last of `losses` [seeds, points].

    A run that has diverged gives its lowest instead.
    """
    last = losses[:, -1]
    ends = np.where(np.isfinite(last), last, losses.min(-1)).astype(np.float64)
    return ends * (1 + tolerance * np.sign(ends))


def evaluations_to(losses: np.ndarray, steps: Sequence[int], goals: np.ndarray) -> np.ndarray:
    """Return [n, seeds]: the first of `steps` at which a loss is down to its goal; 0 is never."""
    reached = (losses <= goals[:, None]) & np.isfinite(losses)
    counts = np.take(steps, reached.argmax(-1)) * reached.any(-1)
    return counts.astype(np.min_scalar_type(steps[-1]))


def curve_steps(steps: int) -> np.ndarray:
    """Return the evaluations, counted from 1, at which curves are sampled."""
    spaced = [np.geomspace(1, steps, _CURVE_POINTS), np.linspace(1, steps, _CURVE_POINTS)]
    return np.unique(np.rint(spaced)).astype(int)


def quartiles(losses: np.ndarray) -> np.ndarray:
    """Return [n, 3, points]: the `QUANTILES` over seeds. None is interpolated, so inf is safe."""
    return np.quantile(losses, QUANTILES, axis=1, method="inverted_cdf").swapaxes(0, 1)


def curves(histories: np.ndarray) -> np.ndarray:
    """Return the `quartiles` at the `curve_steps`."""
    sampled = histories[..., curve_steps(histories.shape[-1]) - 1]
    mantissa, exponent = np.frexp(quartiles(sampled))
    return np.ldexp(np.trunc(mantissa * 2**_CURVE_BITS), exponent - _CURVE_BITS)


def twins(histories: np.ndarray, won: np.ndarray, tolerance: float) -> np.ndarray:
    """Return [n]: the first optimizer that each one follows at every evaluation of every seed.

    Two that diverge on every seed are not twins: all such runs end alike.
    """
    first = np.arange(len(histories))
    decided = won.any(0)
    finishes = np.isfinite(histories[..., -1]).any(-1)
    for b, a in np.argwhere(np.tril(~decided & ~decided.T, -1) & finishes):
        if first[a] == a and first[b] == b and _alike(histories[a], histories[b], tolerance):
            first[b] = a
    return first


def _alike(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    with np.errstate(over="ignore"):
        return np.allclose(a, b, tolerance, 0) and np.allclose(b, a, tolerance, 0)
