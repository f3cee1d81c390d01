"""The one loop: it makes updates, counts evaluations, and stops at a loss that is not finite."""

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
from optimizerbench.records import Run
from optimizerbench.task import Instance
from optimizerbench.usercode import source


class _Ended(BaseException):
    """Leaves `step()` from inside a closure. An optimizer's `except Exception` lets it pass."""


class Loop:
    """One run, with the optimizer called as it is. A subclass observes it through two methods."""

    def __init__(self, run: Run, problem: Instance) -> None:
        self.run, self.problem = run, problem
        self.losses: list[float] = []
        self.diverged = False
        self.message = ""
        """What the optimizer raised."""

    def evaluated(self, point: Sequence[Tensor]) -> None:
        """Hear of each point whose loss was finite."""

    def goes_on(self) -> bool:
        """Hear that `method` has been constructed or has made an update. False ends the run."""
        return True

    def drive(self) -> None:
        with (
            seeded(int(self.problem.key), str(self.problem.key.device)),
            warnings.catch_warnings(action="ignore"),
            torch.enable_grad(),
        ):
            try:
                with source.undoing(self.run.entry.code), contextlib.suppress(_Ended):
                    self._update_to_the_end()
            except (HarnessError, SetupError, TaskError):
                raise
            except Exception as error:
                raise_if_machines_fault(error)
                self.message = source.explain(error)

    @property
    def _ended(self) -> bool:
        return self.diverged or len(self.losses) == self.run.steps

    def _update_to_the_end(self) -> None:
        self.method = methods.build(self.run.entry, dict(self.run.setting), self.problem)
        while not self._ended and self.goes_on():
            before = len(self.losses)
            self.method.update(self._evaluate)
            if len(self.losses) == before and not self._ended:
                raise RuntimeError("the update evaluated no loss")

    def _evaluate(self, point: Sequence[Tensor]) -> Tensor:
        if self._ended:  # A bare `except` in the optimizer has swallowed the end.
            raise _Ended
        spent = len(self.losses)
        try:
            loss, kept = methods.measured(self.method, self.problem, point, spent, self.run.measure)
        except Exception as error:
            raise_if_machines_fault(error)
            self.problem.take_blame(error, point)
            raise
        value = kept.item()
        self.diverged = not math.isfinite(value)
        if not self.diverged:
            self.losses.append(value)
            self.evaluated(point)
        if self._ended:
            raise _Ended
        return loss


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
