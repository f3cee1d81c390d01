"""One queue of calls, and a thread for each worker that takes from it."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from optimizerbench.experiment.workers.calls import Call, Packed, fault_of
from optimizerbench.experiment.workers.process import Worker

Answer = Future[list[Any]]


class Lost(Exception):
    """A worker has gone for good. Its call goes to another."""


class Pool:
    """Workers may join and leave at any time."""

    def __init__(self) -> None:
        self.workers = 0
        self._queue: list[tuple[Call, Answer]] = []
        self._changed = threading.Condition()
        self._closed = False

    @property
    def room(self) -> int:
        """Two calls for each worker, so that it computes one while the other's answer is stored."""
        return 2 * max(1, self.workers)

    def submit(self, call: Call) -> Answer:
        answer: Answer = Future()
        self._put(call, answer)
        return answer

    def check(self) -> None:
        """Raise if no answer can come any more."""

    def attach(self, worker: Callable[[Packed], list[Any]]) -> None:
        with self._changed:
            self.workers += 1
        threading.Thread(target=self._work, args=[worker], daemon=True).start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _put(self, call: Call, answer: Answer) -> None:
        with self._changed:
            self._queue.append((call, answer))
            self._changed.notify()

    def _take(self, group: str) -> tuple[Call, Answer] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            if self._closed:
                return None
            alike = (place for place, (call, _) in enumerate(self._queue) if call.group == group)
            return self._queue.pop(next(alike, 0))

    def _work(self, worker: Callable[[Packed], list[Any]]) -> None:
        group = ""
        while taken := self._take(group):
            call, answer = taken
            if not (answer.running() or answer.set_running_or_notify_cancel()):
                continue
            group = call.group
            try:
                answer.set_result(worker(call.packed()))
            except Lost:
                self._put(call, answer)
                break
            except Exception as error:
                answer.set_exception(error)
        with self._changed:
            self.workers -= 1


class Here(Pool):
    """Computes in the calling process, so under no limits."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    @property
    def room(self) -> int:
        return 1

    def submit(self, call: Call) -> Answer:
        answer: Answer = Future()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                answer.set_result(list(call.function(self._device, False)))
        except (Exception, SystemExit) as error:
            answer.set_exception(fault_of(error))
        return answer


@contextlib.contextmanager
def local_pool(
    devices: Sequence[str], memory: float, preload: Sequence[str] = ()
) -> Iterator[Pool]:
    """Give a worker process for each of `devices`, and kill them all at the end."""
    pool = Pool()
    with contextlib.ExitStack() as stack:
        for device in devices:
            worker = stack.enter_context(contextlib.closing(Worker(memory, preload)))
            pool.attach(functools.partial(worker.answer, device=device))
        stack.callback(pool.close)
        yield pool
