"""Keep every worker fed from a few active cells, with no barrier between them."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from optimizerbench import engine
from optimizerbench.errors import HarnessError
from optimizerbench.experiment.workers import Pool
from optimizerbench.records import EngineName, Result, Run

Unit = Sequence[Run]


class Job(Protocol):
    """The work of one cell, in rounds."""

    @property
    def engine(self) -> EngineName: ...

    def next_round(self, least: int) -> list[Unit]:
        """Return the units that come next, `least` or more if it can, or none at the end."""

    def keep(self, unit: Unit, results: Sequence[Result]) -> None:
        """Store what a unit gave."""


@dataclass(eq=False)
class _Active:
    job: Job
    units: deque[Unit] = field(default_factory=deque)
    in_flight: int = 0


class Scheduler:
    """Runs jobs to their end. Each is made only when a worker needs it."""

    def __init__(self, jobs: Sequence[Callable[[], Job]], pools: Sequence[Pool]) -> None:
        self._waiting = deque(jobs)
        self._pools = pools
        self._workers = sum(pool.workers for pool in pools)
        self._active: list[_Active] = []
        self._flying: dict[Future[list[Result]], tuple[_Active, Unit, Pool]] = {}

    def run(self) -> None:
        try:
            self._feed()
            while self._flying:
                done = wait(self._flying, return_when=FIRST_COMPLETED).done
                # A fault is raised only once the units that came back with it are stored.
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    self._collect(future)
                self._feed()
        except (BrokenExecutor, MemoryError) as error:
            cause = "memory ran out" if isinstance(error, MemoryError) else "a worker was lost"
            raise HarnessError(f"{cause}; the same command resumes. {error}") from error

    def _feed(self) -> None:
        load = Counter(pool for _, _, pool in self._flying.values())
        while True:
            pool = min(self._pools, key=lambda pool: load[pool] / (pool.workers * pool.depth))
            if load[pool] >= pool.workers * pool.depth or (active := self._pick()) is None:
                return
            unit = active.units.popleft()
            future = pool.executor.submit(engine.compute, unit, active.job.engine, pool.device)
            self._flying[future] = active, unit, pool
            active.in_flight += 1
            load[pool] += 1

    def _pick(self) -> _Active | None:
        """Spread the workers over cells, so that none waits for another to compile its kernel."""
        while self._waiting and (
            len(self._active) < self._workers or not any(a.units for a in self._active)
        ):
            self._active.append(_Active(self._waiting.popleft()()))
            self._advance(self._active[-1])
        return min((a for a in self._active if a.units), key=lambda a: a.in_flight, default=None)

    def _collect(self, future: Future[list[Result]]) -> None:
        active, unit, _ = self._flying.pop(future)
        active.job.keep(unit, future.result())
        active.in_flight -= 1
        if not active.units and not active.in_flight:
            self._advance(active)

    def _advance(self, active: _Active) -> None:
        share = math.ceil(self._workers / (len(self._active) + len(self._waiting)))
        active.units.extend(active.job.next_round(share))
        if not active.units:
            self._active.remove(active)
