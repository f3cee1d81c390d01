"""How sure a rank is. `ranks` is [seeds, n] throughout, and seed s used search s mod `repeats`.

Seeds that share a search share its luck, so with several searches the sample is their means.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

Correction = Literal["Holm", "Benjamini-Hochberg"]
LEVEL = 0.05
_SWAP = 2.0  # what a difference of ranks changes by when two neighbours trade places on a seed
_MANY = 10  # searches, from which a test holds its level with the smaller correction


def margins(ranks: np.ndarray, repeats: int = 1) -> np.ndarray:
    """Return [n]: half the width of each mean's 95% t interval, or NaN from a single seed."""
    from scipy.special import stdtrit  # here, so that tuning and `--help` do not wait for SciPy

    sample = _sample(ranks, repeats)
    if len(sample) < 2:
        return np.full(ranks.shape[1], np.nan)
    return stdtrit(len(sample) - 1, 1 - LEVEL / 2) * _standard_error(sample)


def p_values(ranks: np.ndarray, repeats: int = 1, correction: Correction = "Holm") -> np.ndarray:
    """Return [n, n]: `paired_tests`, with a correction over all the pairs.

    No p value is below that of the test that the field differs at all.
    """
    sample, p = _sample(ranks, repeats), paired_tests(ranks, repeats)
    if len(sample) > 1:
        a, b = np.triu_indices(len(p), 1)
        adjust = holm if correction == "Holm" else benjamini_hochberg
        p[a, b] = p[b, a] = adjust(p[a, b]).clip(friedman(sample))
    return p


def paired_tests(ranks: np.ndarray, repeats: int = 1) -> np.ndarray:
    """Return [n, n]: the p values of two-sided paired t tests, with no correction.

    Ranks are discrete and bounded, so t alone finds too much. A gap loses half of what one swap on
    one seed is worth, and its standard error is at least the whole of that. A search's seeds tend
    to swap together, so among few searches a gap loses half of a swap in a whole search.
    """
    from scipy.special import stdtr

    sample, n = _sample(ranks, repeats), ranks.shape[1]
    p = np.ones((n, n))
    if len(sample) > 1:
        a, b = np.triu_indices(n, 1)
        errors = [_standard_error(sample[:, [i]] - sample[:, i + 1 :]) for i in range(n)]
        means, swap = sample.mean(0), _SWAP / len(ranks)
        lost = (swap if len(sample) >= _MANY else _SWAP / len(sample)) / 2
        t = (abs(means[a] - means[b]) - lost).clip(0) / np.concatenate(errors).clip(swap)
        p[a, b] = p[b, a] = 2 * stdtr(len(sample) - 1, -t)
    return p


def friedman(sample: np.ndarray) -> float:
    """Return the p value of Friedman's test. SciPy's would rank the searches' means again."""
    from scipy.special import chdtrc

    centred, freedom = sample - sample.mean(1, keepdims=True), sample.shape[1] - 1
    total = np.square(centred).sum()
    return chdtrc(freedom, freedom * np.square(centred.sum(0)).sum() / total) if total else 1.0


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p values so that the chance of any false finding among them stays at the level."""
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


def benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """Adjust p values so that the expected share of false ones among the findings is the level."""
    order = np.argsort(-p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted


def groups(apart: np.ndarray) -> list[range]:
    """Return the longest runs of neighbours in which no two are `apart`, bool [n, n] by rank."""
    found, start = [], 0
    for index, row in enumerate(apart):
        differing = np.flatnonzero(row[start:index])
        if differing.size:
            found.append(range(start, index))
            start += int(differing[-1]) + 1
    return [*found, range(start, len(apart))] if len(apart) else []


def win_shares(won: np.ndarray) -> np.ndarray:
    """Return [n, n]: the share of seeds on which a beats b, with a tie as half, from `beats`."""
    wins = won.mean(0)
    return (1 + wins - wins.T) / 2


def agreement(a: Mapping[str, float], b: Mapping[str, float]) -> float:
    """Return Spearman's correlation over the names in both, or NaN if either is all ties there."""
    from scipy.stats import spearmanr

    shared = [name for name in a if name in b]
    x, y = [a[name] for name in shared], [b[name] for name in shared]
    return float(spearmanr(x, y).statistic) if len(set(x)) > 1 and len(set(y)) > 1 else np.nan


def _sample(ranks: np.ndarray, repeats: int) -> np.ndarray:
    searches = min(repeats, len(ranks))
    if searches == 1:
        return ranks
    return np.stack([ranks[search::searches].mean(0) for search in range(searches)])


def _standard_error(sample: np.ndarray) -> np.ndarray:
    return sample.std(0, ddof=1) / np.sqrt(len(sample))
