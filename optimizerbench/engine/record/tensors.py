"""Follows tensors through ATen: in-place operations and views become a functional graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from optimizerbench.engine.record.graph import Graph, Spec
from optimizerbench.engine.record.refusal import Untraceable

aten = torch.ops.aten
_COPIES = {"clone", "detach", "alias", "lift_fresh", "lift_fresh_copy"}
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
_SCATTERS = {
    name: getattr(aten, f"{name}_scatter").default for name in ("slice", "select", "diagonal")
}
NARROW = (torch.float16, torch.bfloat16)
_SUMMED_PRODUCTS = {"addmm", "addmv", "baddbmm"}
_KEEP_THE_NUMBER = {"mul", "div", "floor_divide"}
_ROUND_THE_NUMBER = {
    "add", "sub", "rsub", "pow", "remainder", "fmod", "lt", "le", "gt", "ge", "eq", "ne",
}  # fmt: skip
_FILLS = {"empty": 0, "empty_strided": 0, "zero": 0, "zeros": 0, "ones": 1}
_UNKNOWABLE = {
    torch.Tag.dynamic_output_shape: "gives a shape that depends on the data",
    torch.Tag.data_dependent_output: "reads a tensor's value",
    torch.Tag.nondeterministic_seeded: "draws random numbers in a way that is not recorded",
}


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def layout(tensor: Tensor) -> tuple[Any, ...]:
    """Return what two tensors on one storage share if one is a reshape of the other."""
    order = tensor.numel() if tensor.is_contiguous() else (tensor.shape, tensor.stride())
    return tensor.storage_offset(), tensor.dtype, order


class _View(NamedTuple):
    tensor: Tensor
    parent: Tensor
    op: Any
    args: tuple[Any, ...]
    part: int | None


class Tracker(TorchDispatchMode):
    """Keeps the node that each storage holds now. A view is read by applying its op again."""

    def __init__(self, graph: Graph, constants: dict[int, Tensor]) -> None:
        super().__init__()
        self.graph, self.constants = graph, constants
        self._held: dict[int, tuple[Any, Node, Any]] = {}
        self._views: dict[int, _View] = {}

    def bind(self, tensor: Tensor, node: Node) -> None:
        # The weak reference keeps the storage's address from being used again, but not its data.
        self._held[storage(tensor)] = layout(tensor), node, StorageWeakRef(tensor.untyped_storage())

    def release(self) -> None:
        """Let go of all tensors. The scalars in a recorded state keep this object alive."""
        self._held.clear()
        self._views.clear()

    def read(self, tensor: Tensor) -> Node:
        if tensor.layout != torch.strided or tensor.is_complex():
            raise Untraceable("a sparse or complex tensor is used")
        held = self._held.get(storage(tensor))
        if held and held[0] == layout(tensor):
            return self.graph.reshape(held[1], tuple(tensor.shape))
        view = self._view_of(tensor)
        if view is not None:
            return self._view_again(view)
        if held:
            raise Untraceable("tensors share memory in a way that is not recorded")
        self.constants[id(tensor)] = tensor
        return self.graph.input(("constant", id(tensor)), Spec.of(tensor))

    def _view_of(self, tensor: Tensor) -> _View | None:
        view = self._views.get(id(tensor))
        return view if view and storage(view.parent) == storage(tensor) else None

    def _view_again(self, view: _View) -> Node:
        parent, spec = self.read(view.parent), Spec.of(view.tensor)
        if _name(view.op) in _COPIES | _RESHAPES and spec.dtype == view.parent.dtype:
            return self.graph.reshape(parent, spec.shape)
        if view.part is None:
            return self.graph.call(view.op, (parent, *view.args), {}, spec)
        parts = self.graph.call(view.op, (parent, *view.args), {}, None)
        return self.graph.item(parts, view.part, spec)

    def _write(self, tensor: Tensor, node: Node) -> None:
        view = self._view_of(tensor)
        if self._held[storage(tensor)][0] == layout(tensor):
            return self.bind(tensor, node)
        if view is None:
            raise Untraceable("tensors share memory in a way that is not recorded")
        name, spec = _name(view.op), Spec.of(view.parent)
        if view.op is aten.view.dtype:
            whole = self.graph.call(view.op, (node, spec.dtype), {}, spec)
        elif name in _COPIES | _RESHAPES:
            whole = self.graph.reshape(node, spec.shape)
        elif name in ("t", "transpose"):
            whole = self.graph.call(view.op, (node, *view.args), {}, spec)
        elif name in _SCATTERS:
            args = (self.read(view.parent), node, *view.args)
            whole = self.graph.call(_SCATTERS[name], args, {}, spec)
        else:
            raise Untraceable(f"a tensor is changed through {view.op}")
        return self._write(view.parent, whole)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = _name(op)
        if op.namespace == "profiler" or name in ("promote_types", "is_same_size"):
            return op(*args, **kwargs)
        _refuse_unknowable(op, args)
        if name == "lift_fresh":
            return self._literal(args[0])
        if name == "dot":  # Batched, it would be a matrix product, which nothing fuses with.
            return self._dispatch(aten.sum.default, (self._compute(aten.mul.Tensor, args, {}),), {})
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        return self._compute(op, args, kwargs)

    def _literal(self, tensor: Tensor) -> Tensor:
        spec = Spec.of(tensor)
        if tensor.numel() == 1:
            self.bind(tensor, self.graph.full(tensor.item(), spec))
        else:  # Written again, it has to be the same node.
            equal = (c for c in self.constants.values() if Spec.of(c) == spec and c.equal(tensor))
            self.bind(tensor, self.read(next(equal, tensor.clone())))
        return tensor

    def _compute(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        several = not isinstance(result, Tensor)
        results = list(result or ()) if isinstance(result, list | tuple | None) else [result]
        if not results or not all(isinstance(each, Tensor) for each in results):
            raise Untraceable(f"{op} gives something other than tensors")
        if op.is_view or _name(op) == "_unsafe_view":
            rest = _bounded(*args) if op is aten.slice.Tensor else args[1:]
            for part, each in enumerate(results):
                view = _View(each, args[0], op, rest, part if several else None)
                self._views[id(each)] = view
        elif several:
            parts = self._call(op, args, kwargs, None)
            for part, each in enumerate(results):
                self.bind(each, self.graph.item(parts, part, Spec.of(each)))
        else:
            self.bind(result, self._node(op, args, kwargs, Spec.of(result)))
        return result

    def _node(self, op: Any, args: Any, kwargs: dict[str, Any], spec: Spec) -> Node:
        name = _name(op).removeprefix("new_").removesuffix("_like")
        if name in _COPIES or name == "_to_copy":
            return self.graph.convert(self.read(args[0]), spec)
        if name in ("copy", "fill") and isinstance(args[1], Tensor):
            return self.graph.convert(self.read(args[1]), spec)
        if name == "index_put" and _has_mask(args[1]):
            return self._masked_fill(args, spec)
        if name in _FILLS or name in ("full", "fill", "scalar_tensor"):
            return self.graph.full(_FILLS[name] if name in _FILLS else args[-1], spec)
        if name in _SUMMED_PRODUCTS and spec.dtype in NARROW:  # Batched, each part would round.
            return self._in_32_bits(op, args, kwargs, spec)
        if not spec.shape and op._overloadname == "Tensor" and torch.Tag.pointwise in op.tags:
            args = self._numbers_as_nodes(args)
        elif narrow := _narrow_dtype(op, args):
            return self._with_a_number(op, args, kwargs, spec, narrow)
        return self._call(op, args, kwargs, spec)

    def _with_a_number(self, op: Any, args: Any, kwargs: Any, spec: Spec, narrow: Any) -> Node:
        """Record a number meeting a 16-bit tensor as ATen computes it, which Inductor does not.

        A factor or divisor keeps 32 bits, and any other number is rounded to 16 first.
        """
        if _name(op) in _KEEP_THE_NUMBER and args[0].dtype == narrow:
            return self._in_32_bits(op, args, kwargs, spec)

        def rounded(value: Any) -> Any:
            if isinstance(value, Tensor) and not value.dim():
                return self.graph.convert(self.read(value), Spec((), narrow))
            is_float = isinstance(value, int | float) and not isinstance(value, bool)
            return torch.tensor(value, dtype=narrow).item() if is_float else value

        return self._call(op, map_aggregate(args, rounded), map_aggregate(kwargs, rounded), spec)

    def _in_32_bits(self, op: Any, args: Any, kwargs: Any, spec: Spec) -> Node:
        def widened(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            return self.graph.convert(self.read(value), Spec(tuple(value.shape), torch.float32))

        wide = spec._replace(dtype=torch.float32)
        return self.graph.convert(self._call(op, map_aggregate(args, widened), kwargs, wide), spec)

    def _masked_fill(self, args: Any, spec: Spec) -> Node:
        """`x[mask] = number`. Any other assignment by a mask cannot be batched."""
        tensor, masks, value, *accumulate = args
        if (
            [getattr(m, "shape", ()) for m in masks] != [tensor.shape]
            or value.dim()
            or any(accumulate)
        ):
            raise Untraceable("it assigns through a mask")
        return self._call(aten.where.self, (masks[0], value, tensor), {}, spec)

    def _numbers_as_nodes(self, args: Any) -> list[Any]:
        """Batching would wrap a number that meets a 0-d tensor in a tensor on the CPU."""
        spec = Spec((), torch.result_type(*args)) if len(args) == 2 else None
        return [
            self.graph.full(a, spec) if spec and isinstance(a, int | float) else a for a in args
        ]

    def _call(self, op: Any, args: Any, kwargs: Any, spec: Spec | None) -> Node:
        def read(value: Any) -> Any:
            return self.read(value) if isinstance(value, Tensor) else value

        return self.graph.call(op, map_aggregate(args, read), map_aggregate(kwargs, read), spec)

    def _mutate(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        target = kwargs.get("out", args[0] if args else None)
        rest = {key: value for key, value in kwargs.items() if key != "out"}
        pure = _pure_twin(op)
        if pure is None or not isinstance(target, Tensor):
            raise Untraceable(f"{op} changes its arguments in a way that is not recorded")
        reshapes = torch.Tag.inplace_view in op.tags
        if reshapes and _name(pure) not in _COPIES | _RESHAPES:
            raise Untraceable(f"{op} changes a tensor's layout")
        node = None if reshapes else self.read(self._compute(pure, args, rest))
        fresh = target.numel() == 0
        if not fresh and storage(target) not in self._held:
            raise Untraceable("a tensor outside the optimizer's state is changed")
        result = op(*args, **kwargs)
        if node is not None:
            (self.bind if fresh else self._write)(target, self.graph.convert(node, Spec.of(target)))
        return result


def _narrow_dtype(op: Any, args: Any) -> torch.dtype | None:
    """Return the 16-bit dtype of an arithmetic op, if a number may take part in it."""
    if _name(op) not in _KEEP_THE_NUMBER | _ROUND_THE_NUMBER:
        return None
    whole = [isinstance(arg, Tensor) and arg.dim() > 0 for arg in args[:2]]
    if not any(whole) or (all(whole) and _name(op) in _KEEP_THE_NUMBER):
        return None
    dtype = torch.result_type(*args[:2])
    return dtype if dtype in NARROW else None


def untracked(make: Callable[[], Any]) -> Any:
    """Call a function with recording switched off."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        return make()


def _name(op: Any) -> str:
    return op.overloadpacket.__name__


def _bounded(
    tensor: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    """An open slice ends at the largest integer, which overflows when it is batched."""
    return dim, *slice(start, end, step).indices(tensor.shape[dim])


def _pure_twin(op: Any) -> Any:
    """Return the overload that takes the same arguments and returns a new tensor."""

    def signature(overload: Any) -> list[str]:
        return [str(arg.type) for arg in overload._schema.arguments if not arg.is_out]

    name = _name(op)
    pure_name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(aten, pure_name, None)
    twins = (getattr(packet, overload) for overload in packet.overloads()) if packet else ()
    return next(
        (t for t in twins if not t._schema.is_mutable and signature(t) == signature(op)), None
    )


def _has_mask(indices: Any) -> bool:
    return any(index is not None and index.dtype == torch.bool for index in indices)


def _refuse_unknowable(op: Any, args: Any) -> None:
    if _name(op) == "index" and not _has_mask(args[1]):
        return
    for tag in _UNKNOWABLE.keys() & op.tags:
        raise Untraceable(f"{op} {_UNKNOWABLE[tag]}")
    if op.namespace != "aten" or _name(op).startswith("as_strided"):
        raise Untraceable(f"{op} is not recorded")
    if "linalg_" in _name(op) and _name(op) != "linalg_vector_norm":
        raise Untraceable(f"{op} can fail on one run's data, and would take its batch along")
