"""Decide where a plan is computed: in this process, in local workers or on a cluster."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import psutil
from joblib import cpu_count

from optimizerbench.engine import proof
from optimizerbench.errors import InputError, TaskError
from optimizerbench.experiment import calls, needs, units
from optimizerbench.experiment.plan import LIBRARIES, Cell
from optimizerbench.experiment.workers import Call, Fault, Here, Pool, local_pool, memory_share

_COUNTING_SECONDS = 300.0
_PREPARING_SECONDS = 600.0
_MOST_HELPERS = 8  # each holds a context on the GPU


def local(
    cells: Sequence[Cell], device: str, jobs: int | None, memory: float | None, tiny: bool
) -> contextlib.AbstractContextManager[Pool]:
    """Only `jobs=0` lets a user's code run in this process, where it could hang or kill it."""
    shipped = all(calls.is_shipped(cell.sample) for cell in cells)
    if jobs == 0 or (tiny and shipped and jobs in (None, 1)):
        return contextlib.nullcontext(Here(_first(device)))
    need = max(map(needs.worker_memory, cells), default=1.0)
    devices = _devices(device, jobs or (1 if tiny else None), need)
    return local_pool(devices, memory or max(memory_share(len(devices)), 2 * need), calls.PRELOAD)


def check_tasks(cells: Sequence[Cell], pool: Pool | None) -> None:
    """Refuse a user's task that is another one in a second process of this machine."""
    limits = {c.task: units.run_limit(c.sample) for c in cells if not c.task.code.shipped}
    with contextlib.ExitStack() as stack:
        if limits and not (pool and pool.workers):
            pool = stack.enter_context(local_pool(["cpu"], memory_share(1), calls.PRELOAD))
        for task, seconds in limits.items():
            assert pool
            # Any other fault is met again by the sweep, which stops the task's cells alone.
            with contextlib.suppress(Fault):
                call = Call(functools.partial(calls.why_other, task), seconds)
                if why := pool.submit(call).result()[0]:
                    raise TaskError(why)


@contextlib.contextmanager
def compiling_ahead(cells: Iterable[Cell], engine: str, device: str, pool: Pool) -> Iterator[None]:
    """While GPUs compute the first cells, let spare cores compile the later ones.

    Nothing waits for them: a GPU's worker compiles whatever it does not find in the cache.
    """
    helpers = min(_MOST_HELPERS, cpu_count() - pool.workers)
    if device == "cpu" or engine == "eager" or not pool.workers or helpers < 1:
        yield
        return
    memory = memory_share(helpers + pool.workers)
    with local_pool([_first(device)] * helpers, memory, calls.PRELOAD) as spare:
        for cell in list(cells)[pool.workers :]:
            prepare = functools.partial(calls.prepare, engine, cell.sample, cell.planned())
            spare.submit(Call(prepare, _PREPARING_SECONDS))
        yield


def _first(device: str) -> str:
    """A kernel's key names its device, and to a worker that is never `cuda` alone."""
    return "cuda:0" if device == "cuda" else device


def _devices(device: str, jobs: int | None, need: float) -> list[str]:
    if device == "cpu":
        fitting = max(1, int(psutil.virtual_memory().total / (2 * need)))
        return [device] * (jobs or min(cpu_count(), fitting))
    if device == "cuda":
        return proof.gpus()[:jobs]
    return [device]


@contextlib.contextmanager
def cluster(
    cells: Sequence[Cell], address: str, device: str, engine: str, memory: float | None
) -> Iterator[tuple[Pool, str]]:
    """Give a cluster's pool, and the device that its workers settle `auto` on."""
    try:
        from optimizerbench.experiment.workers.cluster import Cluster, connected
    except ModuleNotFoundError as error:
        raise InputError("--cluster needs Dask: pip install 'optimizerbench[cluster]'") from error
    used = {code.version.partition(" ")[0] for cell in cells for code in calls.codes(cell.sample)}
    libraries = sorted(used.union(LIBRARIES) - {""})
    counting = functools.partial(calls.count_gpus, device == "auto", engine != "eager")
    count_gpus = Call(counting, _COUNTING_SECONDS)
    with (
        connected(address) as client,
        contextlib.closing(Cluster(client, libraries, memory, calls.PRELOAD, count_gpus)) as pool,
    ):
        pool.start(device)
        yield pool, pool.device
