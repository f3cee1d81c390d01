"""The reference engine: one run at a time, the optimizer called as it is."""

import contextlib
import math
import random
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from optimizerbench.engine import methods
from optimizerbench.errors import HarnessError, SetupError, TaskError
from optimizerbench.records import Result, Run, Status
from optimizerbench.task import Instance, instance
from optimizerbench.usercode import source


class _Ended(BaseException):
    """Leaves `step()` from inside a closure. An optimizer's `except Exception` lets it pass."""


def run_eagerly(run: Run, device: str, why: str = "") -> Result:
    """Compute one run."""
    problem = instance(run.task, run.seed, run.dtype, device)
    history = np.full(run.steps, np.inf, run.dtype)
    message = ""
    with seeded(int(problem.key), device), warnings.catch_warnings(action="ignore"):
        try:
            with source.undoing(run.entry.code):
                _fill(history, run, problem)
        except _Ended:
            pass
        except (HarnessError, SetupError, TaskError):
            raise
        except Exception as error:
            raise_if_machines_fault(error)
            message = source.explain(error)
    return Result(history, status(history, message), "eager", device, message, why)


def status(history: np.ndarray, message: str = "") -> Status:
    return "failed" if message else "completed" if np.isfinite(history[-1]) else "diverged"


def _fill(history: np.ndarray, run: Run, problem: Instance) -> None:
    method = methods.build(run.entry, dict(run.setting), problem)
    spent, ended = 0, False

    def evaluate(point: Sequence[Tensor]) -> Tensor:
        nonlocal spent, ended
        if ended:  # A bare `except` in the optimizer has swallowed the end.
            raise _Ended
        try:
            loss, kept = methods.measured(method, problem, point, spent, run.measure)
        except Exception as error:
            raise_if_machines_fault(error)
            problem.take_blame(error, point)
            raise
        value = kept.item()
        if finite := math.isfinite(value):
            history[spent] = value
            spent += 1
        if ended := not finite or spent == run.steps:
            raise _Ended
        return loss

    while not ended:
        before = spent
        method.update(evaluate)
        if spent == before and not ended:
            raise RuntimeError("the update evaluated no loss")


def raise_if_machines_fault(error: Exception) -> None:
    """Let no shortage of memory, broken device or missing file pass for an optimizer's doing."""
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    if exhausted or "can't allocate memory" in str(error):
        raise MemoryError(str(error)) from error
    if isinstance(error, torch.AcceleratorError):
        raise HarnessError(f"the device failed: {error}") from error
    if isinstance(error, ModuleNotFoundError) or (isinstance(error, OSError) and error.errno):
        raise SetupError(source.explain(error)) from error


@contextlib.contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and give them back as they were."""
    gpus = [torch.device(device)] if device.startswith("cuda") else []
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
