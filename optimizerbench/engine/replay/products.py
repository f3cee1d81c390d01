"""Gathers the numbers in a product, so that a loop multiplies by them once.

Autograd leaves chains such as -(100 * (2 * y)) * (2 * z). Only a task's code is rewritten: an
optimizer may order a product so that it neither overflows nor rounds.
"""

import functools
import math
import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

from optimizerbench.engine.replay.rewrites import cos_pi, sin_cos_pi, sin_pi

aten = torch.ops.aten


def gather_factors(graph: fx.Graph) -> None:
    """Rewrite a stage's graph, before it is batched."""
    for node in reversed(list(graph.nodes)):
        if not node.users and node.op == "call_function":
            graph.erase_node(node)
        elif _parts(node) and _shape(node):
            factors = [each for part in _parts(node) for each in _factors(part, _shape(node))]
            vectors = [each for each in factors if _shape(each)]
            scalars = [each for each in factors if not _shape(each)]
            if vectors and all(_shape(each) == _shape(node) for each in vectors):
                _replace(node, _with_double_angles(vectors, node), scalars)


def _shape(factor: Any) -> tuple[int, ...]:
    return factor.meta["spec"].shape if isinstance(factor, Node) else ()


def _parts(node: Any) -> list[Any]:
    """Return what a task's node is the product of, or nothing."""
    if not (isinstance(node, Node) and node.meta.get("of_task")):
        return []
    specs = [each.meta.get("spec") for each in (node, *node.all_input_nodes)]
    if not all(spec and spec.dtype == torch.float32 for spec in specs):
        return []
    match node.target, node.args:
        case aten.mul.Tensor | aten.mul.Scalar, (x, y):
            return [x, y]
        case aten.div.Tensor | aten.div.Scalar, (x, int() | float() as number) if number:
            return [x, 1 / number]
        case aten.neg.default, (x,):
            return [x, -1.0]
        case aten.pow.Tensor_Scalar, (x, 1):
            return [x]
        case aten.expand.default, (x, _) if not _shape(x):
            return [x]
        case aten.full.default, (_, number):
            return [number]
    return []


def _factors(part: Any, shape: tuple[int, ...]) -> list[Any]:
    """A vector that is used elsewhere too stays whole, so that no work is done twice."""
    found = [each for inner in _parts(part) for each in _factors(inner, shape)]
    whole = not found or _shape(part) != shape or (len(part.users) > 1 and any(map(_shape, found)))
    return [part] if whole else found


def _with_double_angles(vectors: list[Node], before: Node) -> list[Node]:
    for sine in [each for each in vectors if each.target is sin_pi]:
        if cosines := [c for c in vectors if (c.target, c.args) == (cos_pi, sine.args)]:
            with before.graph.inserting_before(before):
                both = before.graph.call_function(sin_cos_pi, sine.args)
            both.meta["spec"] = sine.meta["spec"]
            vectors[vectors.index(sine)] = both
            vectors.remove(cosines[0])
    return vectors


def _replace(node: Node, vectors: list[Node], scalars: list[Any]) -> None:
    number = math.prod(each for each in scalars if not isinstance(each, Node))
    nodes = [each for each in scalars if isinstance(each, Node)]
    node.target, node.kwargs = product, {}
    node.args = vectors, nodes + [number] * (number != 1)


def product(vectors: list[Tensor], scalars: list[Any]) -> Tensor:
    whole = functools.reduce(operator.mul, vectors)
    if not scalars and len(vectors) == 1:
        return whole.clone()
    return whole * functools.reduce(operator.mul, scalars) if scalars else whole
