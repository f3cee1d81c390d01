"""A network whose losses come from its task's kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from optimizerbench.engine import known
from optimizerbench.engine.losses import kernels
from optimizerbench.records import Run
from optimizerbench.task import Network, generators


def part_of(run: Run) -> kernels.Part:
    """Return what a run's evaluations compute."""
    return "loss" if run.entry.convention.gradient == "none" else "gradient"


def why_not_compiled(run: Run, device: str = "cpu") -> str:
    convention = run.entry.convention
    if convention.gradient == "create-graph":
        return f"on a network {known.NO_SECOND_DERIVATIVES}"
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
    def __init__(self, run: Run, device: str) -> None:
        super().__init__(run.task, run.seed, run.dtype, device)
        self._differentiable = part_of(run) == "gradient"
        training = kernels.kernel(run.task, part_of(run), run.dtype, device)
        assert isinstance(training, kernels.Kernel)
        self._training = training
        self._validating = kernels.kernel(run.task, "validation loss", run.dtype, device)
        self._untrained = list(self.untrained().values())
        self.plain = not training.unused and all(map(known.is_plain, self._own))
        """Other tensors can stand for its weights."""
        # A loss that draws from another generator fails the audit.
        self.stream.follow_only(generators.of_torch(device) if self._training.draws else [])

    def training_loss(self, tensors: Sequence[Tensor], batch: Any, again: bool) -> Tensor:
        rest = [*self._untrained, *tree_leaves(batch)]
        usual = torch.is_grad_enabled() == self._differentiable and self._training.takes(rest)
        if not (usual and self._put(tensors)):
            return super().training_loss(self._unpacked(tensors), batch, again)
        outputs = self._training(rest, [] if again else self._untrained)
        return known.loss(outputs, tensors, self._gradients)

    def in_line(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return flat views of one tensor for each weight, as `differentiate` takes them."""
        return [tensors[index].detach().view(-1) for index in self._training.line.order]

    def differentiate(self, weights: list[Tensor], draw: int, gradients: list[Tensor]) -> Tensor:
        """Return the loss of the next batch and fill in its gradients, with no autograd."""
        rest = [*self._untrained, *tree_leaves(self.batch(draw))]
        if not self._training.takes(rest):
            raise known.Unfit("a batch has another form")
        torch.cat(weights, out=self._training.vector)
        with self.stream.drawing(fresh=True):
            loss, gradient = self._training(rest, self._untrained)
        torch.split_with_sizes_copy(gradient, self._training.line.sizes, out=gradients)
        return loss

    def validation_loss(self, tensors: Sequence[Tensor], batch: Any) -> Tensor:
        kernel, rest = self._validating, [*self._untrained, *tree_leaves(batch)]
        if isinstance(kernel, str) or not (kernel.takes(rest) and kernel.put(tensors)):
            return super().validation_loss(tensors, batch)
        return kernel(rest, self._untrained)[0]

    def _unpacked(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors

    def _put(self, tensors: Sequence[Tensor]) -> bool:
        return self._training.put(tensors)

    def _gradients(self, vector: Tensor) -> Sequence[Tensor | None]:
        return self._training.gradients(vector)
