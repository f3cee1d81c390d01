"""The one loop: it makes updates, counts evaluations, and stops at a loss that is not finite."""

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench.engine import methods
from optimizerbench.errors import HarnessError, SetupError, TaskError, raise_if_gpus_fault
from optimizerbench.records import EngineName, Result, Run, Status
from optimizerbench.task import Problem
from optimizerbench.task.generators import seeded
from optimizerbench.usercode import source


class _Ended(BaseException):
    """Leaves `step()` from inside a closure. An optimizer's `except Exception` lets it pass."""


class Loop:
    """One run, with the optimizer called as it is. A subclass observes it."""

    finishes_last_update = False
    """Otherwise the run ends with its last evaluation, as nothing later shows in a history."""

    def __init__(self, run: Run, problem: Problem) -> None:
        self.run, self.problem = run, problem
        self.losses: list[float] = []
        self.diverged = self._ended = False
        self.message = ""
        """What the optimizer raised."""

    def built(self) -> methods.Method:
        return methods.build(self.run, self.problem)

    def evaluated(self, point: Sequence[Tensor]) -> None:
        """Hear of each point whose loss was finite."""

    def goes_on(self) -> bool:
        """Hear that `method` has been constructed or has made an update. False ends the run."""
        return True

    def cut_short(self) -> None:
        """With `finishes_last_update`, hear that the last update asked for more than was left."""

    def result(self, engine: EngineName, device: str, why: str, **more: Any) -> Result:
        history = history_of(self.run, np.array(self.losses))
        outcome = status(more.get("validation", history), self.message)
        return Result(history, outcome, engine, device, self.message, why, **more)

    def drive(self) -> None:
        with (
            seeded(int(self.problem.key), str(self.problem.key.device)),
            warnings.catch_warnings(action="ignore"),
            torch.enable_grad(),
        ):
            try:
                with source.undoing(self.run.entry.code):
                    self._update_to_the_end()
            except (HarnessError, SetupError, TaskError):
                raise
            except Exception as error:
                raise_if_machines_fault(error)
                self.message = source.explain(error)

    def _update_to_the_end(self) -> None:
        self.method = self.built()
        while self.goes_on() and len(self.losses) < self.run.steps:
            before = len(self.losses)
            with contextlib.suppress(_Ended):
                methods.advance(self.method, self.run, self.problem, self._evaluate)
            if self._ended:
                if self.finishes_last_update and not self.diverged:
                    self.cut_short()
                return
            if len(self.losses) == before:
                raise RuntimeError("the update evaluated no loss")

    def _end_if(self, condition: bool) -> None:
        """Once it has ended it stays so, since a bare `except` may have swallowed the end."""
        self._ended = self._ended or condition
        if self._ended:
            raise _Ended

    def _evaluate(self, point: Sequence[Tensor], losses: Callable[[], Any]) -> Tensor:
        self._end_if(len(self.losses) == self.run.steps)
        try:
            loss, kept = losses()
        except Exception as error:
            raise_if_machines_fault(error)
            self.problem.take_blame(error, point)
            raise
        value = kept.item()
        self.diverged = not math.isfinite(value)
        if not self.diverged:
            self.losses.append(value)
            self.evaluated(point)
        spent = len(self.losses) == self.run.steps and not self.finishes_last_update
        self._end_if(self.diverged or spent)
        return loss


def history_of(run: Run, losses: np.ndarray) -> np.ndarray:
    """Return `steps` losses, which are +inf from the first that is missing or not finite."""
    kept = losses[: run.steps]
    kept = kept[np.logical_and.accumulate(np.isfinite(kept))]
    history = np.full(run.steps, np.inf, run.dtype)
    history[: len(kept)] = kept
    return history


def status(losses: np.ndarray, message: str = "") -> Status:
    return "failed" if message else "completed" if np.isfinite(losses[-1]) else "diverged"


def raise_if_machines_fault(error: Exception) -> None:
    """Let no shortage of memory, broken device or missing file pass for an optimizer's doing."""
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    if exhausted or "can't allocate memory" in str(error):
        raise MemoryError(str(error)) from error
    if isinstance(error, torch.AcceleratorError):
        raise HarnessError(f"the device failed: {error}") from error
    raise_if_gpus_fault(str(error))
    if isinstance(error, ModuleNotFoundError) or (isinstance(error, OSError) and error.errno):
        raise SetupError(source.explain(error)) from error
