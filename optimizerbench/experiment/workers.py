"""Where units are computed: in this process, or in worker processes."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

import torch

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True, eq=False)
class Pool:
    """An executor whose workers all compute on the device of one name."""

    executor: Executor
    device: str
    workers: int
    depth: int = 2
    """Units in flight per worker. The second keeps it busy while the first is being stored."""


class _Here(Executor):
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


@contextlib.contextmanager
def local_pools(device: str, jobs: int | None) -> Iterator[list[Pool]]:
    """Start `jobs` workers, by default one for each core or GPU. One worker is this process."""
    shares = [(device, 1)] if jobs == 1 else _shares(device, jobs)
    if sum(workers for _, workers in shares) == 1:
        yield [Pool(_Here(), device, workers=1, depth=1)]
        return
    from joblib.externals.loky import ProcessPoolExecutor

    with contextlib.ExitStack() as stack:
        pools = []
        for name, workers in shares:
            executor = ProcessPoolExecutor(workers, env=_ONE_THREAD)
            stack.callback(executor.shutdown, kill_workers=True)
            pools.append(Pool(executor, name, workers))
        yield pools


def _shares(device: str, jobs: int | None) -> list[tuple[str, int]]:
    if device == "cpu":
        from joblib import cpu_count

        return [(device, jobs or cpu_count())]
    if device == "cuda":
        return [(f"cuda:{index}", 1) for index in range(torch.cuda.device_count())][:jobs]
    return [(device, 1)]
