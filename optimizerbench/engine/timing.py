"""Time an optimizer's own eager updates on a real run, in turns with AdamW's."""

import contextlib
import dataclasses
import gc
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from optimizerbench.engine import gpu, methods, training
from optimizerbench.engine.footprint import state_bytes
from optimizerbench.engine.loop import Loop
from optimizerbench.records import Entry, Run
from optimizerbench.task import problem_of

_MOST_UPDATES, _LEAST_UPDATES = 100, 5
_SHARE_OF_A_RUN = 0.25


class Timing(NamedTuple):
    """The last axis of each is (the optimizer, AdamW)."""

    seconds: np.ndarray
    """[updates, 2]"""
    state_bytes: tuple[int, int]


def timing(run: Run, adamw: Entry, device: str) -> Timing | str:
    """Repeat the start of a run under a stopwatch, or return why no update was timed."""
    # Only this attention kernel has a second derivative. The loss is not timed anyway.
    with gpu.computing(device), sdpa_kernel(SDPBackend.MATH), _without_collections():
        given = training.as_it_can_be_given(run, device) if run.task.anatomy else run
        loop = _InTurns(given, adamw, device)
        loop.drive()
    if not loop.seconds:
        return f"raised {loop.message}" if loop.message else "finishes no update in a run"
    own = state_bytes(loop.method, loop.problem, run.entry.convention.keeps_grad)
    # The first update allocates the state.
    seconds = np.array(loop.seconds[1:] or loop.seconds).clip(0)
    if run.entry == adamw:  # It is the unit, so its two timings differ only by noise.
        seconds[:, 1] = seconds[:, 0]
    return Timing(seconds, (own, state_bytes(loop.adamw, loop.adamws_problem, False)))


def clock(device: str) -> float:
    """Return CPU time, which other programs do not add to, or on a GPU the time once it is idle."""
    if device == "cpu":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()


class _Stopwatch:
    """Times a method's updates, and stands still while the harness evaluates or differentiates."""

    def __init__(self, method: Any, device: str) -> None:
        self.seconds = self.backward_seconds = 0.0
        """Of the last update."""
        self.own_backward_passes = 0
        """Those of the last update that the optimizer made itself, with the stopwatch running."""
        self._device, self._running = device, False
        self._update, method.update = method.update, self._timed_update
        if isinstance(method, methods.Stepper):
            self._backward = method._backward
            backward, clear = self._untimed(self._timed_backward), self._untimed(method._clear)
            vars(method).update(_backward=backward, _clear=clear)

    def _timed_update(self, evaluate: methods.Evaluate) -> None:
        def watched(*given: Any) -> Tensor:
            loss = evaluate(*given)
            if loss.requires_grad:
                loss.register_hook(self._count_backward)
            return loss

        self.backward_seconds, self.own_backward_passes = 0.0, 0
        self.seconds, self._running = -clock(self._device), True
        self._update(self._untimed(watched))
        self.seconds += clock(self._device)

    def _untimed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def untimed(*arguments: Any) -> Any:
            self.seconds, self._running = self.seconds + clock(self._device), False
            result = function(*arguments)
            self.seconds, self._running = self.seconds - clock(self._device), True
            return result

        return untimed

    def _timed_backward(self, loss: Tensor) -> None:
        start = clock(self._device)
        self._backward(loss)
        self.backward_seconds += clock(self._device) - start

    def _count_backward(self, gradient: Tensor) -> None:
        self.own_backward_passes += self._running


class _InTurns(Loop):
    """After each update of the run, AdamW makes one on its own copy of the problem."""

    finishes_last_update = True

    def __init__(self, run: Run, adamw: Entry, device: str) -> None:
        super().__init__(run, problem_of(run.task, run.seed, run.dtype, device))
        self.seconds: list[tuple[float, float]] = []
        self.adamws_problem = problem_of(run.task, run.seed, run.dtype, device)
        self._adamws_run = dataclasses.replace(run, entry=adamw, setting=())
        self.adamw = methods.build(self._adamws_run, self.adamws_problem)
        self._adamws_watch, self._device = _Stopwatch(self.adamw, device), device
        self._updates = np.clip(int(_SHARE_OF_A_RUN * run.steps), _LEAST_UPDATES, _MOST_UPDATES)

    def goes_on(self) -> bool:
        if not self.method.updates:
            self._watch = _Stopwatch(self.method, self._device)
            return True
        methods.advance(self.adamw, self._adamws_run, self.adamws_problem, lambda _, f: f()[0])
        backward = self._watch.own_backward_passes * self._adamws_watch.backward_seconds
        self.seconds.append((self._watch.seconds - backward, self._adamws_watch.seconds))
        return len(self.seconds) <= self._updates


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """One full garbage collection takes as long as hundreds of updates."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
