"""Changes to a batched graph that let Inductor write faster code, equal up to rounding."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx import Node

aten = torch.ops.aten


def _fit(function: Any, terms: int) -> list[float]:
    """Interpolate an even function on [-1/2, 1/2] by a polynomial in the square."""
    fitted = np.polynomial.Chebyshev.interpolate(
        lambda q: function(np.sqrt(q)), terms - 1, [0, 0.25]
    )
    return fitted.convert(kind=np.polynomial.Polynomial).coef.tolist()


_SINE = _fit(lambda r: np.sin(np.pi * r) / r, 5)
_COSINE = _fit(lambda r: np.cos(np.pi * r), 6)


def _polynomial(coefficients: list[float], r: Tensor) -> Tensor:
    square = r * r
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = square * total + coefficient
    return total


def sin_pi(r: Tensor) -> Tensor:
    return r * _polynomial(_SINE, r)


def cos_pi(r: Tensor) -> Tensor:
    return _polynomial(_COSINE, r)


def for_the_cpu(graph: fx.Graph) -> None:
    """Replace sin and cos of π (x - round x), in float32, by short polynomials.

    The general functions spend most of their time on reducing an argument, which this one is already.
    """
    for node in list(graph.nodes):
        if node.target in (aten.sin.default, aten.cos.default) and (r := _reduced(node.args[0])):
            node.target, node.args = sin_pi if node.target is aten.sin.default else cos_pi, (r,)


def _reduced(angle: Node) -> Node | None:
    if angle.target is not aten.mul.Tensor or angle.args[1] != math.pi:
        return None
    r: Any = angle.args[0]
    if r.target is not aten.sub.Tensor or r.kwargs or r.meta["spec"].dtype != torch.float32:
        return None
    x, whole = r.args
    return (
        r if getattr(whole, "target", None) is aten.round.default and whole.args[0] is x else None
    )


def hoist_scalars(module: fx.GraphModule, runs: int, realize: Any) -> None:
    """Store each run's scalars before a loop over its coordinates, which would recompute them."""

    def size(node: Node) -> int:
        value = node.meta.get("val")
        return value.numel() if isinstance(value, Tensor) else 0

    def origin(node: Node) -> Node:
        while getattr(node.target, "is_view", False) or node.target is aten.clone.default:
            node = node.all_input_nodes[0]
        return node

    graph = module.graph
    used = [arg for node in graph.nodes if size(node) > runs for arg in node.all_input_nodes]
    for node in dict.fromkeys(map(origin, used)):
        if size(node) <= runs and node.all_input_nodes and _computed(node):
            with graph.inserting_after(node):
                stored = graph.call_function(realize, (node, node.meta["val"].stride()))
            stored.meta.update(node.meta)
            node.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)  # type: ignore[misc]
    module.recompile()


def _computed(node: Node) -> bool:
    """Tell a value that depends on an argument from a constant, which the compiler folds."""
    return node.op == "placeholder" or any(map(_computed, node.all_input_nodes))
