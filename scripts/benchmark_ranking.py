"""Time the ranking of a full suite against a NumPy broadcast per seed, and check that they agree.

The broadcast applies the same rule, tolerance included, in the plainest way that is still fast.
Exits 1 if the ranking is not twice as fast, or needs 2 GiB.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from optimizerbench import ranking

LEAST_RATIO = 2.0
MOST_GIB = 2.0
_ROUNDS = 3


def broadcast(histories: np.ndarray) -> np.ndarray:
    """Return the average ranks [n] of positive losses [n, seeds, steps]."""
    ranks = []
    for losses in histories.swapaxes(0, 1):
        thresholds = losses * np.float32(1 - ranking.TIE_TOLERANCE)
        lower = (losses[:, None] < thresholds[None]).sum(-1)
        ranks.append((lower > lower.T).sum(1) + ((lower == lower.T).sum(1) - 1) / 2)
    return np.mean(ranks, 0)


def ours(histories: np.ndarray) -> np.ndarray:
    return ranking.ranks(ranking.beats(histories)).mean(0)


def _timed(rank: Callable[[np.ndarray], np.ndarray], tasks: Sequence[np.ndarray]) -> float:
    start = time.process_time()
    for histories in tasks:
        rank(histories)
    return time.process_time() - start


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in {"optimizers": 62, "tasks": 8, "seeds": 100, "steps": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args(argv)
    rng, shape = np.random.default_rng(0), (args.optimizers, args.seeds, args.steps)
    tasks = [np.exp(rng.standard_normal(shape, np.float32)) for _ in range(args.tasks)]
    # The broadcast rounds its thresholds to float32, which can turn a rare near-tie.
    agree = np.allclose(ours(tasks[0]), broadcast(tasks[0]), rtol=0, atol=1 / args.seeds)
    rounds = [[_timed(rank, tasks) for rank in (ours, broadcast)] for _ in range(_ROUNDS)]
    fast, plain = np.min(rounds, axis=0)
    unit = 1 if sys.platform == "darwin" else 1024
    gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
    print(f"ranking {fast:.2f} s, broadcast {plain:.2f} s: {plain / fast:.1f} times as fast")
    print(f"peak memory {gib:.2f} GiB; the ranks {'agree' if agree else 'DIFFER'}")
    return int(not (agree and plain / fast >= LEAST_RATIO and gib < MOST_GIB))


if __name__ == "__main__":
    sys.exit(main())
