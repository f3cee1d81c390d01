"""A task's gradient, loss and validation loss, each as a graph and as a kernel."""

import contextlib
import dataclasses
import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from optimizerbench.engine.construction import DECAYED
from optimizerbench.engine.loop import raise_if_machines_fault
from optimizerbench.engine.replay import inductor, layers, tape
from optimizerbench.errors import HarnessError
from optimizerbench.records import TaskRecord
from optimizerbench.task import Network, generators, instance, keeps_state
from optimizerbench.usercode import source

Part = Literal["gradient", "loss", "validation loss"]


@dataclasses.dataclass(frozen=True)
class Line:
    """The trained weights in one vector. Those that weight decay acts on come first."""

    shapes: tuple[tuple[int, ...], ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, task: TaskRecord) -> "Line":
        roles = task.anatomy.roles if task.anatomy else ["hidden"] * len(task.shapes)
        spared = [role not in DECAYED for role in roles]
        return cls(task.shapes, tuple(sorted(range(len(spared)), key=spared.__getitem__)))

    @functools.cached_property
    def sizes(self) -> list[int]:
        return [math.prod(self.shapes[index]) for index in self.order]

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensors[index].flatten() for index in self.order])

    def views(self, vector: Tensor) -> list[Tensor]:
        if self.shapes == (vector.shape,):
            return [vector]
        by_index = dict(zip(self.order, vector.split_with_sizes(self.sizes), strict=True))
        return [by_index[index].view(shape) for index, shape in enumerate(self.shapes)]


class Traced(NamedTuple):
    """From the line of weights and what else a task is given, to the loss and its gradient.

    It updates a network's buffers. Its last arguments are the other tensors that the loss reads.
    """

    graph: fx.GraphModule
    arguments: list[Tensor]
    constants: list[Tensor]
    unused: set[int]
    """The weights that get no gradient."""


class _Loss(NamedTuple):
    """A loss of the weights and of other tensors, with a sample of both."""

    function: Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]
    weights: Sequence[Tensor]
    rest: Sequence[Any]


@functools.lru_cache(maxsize=12)
def trace(task: TaskRecord, part: Part, dtype: str, device: str, rows: int = 0) -> Traced | str:
    """Return a part's graph, or the reason why it has none. It may take `rows` points at once."""
    if keeps_state(task, dtype):
        return "the task keeps state from one call to the next"
    loss = (_of_network if task.anatomy else _of_function)(task, part, dtype, device)
    if not all(isinstance(each, Tensor) for each in loss.rest):
        return "the task's batches hold more than tensors"
    attempt = functools.partial(_trace, loss, Line.of(task), part == "gradient", rows, device)
    traced = attempt(faster=True) if device == "cpu" else ""
    return attempt(faster=False) if isinstance(traced, str) else traced


def _of_network(task: TaskRecord, part: Part, dtype: str, device: str) -> _Loss:
    network, validating = Network(task, 0, dtype, device), part == "validation loss"
    parts, form = tree_flatten(network.validation_batch() if validating else network.batch(0))
    if validating:
        network.module.eval()

    def function(weights: Sequence[Tensor], rest: Sequence[Tensor]) -> Tensor:
        batch = tree_unflatten(rest[-len(parts) :], form)
        return network.call("loss", weights, batch, rest[: -len(parts)])

    return _Loss(function, network.parameters(), [*network.untrained().values(), *parts])


def _of_function(task: TaskRecord, part: Part, dtype: str, device: str) -> _Loss:
    problem = instance(task, 0, dtype, device)

    def function(weights: Sequence[Tensor], rest: Sequence[Tensor]) -> Tensor:
        offset, key, draw = rest
        return dataclasses.replace(problem, offset=offset, key=key).loss_of(weights, draw)

    return _Loss(function, problem.parameters(), [problem.offset, problem.key, problem.key])


def _trace(
    loss: _Loss, line: Line, learns: bool, rows: int, device: str, faster: bool
) -> Traced | str:
    unused: set[int] = set()

    def function(vector: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        weights = [x.detach().requires_grad_() if learns else x for x in line.views(vector)]
        with layers.Faster() if faster else contextlib.nullcontext():
            value = loss.function(weights, rest).reshape(())
        if not learns:
            return (value,)
        found = torch.autograd.grad(value, weights, allow_unused=True)
        unused.update(index for index, each in enumerate(found) if each is None)
        pairs = zip(weights, found, strict=True)
        return value.detach(), line.joined(
            [torch.zeros_like(x) if g is None else g for x, g in pairs]
        )

    def of_rows(points: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        return torch.vmap(lambda point: function(point, *rest))(points)

    vector = line.joined(loss.weights)
    held = [vector.expand(rows, -1) if rows else vector, *loss.rest]
    arguments = [each.detach().clone(memory_format=torch.contiguous_format) for each in held]
    tracer = make_fx(
        of_rows if rows else function, tracing_mode="fake", _allow_non_fake_inputs=True
    )
    try:
        with (
            generators.seeded(0, device),
            warnings.catch_warnings(action="ignore"),
            torch.set_grad_enabled(learns),
        ):
            graph = tracer(*arguments)
    except Exception as error:
        raise_if_machines_fault(error)
        cause = f"{type(error).__name__}{source.raised_at(error)}"
        return f"the task's loss cannot be traced, as when it branches on the data: {cause}"
    return _flaw(graph.graph) or Traced(graph, arguments, _lift_constants(graph), unused)


def _flaw(graph: fx.Graph) -> str:
    """Name what a graph does that a kernel on buffers of its own would not."""
    vector = graph.find_nodes(op="placeholder")[0]
    for node in graph.nodes:
        value = node.meta.get("val")
        numbers = value.shape if isinstance(value, Tensor) else [value]
        if any(isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) for x in numbers):
            return "the task's loss takes a number or a shape from the data"
        for written in map(_base, _written(node)):
            if written is vector or written.op == "get_attr":
                return "the task's loss changes a weight, or a tensor that is no buffer"
    return ""


def _written(node: fx.Node) -> list[fx.Node]:
    formal = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []
    given = dict(zip((each.name for each in formal), node.args, strict=False)) | dict(node.kwargs)
    changed = [given.get(each.name) for each in formal if each.alias_info and each.is_write]
    return [each for each in tree_leaves(changed) if isinstance(each, fx.Node)]


def _base(node: fx.Node) -> fx.Node:
    while getattr(node.target, "is_view", False) or node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node


def _lift_constants(module: fx.GraphModule) -> list[Tensor]:
    """Make arguments of a graph's tensors, so that its text is all that its kernel depends on."""
    graph = module.graph
    constants: list[Tensor] = []
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(value := getattr(module, str(node.target)), Tensor):
            with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
                node.replace_all_uses_with(graph.placeholder(f"constant_{len(constants)}"))
            graph.erase_node(node)
            constants.append(value.detach().contiguous())
    graph.set_codegen(fx.CodeGen())
    module.recompile()
    return constants


class Kernel:
    """A compiled part with its buffers, which all runs of a process use in turn."""

    def __init__(self, traced: Traced, line: Line, device: str) -> None:
        self.vector, *self._rest = (each.clone() for each in traced.arguments)
        self.line, self.unused = line, traced.unused
        self._weights = line.views(self.vector) if self.vector.dim() == 1 else []
        self.draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            for node in traced.graph.graph.nodes
        )
        self._forms = _forms(self._rest)
        arguments = [self.vector, *self._rest, *traced.constants]
        with generators.seeded(0, device), torch.no_grad():
            compiled = inductor.compiled_loss(traced.graph, arguments, device)
            self._run = tape.bound(compiled, arguments)
            self._run()

    def takes(self, rest: Sequence[Any]) -> bool:
        return _forms(rest) == self._forms

    def put(self, weights: Sequence[Tensor]) -> bool:
        """Fill `vector`, unless an optimizer has changed the weights' form."""
        if usual := _forms(weights) == _forms(self._weights):
            with torch.no_grad():
                torch._foreach_copy_(self._weights, list(weights))
        return usual

    def gradients(self, vector: Tensor) -> Sequence[Tensor | None]:
        views = enumerate(self.line.views(vector))
        return [None if index in self.unused else each for index, each in views]

    @torch.no_grad()
    def __call__(self, rest: list[Tensor], updated: list[Tensor]) -> Sequence[Tensor]:
        """Evaluate `vector`. `updated` are the first of `rest`. The next call spoils the result."""
        torch._foreach_copy_(self._rest, rest)
        outputs = self._run()
        for held, value in zip(updated, self._rest, strict=False):
            copy_into(held, value)
        return outputs


def copy_into(held: Tensor, value: Tensor) -> None:
    if 0 not in held.stride():  # An expanded tensor cannot be written to, so it has not changed.
        held.copy_(value)


def _forms(tensors: Sequence[Any]) -> list[Any]:
    return [isinstance(each, Tensor) and (each.shape, each.dtype) for each in tensors]


@functools.lru_cache(maxsize=12)
def kernel(task: TaskRecord, part: Part, dtype: str, device: str, rows: int = 0) -> Kernel | str:
    """Return a part's kernel, or the reason why it has none."""
    traced = trace(task, part, dtype, device, rows)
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
