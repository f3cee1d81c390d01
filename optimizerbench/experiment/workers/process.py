"""One worker process, watched from outside and replaced when it fails."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO, Any, cast

import psutil

from optimizerbench.errors import HarnessError
from optimizerbench.experiment.workers.calls import Fault, Overdue, Packed
from optimizerbench.experiment.workers.serve import kill_tree

_SERVE = f"from {__package__}.serve import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_TRIMMING = "MALLOC_TRIM_THRESHOLD_"
"""Dask sets it. glibc then returns every large tensor's pages, and an eager run is far slower."""
_SHOWS_SLEEP = psutil.LINUX  # On Windows and macOS a process that waits is "running".
_TICK = 0.1
_START_SECONDS = 600.0
_LEAST_MEMORY = 2e9


def memory_share(workers: int, total: float | None = None) -> float:
    """Return the default limit of each of a machine's workers, in bytes."""
    return max(_LEAST_MEMORY, 0.8 * (total or psutil.virtual_memory().total) / workers)


class Worker:
    """Answers one call at a time. Its process starts with the first call and imports `preload`.

    The process sees no GPU but its own, as `cuda:0`. So all GPUs share one cache of kernels, and
    torch.optim, which asks the first GPU whether it is capturing, opens no context on another.
    """

    def __init__(self, memory: float, preload: Sequence[str] = ()) -> None:
        self._memory, self._preload = memory, preload
        self._process: _Process | None = None
        self._closed = False
        self._lock = threading.Lock()

    def answer(self, call: Packed, device: str) -> list[Any]:
        """Try twice, since the first fault may be an accident or an earlier call's doing."""
        try:
            return self._attempt(call, device, overdue=False)
        except Fault as fault:
            return self._attempt(call, device, overdue=isinstance(fault, Overdue))

    def close(self) -> None:
        """Kill the process. Any thread may call this, also in the middle of a call."""
        with self._lock:
            self._closed = True
        self._discard()

    def _attempt(self, call: Packed, device: str, overdue: bool) -> list[Any]:
        try:
            process = self._process
            if not (process and process.alive and process.device == device):
                process = self._start(device)
            process.send(call.function, "cuda:0" if ":" in device else device, overdue)
            return process.receive(call.seconds, self._memory)
        except BaseException:
            self._discard()
            raise

    def _start(self, device: str, again: bool = True) -> "_Process":
        self._discard()
        try:
            with self._lock:
                if self._closed:
                    raise HarnessError("the worker is closed")
                process = self._process = _Process(self._preload, device)
            process.watch(*process.receive(_START_SECONDS, self._memory))
        except (Fault, OSError) as error:
            if again:
                return self._start(device, again=False)
            raise HarnessError(f"a worker process cannot start: {error}") from error
        return process

    def _discard(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process:
                process.kill()


class _Process:
    def __init__(self, preload: Sequence[str], device: str) -> None:
        self.device = device
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _SERVE, *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_environment(device),
            start_new_session=True,  # Ctrl-C is for the command, which then ends its workers.
        )
        self._requests = cast(IO[bytes], self._popen.stdin)
        self._started = self._seen = psutil.Process(self._popen.pid)
        self._cpu = 0.0
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=[self._popen.stdout], daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def watch(self, pid: int) -> None:
        """Watch the interpreter itself. In a venv on Windows, what was started only launches it."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen, self._cpu = psutil.Process(pid), 0.0

    def send(self, *request: Any) -> None:
        with contextlib.suppress(OSError, ValueError):  # It has ended, and `receive` says how.
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def receive(self, seconds: float, memory: float) -> list[Any]:
        values: list[Any] = []
        spent = 0.0
        while spent <= seconds:
            try:
                kind, value = self._inbox.get(timeout=_TICK)
            except queue.Empty:
                spent += self._look(memory)
                continue
            if kind == "done":
                return values
            if kind == "fault":
                raise value
            values.append(value)
            spent = 0.0
            self._look(memory)
        raise Overdue(f"passed the time limit of {seconds:,.4g} s (--timeout)")

    def kill(self) -> None:
        kill_tree(self._seen)
        kill_tree(self._started)
        if sys.platform != "win32":  # The children of a dead process are found by their group.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _listen(self, replies: IO[bytes]) -> None:
        with replies, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._inbox.put(pickle.load(replies))

    def _look(self, memory: float) -> float:
        """Check on the process, and return how much of the last tick counts against its limit.

        Ticks are counted, not read from a clock, and only while the process computes or waits of
        its own accord. So a suspended or overloaded machine makes nothing overdue. Where the
        system does not show waiting, every tick counts in which the process is not suspended.
        """
        if (status := self._popen.poll()) is not None:
            raise Fault(_ending(status))
        with contextlib.suppress(psutil.NoSuchProcess), self._seen.oneshot():
            if self._seen.memory_info().rss > memory:
                raise Fault(f"passed the memory limit of {memory / 1e9:.3g} GB (--memory)")
            before, self._cpu = self._cpu, sum(self._seen.cpu_times()[:2])
            state = self._seen.status()
            waiting = (
                state == psutil.STATUS_SLEEPING if _SHOWS_SLEEP else state != psutil.STATUS_STOPPED
            )
            return _TICK if waiting else min(_TICK, self._cpu - before)
        return 0.0


def _environment(device: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != _TRIMMING}
    path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return inherited | _ONE_THREAD | path | _showing_only(device)


def _showing_only(device: str) -> dict[str, str]:
    """Return the variable that hides the other GPUs. `cuda` alone stands for all of them."""
    if device == "cuda":
        return {}
    if device == "cpu":
        return {_VISIBLE: "-1"}  # Windows takes an empty variable for none.
    index, visible = device.partition(":")[2], os.environ.get(_VISIBLE)
    return {_VISIBLE: visible.split(",")[int(index)].strip() if visible else index}


def _ending(status: int) -> str:
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
