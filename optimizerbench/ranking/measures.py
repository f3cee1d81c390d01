"""What else tables and plots need of `histories`, which is [n, seeds, steps] throughout."""

import numpy as np

QUANTILES = (0.25, 0.5, 0.75)
_CURVE_POINTS = 32  # on each of two scales, so that the start and the end are both seen
_CURVE_BITS = 12  # of the mantissa: finer than a plot, and half the size to publish


def ends(histories: np.ndarray) -> np.ndarray:
    """Return [n, seeds, 2]: the last loss and the lowest."""
    return np.stack([histories[..., -1], histories.min(-1)], -1)


def evaluations_to(histories: np.ndarray, target: str) -> np.ndarray:
    """Return [n, seeds]: the evaluations spent to reach a loss or a share such as 1%; 0 is never.

    A seed's start is the field's median first loss, since a few begin at a perturbed point.
    A share of a start that is not positive is never reached.
    """
    goals = np.array([float(target.removesuffix("%"))])
    if target.endswith("%"):
        starts = np.quantile(histories[..., 0], 0.5, axis=0, method="lower")
        goals = np.where(starts > 0, starts, np.nan) * (goals / 100)
    reached = (histories <= goals[:, None]) & np.isfinite(histories)
    counts = (reached.argmax(-1) + 1) * reached.any(-1)
    return counts.astype(np.min_scalar_type(histories.shape[-1]))


def curve_steps(steps: int) -> np.ndarray:
    """Return the evaluations, counted from 1, at which curves are sampled."""
    spaced = [np.geomspace(1, steps, _CURVE_POINTS), np.linspace(1, steps, _CURVE_POINTS)]
    return np.unique(np.rint(spaced)).astype(int)


def curves(histories: np.ndarray) -> np.ndarray:
    """Return [n, 3, points]: the `QUANTILES` over seeds. None is interpolated, so inf is safe."""
    sampled = histories[..., curve_steps(histories.shape[-1]) - 1]
    quantiles = np.quantile(sampled, QUANTILES, axis=1, method="inverted_cdf").swapaxes(0, 1)
    mantissa, exponent = np.frexp(quantiles)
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
