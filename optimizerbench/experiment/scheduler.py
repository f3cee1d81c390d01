"""Keep every worker fed from a few active cells, with no barrier between them."""

import contextlib
import math
import queue
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from optimizerbench.experiment.workers import Call, Fault, Pool

_LOOK_SECONDS = 1.0


@dataclass(frozen=True)
class Unit:
    """A call, and what to do with its answer."""

    call: Call
    keep: Callable[[list[Any]], None]


class Job(Protocol):
    """The work of one cell, in rounds."""

    def next_round(self, least: int) -> list[Unit]:
        """Return the units that come next, `least` or more if it can, or none at the end."""

    def stop(self, fault: Fault) -> None:
        """Hear that a unit gave no answer. No further round is asked for."""


@dataclass(eq=False)
class _Active:
    job: Job
    units: deque[Unit] = field(default_factory=deque)
    flying: set[Future[Any]] = field(default_factory=set)
    stopped: bool = False


class Scheduler:
    """Runs jobs to their end. Each is made only when a worker needs it."""

    def __init__(self, jobs: Sequence[Callable[[], Job]], pool: Pool) -> None:
        self._waiting = deque(jobs)
        self._pool = pool
        self._active: list[_Active] = []
        self._flying: dict[Future[Any], tuple[_Active, Unit]] = {}
        self._landed: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            self._feed()
            while self._flying:
                # Waking now and then finds work for workers that have joined.
                with contextlib.suppress(queue.Empty):
                    self._collect(self._landed.get(timeout=_LOOK_SECONDS))
                self._pool.check()
                self._feed()
        except BaseException:
            self._keep_what_has_landed()
            raise

    def _feed(self) -> None:
        while len(self._flying) < self._pool.room and (active := self._pick()):
            unit = active.units.popleft()
            future = self._pool.submit(unit.call)
            self._flying[future] = active, unit
            active.flying.add(future)
            future.add_done_callback(self._landed.put)

    def _pick(self) -> _Active | None:
        """Spread the workers over cells, so that none waits for another to compile its kernel."""
        while self._waiting and (
            len(self._active) < self._pool.workers or not any(a.units for a in self._active)
        ):
            self._active.append(_Active(self._waiting.popleft()()))
            self._advance(self._active[-1])
        return min((a for a in self._active if a.units), key=lambda a: len(a.flying), default=None)

    def _collect(self, future: Future[Any]) -> None:
        active, unit = self._flying.pop(future)
        active.flying.remove(future)
        try:
            if not future.cancelled():
                unit.keep(future.result())
        except Fault as fault:
            self._stop(active, fault)
        if not active.units and not active.flying:
            self._advance(active)

    def _stop(self, active: _Active, fault: Fault) -> None:
        active.units.clear()
        for future in active.flying:
            future.cancel()
        if not active.stopped:
            active.stopped = True
            active.job.stop(fault)

    def _advance(self, active: _Active) -> None:
        share = math.ceil(self._pool.workers / (len(self._active) + len(self._waiting)))
        active.units.extend([] if active.stopped else active.job.next_round(share))
        if not active.units:
            self._active.remove(active)

    def _keep_what_has_landed(self) -> None:
        for future, (_, unit) in self._flying.items():
            # The error that ended the sweep is the one to report.
            with contextlib.suppress(Exception):
                unit.keep(future.result(timeout=0))
