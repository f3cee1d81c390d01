"""A functional graph of one run's tensor operations, in which equal work is one node."""

import math
import operator
from collections.abc import Container, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx import Node

aten = torch.ops.aten
_SMALL = 4


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Spec":
        return cls(tuple(tensor.shape), tensor.dtype)


class Graph:
    """Nodes carry `spec` (None for an op with several results), `stage`, and inputs a `source`.

    The stage is odd in the task's code and even in the optimizer's, and never falls along an edge.
    """

    def __init__(self) -> None:
        self.fx = fx.Graph()
        self.stage = 0
        self._nodes: dict[Hashable, Node] = {}
        self._blends: dict[tuple[Node, Node, Node], Node | None] = {}

    def input(self, source: Hashable, spec: Spec) -> Node:
        if source not in self._nodes:
            self._nodes[source] = self.fx.placeholder("given")
            self._nodes[source].meta.update(spec=spec, stage=0, source=source)
        return self._nodes[source]

    def call(self, target: Any, args: Any, kwargs: Any, spec: Spec | None) -> Node:
        key = (self.stage, target, repr((args, kwargs)))
        if key not in self._nodes:
            node = self._nodes[key] = self.fx.call_function(target, tuple(args), dict(kwargs))
            stage = max([self.stage, *(arg.meta["stage"] for arg in node.all_input_nodes)])
            node.meta.update(spec=spec, stage=stage)
        return self._nodes[key]

    def varying(self, places: Container[str]) -> set[Node]:
        """Return the nodes that depend on the run's seed, given the slots that do."""
        found: set[Node] = set()
        for node in self.fx.nodes:
            kind, what, *_ = node.meta.get("source", ("", ""))
            seeded = kind == "given" or (kind == "slot" and what.place.rstrip("#") in places)
            if seeded or not found.isdisjoint(node.all_input_nodes):
                found.add(node)
        return found

    def item(self, results: Node, index: int, spec: Spec) -> Node:
        return self.call(operator.getitem, (results, index), {}, spec)

    def full(self, value: Any, spec: Spec) -> Node:
        kwargs = {"dtype": spec.dtype, "device": torch.device("cpu")}
        return self.call(aten.full.default, (list(spec.shape), value), kwargs, spec)

    def reshape(self, node: Node, shape: tuple[int, ...]) -> Node:
        spec = node.meta["spec"]
        if spec.shape == shape:
            return node
        return self.call(aten.reshape.default, (node, list(shape)), {}, Spec(shape, spec.dtype))

    def convert(self, node: Node, spec: Spec) -> Node:
        """Cast and broadcast, as `copy_` does."""
        shape, dtype = node.meta["spec"]
        if dtype != spec.dtype:
            cast = Spec(shape, spec.dtype)
            node = self.call(aten._to_copy.default, (node,), {"dtype": spec.dtype}, cast)
        if math.prod(shape) == math.prod(spec.shape):
            return self.reshape(node, spec.shape)
        return self.call(aten.expand.default, (node, list(spec.shape)), {}, spec)

    def select(self, condition: Node, yes: Node, no: Node) -> Node:
        """Return `yes` where a 0-d condition holds and `no` where it does not."""
        blended = self._blend(condition, yes, no)
        return blended or self.call(aten.where.self, (condition, yes, no), {}, yes.meta["spec"])

    def _blend(self, condition: Node, yes: Node, no: Node) -> Node | None:
        """Where two branches differ only in their scalars, select those and do the work once."""
        spec = yes.meta["spec"]
        if yes is no or spec is None or spec != no.meta["spec"]:
            return yes if yes is no else None
        if math.prod(spec.shape) <= _SMALL:
            return self.call(aten.where.self, (condition, yes, no), {}, spec)
        key = (condition, yes, no)
        if key not in self._blends:
            self._blends[key] = self._blend_arguments(*key)
        return self._blends[key]

    def _blend_arguments(self, condition: Node, yes: Node, no: Node) -> Node | None:
        if yes.op == "placeholder" or (yes.target, yes.kwargs) != (no.target, no.kwargs):
            return None
        if len(yes.args) != len(no.args):
            return None
        args = []
        for left, right in zip(yes.args, no.args, strict=True):
            if isinstance(left, Node) and isinstance(right, Node):
                if (left := self._blend(condition, left, right)) is None:
                    return None
            elif left != right:
                return None
            args.append(left)
        return self.call(yes.target, args, yes.kwargs, yes.meta["spec"])
