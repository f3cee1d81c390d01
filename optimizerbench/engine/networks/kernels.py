"""A training task's gradient, loss and validation loss, each as a graph and as a kernel."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from optimizerbench.engine.construction import DECAYED
from optimizerbench.engine.loop import raise_if_machines_fault
from optimizerbench.engine.replay import inductor, layers, tape
from optimizerbench.errors import HarnessError
from optimizerbench.records import TaskRecord
from optimizerbench.task import Network, generators, keeps_state
from optimizerbench.usercode import source

Part = Literal["gradient", "loss", "validation loss"]


@dataclasses.dataclass(frozen=True)
class Line:
    """The trained weights in one vector. Those that weight decay acts on come first."""

    shapes: tuple[tuple[int, ...], ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, task: TaskRecord) -> "Line":
        assert task.anatomy
        spared = [role not in DECAYED for role in task.anatomy.roles]
        return cls(task.shapes, tuple(sorted(range(len(spared)), key=spared.__getitem__)))

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensors[index].flatten() for index in self.order])

    def views(self, vector: Tensor) -> list[Tensor]:
        pieces = vector.split([math.prod(self.shapes[index]) for index in self.order])
        by_index = dict(zip(self.order, pieces, strict=True))
        return [by_index[index].view(shape) for index, shape in enumerate(self.shapes)]


class Traced(NamedTuple):
    """From the line of weights, the untrained tensors and a batch, to the loss and its gradient.

    It updates the buffers. Its last arguments are the other tensors that the loss has read.
    """

    graph: fx.GraphModule
    arguments: list[Tensor]
    constants: list[Tensor]
    unused: set[int]
    """The weights that get no gradient."""


@functools.lru_cache(maxsize=12)
def trace(task: TaskRecord, part: Part, dtype: str, device: str) -> Traced | str:
    """Return a part's graph, or the reason why it has none."""
    if keeps_state(task, dtype):
        return "the task keeps state from one call to the next"
    traced = _trace(task, part, dtype, device, faster=device == "cpu")
    return _trace(task, part, dtype, device, faster=False) if isinstance(traced, str) else traced


def _trace(task: TaskRecord, part: Part, dtype: str, device: str, faster: bool) -> Traced | str:
    network, line = Network(task, 0, dtype, device), Line.of(task)
    validating = part == "validation loss"
    parts, form = tree_flatten(network.validation_batch() if validating else network.batch(0))
    if not all(isinstance(each, Tensor) for each in parts):
        return "the task's batches hold more than tensors"
    unused: set[int] = set()

    def function(vector: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        weights = [each.detach().requires_grad_() for each in line.views(vector)]
        batch = tree_unflatten(rest[-len(parts) :], form)
        with layers.Faster() if faster else contextlib.nullcontext():
            loss = network.call("loss", weights, batch, rest[: -len(parts)])
        if part != "gradient":
            return (loss.detach(),)
        found = torch.autograd.grad(loss, weights, allow_unused=True)
        unused.update(index for index, each in enumerate(found) if each is None)
        whole = [
            torch.zeros_like(w) if g is None else g for w, g in zip(weights, found, strict=True)
        ]
        return loss.detach(), line.joined(whole)

    held = [line.joined(network.parameters()), *network.untrained().values(), *parts]
    arguments = [each.detach().clone(memory_format=torch.contiguous_format) for each in held]
    if validating:
        network.module.eval()
    try:
        with (
            generators.seeded(0, device),
            warnings.catch_warnings(action="ignore"),
            torch.set_grad_enabled(part == "gradient"),
        ):
            graph = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*arguments)
    except Exception as error:
        raise_if_machines_fault(error)
        cause = f"{type(error).__name__}{source.raised_at(error)}"
        return f"the task's loss cannot be traced, as when it branches on the data: {cause}"
    return Traced(graph, arguments, _lift_constants(graph), unused)


def _lift_constants(module: fx.GraphModule) -> list[Tensor]:
    """Make arguments of a graph's tensors, so that its text is all that its kernel depends on."""
    graph = module.graph
    constants: list[Tensor] = []
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(value := getattr(module, str(node.target)), Tensor):
            with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
                node.replace_all_uses_with(graph.placeholder(f"constant_{len(constants)}"))
            graph.erase_node(node)
            constants.append(value.detach())
    graph.set_codegen(fx.CodeGen())
    module.recompile()
    return constants


class Kernel:
    """A compiled part with its buffers, which all runs of a process use in turn."""

    def __init__(self, traced: Traced, line: Line, device: str) -> None:
        self.vector, *self._rest = (each.clone() for each in traced.arguments)
        self.line, self.weights, self.unused = line, line.views(self.vector), traced.unused
        self.draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            for node in traced.graph.graph.nodes
        )
        self._forms = _forms(self._rest)
        arguments = [self.vector, *self._rest, *traced.constants]
        with generators.seeded(0, device), torch.no_grad():
            compiled = inductor.compiled_network(traced.graph, arguments, device)
            self._run = tape.bound(compiled, arguments)

    def takes(self, rest: Sequence[Any]) -> bool:
        return _forms(rest) == self._forms

    def __call__(self, rest: list[Tensor], updated: list[Tensor]) -> Sequence[Tensor]:
        """Evaluate `vector`. `updated` are the first of `rest`. The next call spoils the result."""
        torch._foreach_copy_(self._rest, rest)
        outputs = self._run()
        if updated:
            torch._foreach_copy_(updated, self._rest[: len(updated)])
        return outputs


def _forms(tensors: Sequence[Any]) -> list[Any]:
    return [isinstance(each, Tensor) and (each.shape, each.dtype) for each in tensors]


@functools.lru_cache(maxsize=12)
def kernel(task: TaskRecord, part: Part, dtype: str, device: str) -> Kernel | str:
    """Return a part's kernel, or the reason why it has none."""
    traced = trace(task, part, dtype, device)
    if isinstance(traced, str):
        return traced
    try:
        return Kernel(traced, Line.of(task), device)
    except inductor.Uncompilable as error:
        return f"Inductor cannot compile the task's {part}: {error}"
    except RuntimeError as error:
        raise_if_machines_fault(error)
        if isinstance(error, HarnessError):
            raise
        return f"the task's compiled {part} raises {type(error).__name__}: {error}"
