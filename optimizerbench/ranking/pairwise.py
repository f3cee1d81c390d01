"""Who beats whom on each seed. Every rank and statistic derives from this one array."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from optimizerbench.errors import InputError, unknown

Aggregate = Literal["per-seed", "mean-history"]
TIE_TOLERANCE = 1e-5
_BLOCK = 2**19  # comparisons at a time, so that they are counted while still in the cache
_BUFFER = 512  # with a larger buffer, NumPy copies the rows that it broadcasts
_LINE = 64  # bytes in a cache line
_COLUMNS = 64  # optimizers whose thresholds stay in the cache together
_SPAN = 1024  # steps at a time: a byte counts every eighth of them, and holds up to 255
_SCRATCH = 2**13  # thresholds at a time: larger temporaries cost more in page faults than in work


def beats(
    histories: Sequence[np.ndarray] | np.ndarray,
    tie_tolerance: float = TIE_TOLERANCE,
    aggregate: Aggregate = "per-seed",
) -> np.ndarray:
    """Return bool [seeds, n, n], true at [s, a, b] where a beats b, from n arrays [seeds, steps].

    `mean-history` compares once, so its first axis has length 1.
    """
    if not 0 <= tie_tolerance < 1:
        raise InputError(f"tie_tolerance must be at least 0 and below 1, not {tie_tolerance}")
    if aggregate not in get_args(Aggregate):
        raise unknown("aggregate", aggregate, get_args(Aggregate))
    if aggregate == "mean-history":
        with np.errstate(invalid="ignore"):  # inf - inf is NaN, which counts as +inf below
            histories = [(h / np.float64(len(h))).sum(0)[None] for h in histories]
    seeds, steps = histories[0].shape
    dtype = np.float32 if all(h.dtype == np.float32 for h in histories) else np.float64
    if steps == 1:
        return _beats_once(np.array(histories, dtype)[..., 0].T.copy(), tie_tolerance)
    # Padding to whole cache lines is +inf, which is never lower than another loss.
    losses = _aligned((len(histories), math.ceil(steps / _LINE) * _LINE), dtype)
    losses[:] = np.inf
    won = np.empty((seeds, len(histories), len(histories)), bool)
    thresholds, scratch = _aligned(losses.shape, dtype), _aligned((_BLOCK,), bool)
    with np.errstate(over="ignore", under="ignore"):
        for seed in range(seeds):
            for row, history in zip(losses, histories, strict=True):
                row[:steps] = history[seed]
            if not losses.min() > -np.inf:
                losses[~np.isfinite(losses)] = np.inf
            _fill_thresholds(thresholds, losses, tie_tolerance)
            lower = _count_below(losses, thresholds, scratch)
            won[seed] = lower > lower.T
    return won


@np.errstate(over="ignore", under="ignore")
def _beats_once(losses: np.ndarray, tolerance: float) -> np.ndarray:
    """Compare single losses [seeds, n], which leave nothing to count."""
    losses[~np.isfinite(losses)] = np.inf
    thresholds = np.empty_like(losses)
    _fill_thresholds(thresholds, losses, tolerance)
    return losses[:, :, None] < thresholds[:, None, :]


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an empty array that starts on a cache line: a load across two costs double."""
    room: np.ndarray = np.empty(math.prod(shape) + _LINE, dtype)
    start = -room.ctypes.data % _LINE // room.itemsize
    return room[start : start + math.prod(shape)].reshape(shape)


def _fill_thresholds(thresholds: np.ndarray, losses: np.ndarray, tolerance: float) -> None:
    """Write what another loss must be below, to be lower by over `tolerance` of the larger."""
    factor = 1 - tolerance
    flat, out = losses.reshape(-1), thresholds.reshape(-1)
    for start in range(0, flat.size, _SCRATCH):
        exact = flat[start : start + _SCRATCH].astype(np.float64)
        negative = exact < 0
        signed = negative.any()
        exact *= np.where(negative, 1 / factor, factor) if signed else factor
        rounded = out[start : start + _SCRATCH]
        rounded[:] = exact
        if losses.dtype == np.float32:
            # Rounded up, a float32 threshold decides every comparison as the exact one does.
            bits, short = rounded.view(np.int32), rounded < exact
            bits += np.where(negative, -1, 1) * short if signed else short


@np.errstate()  # it restores the buffer's size
def _count_below(losses: np.ndarray, thresholds: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Return [n, n]: at how many steps a's loss is below b's threshold.

    Eight comparisons at a time are added as one 64-bit word, whose bytes are eight counters.
    """
    np.setbufsize(_BUFFER)
    n, width = losses.shape
    counters = np.empty((math.ceil(width / _SPAN), n, n), np.uint64)
    rows = _BLOCK // (min(n, _COLUMNS) * min(width, _SPAN))
    blocks = itertools.product(range(len(counters)), range(0, n, _COLUMNS), range(0, n, rows))
    for span, b, a in blocks:
        steps = slice(span * _SPAN, (span + 1) * _SPAN)
        ours, theirs = losses[a : a + rows, None, steps], thresholds[b : b + _COLUMNS, steps]
        below = scratch[: len(ours) * theirs.size].reshape(len(ours), *theirs.shape)
        np.less(ours, theirs, out=below)
        below.view(np.uint64).sum(-1, out=counters[span, a : a + rows, b : b + _COLUMNS])
    return np.einsum("sabw->ab", counters[..., None].view(np.uint8), dtype=np.int32)
