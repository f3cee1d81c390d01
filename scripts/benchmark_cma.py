"""Time the CMA family beside pycma, per run and generation, on one core.

Both sides ask, evaluate Sphere on the whole generation at once, and tell. Run it with
OMP_NUM_THREADS=1, which holds pycma's linear algebra to one thread too.
"""

import time
from collections.abc import Callable

import cma
import numpy as np
import torch

from optimizerbench.optim import CMAES, SepCMAES

SEEDS = 20
SIGMA = 6.0
# The method, d, the generations timed, and the runs in a batch. At a large d a batch would only
# leave the cache, so those runs go one by one.
CASES = [
    (CMAES, 10, 100, SEEDS),
    (CMAES, 100, 100, SEEDS),
    (SepCMAES, 10_000, 10, 1),
    (SepCMAES, 100_000, 2, 1),
]


def seconds(generation: Callable[[], None], count: int) -> float:
    """Return the CPU time of `count` generations, after one that warms up."""
    generation()
    start = time.process_time()
    for _ in range(count):
        generation()
    return time.process_time() - start


def time_ours(
    method: type, starts: np.ndarray, first: int, count: int, dtype: torch.dtype
) -> float:
    seeds = range(first, first + len(starts))
    strategy = method(torch.tensor(starts, dtype=dtype), SIGMA, seed=seeds)

    def generation() -> None:
        strategy.tell(strategy.ask().square().sum(-1))

    return seconds(generation, count)


def time_pycma(diagonal: bool, start: np.ndarray, seed: int, count: int) -> float:
    options = {"seed": seed + 1, "verbose": -9, "CMA_diagonal": diagonal}
    strategy = cma.CMAEvolutionStrategy(start, SIGMA, options)

    def generation() -> None:
        points = strategy.ask()
        strategy.tell(points, np.square(points).sum(-1).tolist())

    return seconds(generation, count)


def main() -> None:
    torch.set_num_threads(1)
    print(f"Milliseconds per run and generation, over {SEEDS} seeds (times pycma's speed)")
    print(f"{'method':<10}{'d':>8}{'pycma':>10}{'float32':>18}{'float64':>18}")
    for method, dim, count, batch in CASES:
        starts = np.random.default_rng(0).uniform(-10, 10, (SEEDS, dim))
        scale = 1000 / (SEEDS * count)
        theirs = sum(time_pycma(method is SepCMAES, x, i, count) for i, x in enumerate(starts))
        row = f"{method.__name__:<10}{dim:>8,}{theirs * scale:>10.3f}"
        for dtype in (torch.float32, torch.float64):
            firsts = range(0, SEEDS, batch)
            ours = sum(time_ours(method, starts[i : i + batch], i, count, dtype) for i in firsts)
            row += f"{ours * scale:.3f} ({theirs / ours:.1f}x)".rjust(18)
        print(row, flush=True)


if __name__ == "__main__":
    main()
