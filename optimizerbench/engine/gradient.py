"""The compiled engine on a network: one compiled gradient serves every optimizer's own step."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from optimizerbench.engine.loop import raise_if_machines_fault
from optimizerbench.engine.replay import inductor
from optimizerbench.records import Run, TaskRecord
from optimizerbench.task import Network, generators, keeps_state
from optimizerbench.usercode import source


class Gradient(NamedTuple):
    """From a module's tensors and a batch to the loss and gradients. It updates the buffers."""

    graph: fx.GraphModule
    arguments: list[Tensor]


def why_not_compiled(run: Run, device: str = "cpu") -> str:
    convention = run.entry.convention
    if convention.gradient != "first":
        needs = "no gradient" if convention.gradient == "none" else "second derivatives"
        return f"on a network only the gradient is compiled, and it needs {needs}"
    if convention.takes.startswith("module"):
        return "it is given the module, and a compiled gradient would not see what it does to it"
    traced = trace(run.task, run.dtype, device)
    return traced if isinstance(traced, str) else ""


@functools.lru_cache(maxsize=4)
def trace(task: TaskRecord, dtype: str, device: str) -> Gradient | str:
    """Return a task's gradient as a graph, or the reason why it has none."""
    if keeps_state(task, dtype):
        return "the task keeps state from one call to the next"
    network = Network(task, 0, dtype, device)
    parts, form = tree_flatten(network.batch(0))
    if not all(isinstance(part, Tensor) for part in parts):
        return "the task's batches hold more than tensors"
    count = len(network.parameters())

    def gradient(*arguments: Tensor) -> tuple[Tensor | None, ...]:
        weights = [each.detach().requires_grad_() for each in arguments[:count]]
        batch = tree_unflatten(arguments[-len(parts) :], form)
        loss = network.call("loss", weights, batch, arguments[count : -len(parts)])
        return loss.detach(), *torch.autograd.grad(loss, weights, allow_unused=True)

    arguments = _arguments(network, parts)
    try:
        with generators.seeded(0, device), warnings.catch_warnings(action="ignore"):
            graph = make_fx(gradient, tracing_mode="fake", _allow_non_fake_inputs=True)(*arguments)
    except Exception as error:
        raise_if_machines_fault(error)
        cause = f"{type(error).__name__}{source.raised_at(error)}"
        return f"the task's loss cannot be traced, as when it branches on the data: {cause}"
    return Gradient(graph, arguments)


@functools.lru_cache(maxsize=4)
def kernel(task: TaskRecord, dtype: str, device: str) -> Callable[..., Any] | str:
    traced = trace(task, dtype, device)
    if isinstance(traced, str):
        return traced
    try:
        with generators.seeded(0, device):
            return inductor.compiled_gradient(*traced)
    except inductor.Uncompilable as error:
        return f"Inductor cannot compile the task's gradient: {error}"


class CompiledNetwork(Network):
    """To autograd and the optimizer, its loss is like any other."""

    def __init__(self, run: Run, device: str) -> None:
        super().__init__(run.task, run.seed, run.dtype, device)
        self._kernel: Any = kernel(run.task, run.dtype, device)
        self._forms = _forms(_arguments(self, tree_flatten(self.batch(0))[0]))

    def training_loss(self, tensors: Sequence[Tensor], batch: Any) -> Tensor:
        arguments = _arguments(self, tree_flatten(batch)[0])
        usual = tensors is self.parameters() and _forms(arguments) == self._forms
        if not (usual and torch.is_grad_enabled()):
            return super().training_loss(tensors, batch)
        with torch.no_grad():
            outputs = list(self._kernel(*arguments))
        return _Known.apply(outputs, *tensors)


class _Known(torch.autograd.Function):
    """A loss whose gradients are known already."""

    @staticmethod
    def forward(ctx: Any, outputs: list[Any], *parameters: Tensor) -> Tensor:
        loss, *ctx.gradients = outputs
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(None if each is None else each * scale for each in ctx.gradients)


def _arguments(network: Network, parts: Sequence[Tensor]) -> list[Tensor]:
    tensors = [*network.parameters(), *network.untrained().values(), *parts]
    return [tensor.detach().contiguous() for tensor in tensors]


def _forms(arguments: Sequence[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape, each.dtype) for each in arguments]
