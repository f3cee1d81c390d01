"""Lossless changes of form, after which a general compressor does well on results."""

from collections.abc import Mapping

import numpy as np

HISTORY_ARRAYS = ("history-rows", "history-predictors", "history-bytes")
_PREDICTORS = np.array([(lag, order) for lag in (1, 2) for order in (1, 2, 3)], np.uint8)
"""Smooth curves want a high order, noisy ones the first, and those that zigzag a lag of 2."""


def pack_histories(histories: np.ndarray) -> dict[str, np.ndarray]:
    """Code floats [n, seeds, steps] as differences of their bit patterns, equal rows once."""
    size = histories.itemsize
    bits = np.ascontiguousarray(histories).view(f"<i{size}").reshape(-1, histories.shape[-1])
    seen: dict[bytes, int] = {}
    first = [seen.setdefault(row.tobytes(), index) for index, row in enumerate(bits)]
    kept, rows = np.unique(first, return_inverse=True)
    candidates = np.stack([_residuals(bits[kept], *predictor) for predictor in _PREDICTORS])
    best = np.log1p(candidates, dtype=np.float32).sum(-1).argmin(0)
    residuals = candidates[best, np.arange(len(kept))]
    planes = residuals[..., None].view(np.uint8).transpose(2, 0, 1)
    arrays = rows.reshape(histories.shape[:2]).astype(np.uint32), _PREDICTORS[best], planes
    return dict(zip(HISTORY_ARRAYS, arrays, strict=True))


def unpack_histories(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    rows, predictors, planes = (arrays[name] for name in HISTORY_ARRAYS)
    size = len(planes)
    folded = np.ascontiguousarray(planes.transpose(1, 2, 0)).view(f"<u{size}")[..., 0]
    bits = (folded >> 1) ^ -(folded & 1)
    for row, (lag, order) in zip(bits, predictors.tolist(), strict=True):
        for _, start in np.ndindex(order, lag):
            row[start::lag] = row[start::lag].cumsum(dtype=row.dtype)
    return bits.view(f"<f{size}")[rows]


def _residuals(bits: np.ndarray, lag: int, order: int) -> np.ndarray:
    """Take differences, which wrap around, and fold the sign into the lowest bit."""
    bits = bits.copy()
    for _ in range(order):
        bits[:, lag:] = bits[:, lag:] - bits[:, : -int(lag)]
    return ((bits << 1) ^ (bits >> (8 * bits.itemsize - 1))).view(f"<u{bits.itemsize}")


def pack_beats(won: np.ndarray) -> np.ndarray:
    """Return int8 [pairs, seeds] from bool [seeds, n, n]: 1, 0 or -1 for each pair a < b."""
    a, b = np.triu_indices(won.shape[-1], 1)
    return (won[:, a, b].astype(np.int8) - won[:, b, a]).T


def unpack_beats(outcomes: np.ndarray, n: int) -> np.ndarray:
    a, b = np.triu_indices(n, 1)
    won = np.zeros((outcomes.shape[1], n, n), bool)
    won[:, a, b], won[:, b, a] = outcomes.T > 0, outcomes.T < 0
    return won
