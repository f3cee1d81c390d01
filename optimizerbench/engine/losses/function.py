"""A function whose losses come from its kernels, for an optimizer that cannot be recorded."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from optimizerbench.engine import known
from optimizerbench.engine.losses import kernels
from optimizerbench.records import Run
from optimizerbench.task import Instance, problem_of

_CLOSE = 1e-3


class CompiledFunction(Instance):
    """It audits itself: calls 1, 2, 4, 8 and so on are made by autograd as well."""

    def __init__(self, run: Run) -> None:
        super().__init__(**vars(problem_of(run.task, run.seed, run.dtype)))
        self._state = _State(run)

    def loss_of(self, tensors: Sequence[Tensor], draw: Any, again: bool = False) -> Tensor:
        learns = torch.is_grad_enabled() and all(x.requires_grad for x in tensors)
        kernel = self._state.kernel("gradient" if learns else "loss")
        if not (kernel and kernel.put(tensors)):
            return super().loss_of(tensors, draw, again)
        outputs = kernel(self._given(draw), [])
        if self._state.audits():
            points = [x.detach().requires_grad_(learns) for x in tensors]
            expected = [loss := super().loss_of(points, draw).reshape(())]
            if learns:
                gradients = torch.autograd.grad(loss, points, materialize_grads=True)
                expected.append(kernel.line.joined(gradients))
            _compare(expected, outputs)
        return known.loss(outputs, tensors, kernel.gradients)

    def losses_of(self, points: Any, draw: int) -> Tensor | None:
        fits = isinstance(points, Tensor) and points.shape[1:] == self.start.shape
        if not (fits and (kernel := self._state.kernel("loss", len(points)))):
            return None
        kernel.vector.copy_(points)
        losses = kernel(self._given(draw), [])[0].clone()
        if self._state.audits():
            row = self._state.calls.bit_length() % len(points)
            _compare([super().loss_of(self.split(kernel.vector[row]), draw)], [losses[row]])
        return losses

    def _given(self, draw: int) -> list[Tensor]:
        return [self.offset, self.key, torch.tensor(draw) if self.noisy else self.key]


class _State:
    def __init__(self, run: Run) -> None:
        self.calls = 0
        self._run, self._rows = run, 0

    def audits(self) -> bool:
        self.calls += 1
        return self.calls.bit_count() == 1

    def kernel(self, part: kernels.Part, rows: int = 0) -> kernels.Kernel | None:
        """Only a run's first size of population gets a kernel, since it may keep changing."""
        self._rows = self._rows or rows
        if rows not in (0, self._rows):
            return None
        found = kernels.kernel(self._run.task, part, self._run.dtype, "cpu", rows)
        return None if isinstance(found, str) or found.draws else found


def _compare(expected: Sequence[Tensor], found: Sequence[Tensor]) -> None:
    for one, other in zip(expected, found, strict=True):
        size, gap = (float(x.detach().double().norm()) for x in (one, one - other))
        if not gap <= _CLOSE * size and (math.isfinite(size) or other.isfinite().all()):
            raise known.Unfit("the compiled loss is off")
