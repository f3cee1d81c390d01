"""From who beats whom to ranks. Higher is better throughout."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from optimizerbench.errors import InputError
from optimizerbench.ranking.pairwise import TIE_TOLERANCE, Aggregate, beats


def ranks(won: np.ndarray) -> np.ndarray:
    """Return wins plus half the ties, [..., n], from the `beats` array [..., n, n]."""
    return (won.shape[-1] - 1 + won.sum(-1) - won.sum(-2)) / 2


def average_ranks(
    histories: Mapping[str, ArrayLike],
    tie_tolerance: float = TIE_TOLERANCE,
    aggregate: Aggregate = "per-seed",
) -> dict[str, float]:
    """Return each name's mean rank, from 0 (worst) to n - 1, given losses [seeds, steps]."""
    if not histories:
        return {}
    arrays = [np.atleast_2d(np.asarray(losses)) for losses in histories.values()]
    shapes = {name: array.shape for name, array in zip(histories, arrays, strict=True)}
    if len(set(shapes.values())) > 1 or arrays[0].ndim != 2 or not arrays[0].size:
        raise InputError(f"histories must share one shape [seeds, steps], not empty; got {shapes}")
    means = ranks(beats(arrays, tie_tolerance, aggregate)).mean(0)
    return dict(zip(histories, means.tolist(), strict=True))


def final_ranking(average_rank: Mapping[str, float]) -> dict[str, int]:
    """Return the positions from 0 (worst) to n - 1. Equal values go by name."""
    order = sorted(average_rank, key=lambda name: (average_rank[name], name))
    return {name: position for position, name in enumerate(order)}


def mean_log_loss(histories: np.ndarray) -> np.ndarray:
    """Return [...] from [..., seeds, steps].

    Magnitudes are clipped to the dtype's positive range, so that a run that reaches 0 or diverges
    still has a finite score, and diverging later is better. Below 0 the logarithm is mirrored, so
    that a lower loss always has a lower score.
    """
    limits = np.finfo(histories.dtype)
    logs = np.log(abs(histories).clip(limits.tiny, limits.max))
    logs = np.where(histories < 0, 2 * np.log(limits.tiny) - logs, logs)
    return logs.mean((-2, -1), dtype=np.float64)
