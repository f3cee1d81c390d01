"""A pool whose workers are the threads or GPUs of a Dask cluster."""

import asyncio
import contextlib
import functools
import logging
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any

from distributed import Client, KilledWorker
from distributed.versions import VersionMismatchWarning

from optimizerbench.errors import HarnessError, InputError
from optimizerbench.experiment.workers import remote
from optimizerbench.experiment.workers.calls import Call, Fault, Packed
from optimizerbench.experiment.workers.pool import Lost, Pool

_LOOK_SECONDS = 1.0
_log = logging.getLogger("optimizerbench")


class Cluster(Pool):
    """Each call is pinned to a worker that was checked, so a refused one never gets any."""

    def __init__(
        self,
        client: Client,
        libraries: Sequence[str],
        memory: float | None,
        preload: Sequence[str],
        count_gpus: Call,
    ) -> None:
        super().__init__()
        self.device = "auto"
        self._client, self._libraries, self._count_gpus = client, libraries, count_gpus
        self._versions = remote.versions(libraries)
        self._settings, self._command = (memory, preload), uuid.uuid4().hex
        self._threads: dict[str, int] = {}
        self._ended = threading.Event()
        self._failure: Exception | None = None

    def start(self, device: str) -> None:
        """Wait for a worker, settle `auto` by the first ones, and go on admitting others."""
        self.device = device
        if not self._client.nthreads():
            _log.warning("the cluster has no workers; waiting for one")
            self._client.wait_for_workers(1)
        refusals = self._admit()
        if refusals and not self.workers:
            raise InputError(f"no worker of the cluster can be used: {'; '.join(refusals)}")
        self._report(refusals)
        threading.Thread(target=self._watch, daemon=True).start()

    def check(self) -> None:
        if self._failure:
            raise HarnessError(f"the cluster's scheduler was lost: {self._failure!r}")

    def close(self) -> None:
        super().close()
        self._ended.set()
        with contextlib.suppress(OSError, CancelledError):
            if self._client.status == "running":
                self._client.run(
                    remote.release, self._command, on_error="ignore", callback_timeout=3
                )

    def _watch(self) -> None:
        try:
            while not self._ended.wait(_LOOK_SECONDS):
                had = set(self._threads)
                self._report(self._admit())
                for address in sorted(had - self._threads.keys()):
                    _log.warning(f"worker {address} has left, and {len(self._threads)} remain")
        except Exception as error:
            self._failure = error

    def _report(self, refusals: list[str]) -> None:
        for refusal in refusals:
            _log.warning(f"refused: {refusal}")

    def _admit(self) -> list[str]:
        """Attach the workers that are new, and return why any are refused."""
        known, self._threads = self._threads, self._client.nthreads()
        new = sorted(self._threads.keys() - known.keys())
        executor = ThreadPoolExecutor(64)
        try:
            found = dict(zip(new, executor.map(self._examine, new), strict=True))
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
        gpus = {address: count for address, count in found.items() if isinstance(count, int)}
        if self.device == "auto" and gpus:
            self.device = "cuda" if any(gpus.values()) else "cpu"
        for address, count in gpus.items():
            devices = ["cpu"] * self._threads[address]
            if self.device == "cuda":
                devices = [f"cuda:{index}" for index in range(min(count, len(devices)))]
            if not devices:
                found[address] = "has no GPU"
            for slot, device in enumerate(devices):
                self.attach(functools.partial(self._answer, address, slot, device))
        return [f"worker {address} {why}" for address, why in found.items() if isinstance(why, str)]

    def _examine(self, address: str) -> int | str:
        """Return a worker's number of GPUs, or what is wrong with it."""
        try:
            theirs = self._client.run(remote.versions, self._libraries, workers=[address])[address]
            for name, ours in self._versions.items():
                if theirs.get(name) != ours:
                    return f"has {name} {theirs.get(name)}, and this machine has {ours}"
            if self.device == "cpu":
                return 0
            (found,) = self._answer(address, 0, "cuda", self._count_gpus.packed())
            if isinstance(found, int):
                return found
            _log.warning(f"the GPUs of worker {address} are not used, as {found}")
            return 0
        except Exception as error:
            return f"cannot run optimizerbench: {error!r}"

    def _answer(self, address: str, slot: int, device: str, call: Packed) -> list[Any]:
        # One opaque callable keeps Dask from searching the arguments for keys of its own.
        work = functools.partial(remote.answer, self._command, slot, *self._settings, call, device)
        try:
            answer = self._outcome(address, work)
        except KilledWorker as error:
            raise Lost from error
        except HarnessError as error:
            _log.warning(f"worker {address} is given no more work: {error}")
            raise Lost from error
        except Lost:
            raise
        except Exception as error:
            raise HarnessError(f"the cluster failed: {error!r}") from error
        if isinstance(answer, Fault):
            raise answer
        return answer

    def _outcome(self, address: str, work: Callable[[], Any]) -> Any:
        key = f"optimizerbench-{uuid.uuid4().hex}"
        future = self._client.submit(work, key=key, workers=[address])
        # Dask's own timeout would cancel an answer that is on its way.
        loop: Any = self._client.loop
        fetching = self._client.gather(future, asynchronous=True)
        fetched = asyncio.run_coroutine_threadsafe(fetching, loop.asyncio_loop)
        try:
            while address in self._threads and not self._ended.is_set():
                if wait([fetched], _LOOK_SECONDS).done:
                    return fetched.result()
            raise Lost
        finally:
            fetched.cancel()
            future.release()


@contextlib.contextmanager
def connected(address: str) -> Iterator[Client]:
    """Connect to a scheduler, with the TLS settings of Dask's own configuration."""
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with contextlib.closing(client):
        yield client
