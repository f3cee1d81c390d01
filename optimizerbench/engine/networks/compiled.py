"""A network whose losses come from its task's kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from optimizerbench.engine.networks import kernels
from optimizerbench.records import Run
from optimizerbench.task import Network, generators


def part_of(run: Run) -> kernels.Part:
    """Return what a run's evaluations compute."""
    return "loss" if run.entry.convention.gradient == "none" else "gradient"


def why_not_compiled(run: Run, device: str = "cpu") -> str:
    convention = run.entry.convention
    if convention.gradient == "create-graph":
        return "on a network only the gradient is compiled, and it needs second derivatives"
    if convention.takes.startswith("module"):
        return "it is given the module, and a compiled gradient would not see what it does to it"
    traced = kernels.trace(run.task, part_of(run), run.dtype, device)
    return traced if isinstance(traced, str) else ""


def why_no_kernel(run: Run, device: str) -> str:
    """Compile what a run's evaluations need, or return why that cannot be done."""
    found = why_not_compiled(run, device) or kernels.kernel(
        run.task, part_of(run), run.dtype, device
    )
    return found if isinstance(found, str) else ""


class CompiledNetwork(Network):
    """To autograd and the optimizer, its loss is like any other."""

    def __init__(self, run: Run, device: str) -> None:
        super().__init__(run.task, run.seed, run.dtype, device)
        self._differentiable = part_of(run) == "gradient"
        training = kernels.kernel(run.task, part_of(run), run.dtype, device)
        assert isinstance(training, kernels.Kernel)
        self._training = training
        self._validating = kernels.kernel(run.task, "validation loss", run.dtype, device)
        self._untrained = list(self.untrained().values())
        # A loss that draws from another generator fails the audit.
        self.stream.follow_only(generators.of_torch(device) if self._training.draws else [])

    def training_loss(self, tensors: Sequence[Tensor], batch: Any, again: bool) -> Tensor:
        rest = [*self._untrained, *tree_leaves(batch)]
        usual = torch.is_grad_enabled() == self._differentiable and self._training.takes(rest)
        if not (usual and self._put(tensors, self._training)):
            return super().training_loss(self._unpacked(tensors), batch, again)
        with torch.no_grad():
            loss, *gradient = self._training(rest, [] if again else self._untrained)
        if not self._differentiable:
            return loss.clone()
        return _Known.apply([loss.clone(), gradient[0].clone(), self._gradients], *tensors)

    def validation_loss(self, tensors: Sequence[Tensor], batch: Any) -> Tensor:
        kernel, rest = self._validating, [*self._untrained, *tree_leaves(batch)]
        if isinstance(kernel, str) or not (kernel.takes(rest) and self._put(tensors, kernel)):
            return super().validation_loss(tensors, batch)
        return kernel(rest, self._untrained)[0]

    def _unpacked(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors

    def _put(self, tensors: Sequence[Tensor], kernel: kernels.Kernel) -> bool:
        """Give a kernel the weights, unless an optimizer has changed their form."""
        pairs = zip(tensors, kernel.weights, strict=True)
        if usual := all(x.shape == w.shape and x.dtype == w.dtype for x, w in pairs):
            with torch.no_grad():
                torch._foreach_copy_(kernel.weights, list(tensors))
        return usual

    def _gradients(self, vector: Tensor) -> Sequence[Tensor | None]:
        views = enumerate(self._training.line.views(vector))
        return [None if index in self._training.unused else each for index, each in views]


class _Known(torch.autograd.Function):
    """A loss whose gradient is known already, as a vector and a way to share it out."""

    @staticmethod
    def forward(ctx: Any, known: list[Any], *parameters: Tensor) -> Tensor:
        loss, ctx.vector, ctx.share_out = known
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.share_out(ctx.vector * scale)
