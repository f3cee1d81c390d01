"""Changes to a batched graph that let Inductor write faster code, equal up to rounding."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx import Node

from optimizerbench.engine.replay.stages import ancestors

aten = torch.ops.aten
_MAX_INLINED = 100
_SMALL_PRODUCT = 2**21


def _fit(function: Any, terms: int) -> list[float]:
    """Interpolate an even function on [-1/2, 1/2] by a polynomial in the square."""
    fitted = np.polynomial.Chebyshev.interpolate(
        lambda q: function(np.sqrt(q)), terms - 1, [0, 0.25]
    )
    return [float(c) for c in fitted.convert(kind=np.polynomial.Polynomial).coef]


_SINE = _fit(lambda r: np.sin(np.pi * r) / r, 5)
_COSINE = _fit(lambda r: np.cos(np.pi * r), 6)
_BOTH = _fit(lambda r: np.sin(np.pi * r) * np.cos(np.pi * r) / r, 7)


def polynomial(coefficients: list[float], r: Tensor) -> Tensor:
    square = r * r
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = square * total + coefficient
    return total


def sin_pi(r: Tensor) -> Tensor:
    return r * polynomial(_SINE, r)


def cos_pi(r: Tensor) -> Tensor:
    return polynomial(_COSINE, r)


def sin_cos_pi(r: Tensor) -> Tensor:
    return r * polynomial(_BOTH, r)


def for_the_cpu(graph: fx.Graph) -> None:
    """Rewrite a stage's graph, before it is batched."""
    for node in list(graph.nodes):
        # The general functions spend most of their time on reducing the argument.
        if node.target in (aten.sin.default, aten.cos.default) and (r := _reduced(node.args[0])):
            node.target, node.args = sin_pi if node.target is aten.sin.default else cos_pi, (r,)
        if not any(map(_is_sum, node.users)) and (terms := _padded_terms(node)):
            node.target, node.args = sum_by_pieces, (terms, node.meta["spec"].shape[0])


def _is_sum(node: Node) -> bool:
    return node.target is aten.add.Tensor and not node.kwargs


def _padded_terms(node: Any) -> list[tuple[Node, int]] | None:
    """Read a node as a sum of slices' gradients: the values of each, and where they start."""
    if getattr(node, "target", None) is aten.slice_backward.default:
        values, shape, dim, start, end, step = node.args
        return [(values, slice(start, end).indices(shape[0])[0])] if (dim, step) == (0, 1) else None
    parts = (
        [_padded_terms(arg) for arg in node.args]
        if isinstance(node, Node) and _is_sum(node)
        else [None]
    )
    return None if None in parts else [term for part in parts for term in part or ()]


def sum_by_pieces(terms: list[tuple[Tensor, int]], length: int) -> Tensor:
    """Add shifted slices range by range, which spares the loop a mask on every coordinate."""
    cuts = sorted({0, length} | {at + extent for x, at in terms for extent in (0, len(x))})
    pieces = []
    for low, high in itertools.pairwise(cuts):
        parts = [x[low - at : high - at] for x, at in terms if at <= low and high <= at + len(x)]
        zeros = terms[0][0].new_zeros(high - low, *terms[0][0].shape[1:])
        pieces.append(functools.reduce(operator.add, parts or [zeros]))
    return torch.cat(pieces)


def _reduced(angle: Node) -> Node | None:
    """Return r if an angle is π r in float32, with r = x - round x."""
    if angle.target is not aten.mul.Tensor or angle.args[1] != math.pi:
        return None
    r: Any = angle.args[0]
    if r.target is not aten.sub.Tensor or r.kwargs or r.meta["spec"].dtype != torch.float32:
        return None
    x, whole = r.args
    return (
        r if getattr(whole, "target", None) is aten.round.default and whole.args[0] is x else None
    )


def _expm1(x: Tensor) -> Tensor:
    """Inductor's vector form is exp(x) - 1, which has no digits left near 0."""
    return torch.tanh(x / 2) * (x.exp() + 1)


def _log1p(x: Tensor) -> Tensor:
    """The library's own costs three logarithms."""
    total = 1 + x
    log = total.log()
    return torch.where(log.abs() < math.inf, log + (x - (total - 1)) / total, log)


def _root(x: Tensor, exponent: float) -> Any:
    """A general power costs three times a logarithm and an exponential."""
    is_root = 0 < abs(exponent) < 1 and abs(exponent) != 0.5 and x.dtype == torch.float32
    return (x.log() * exponent).exp() if is_root else NotImplemented


def _widened(product: Any, a: Tensor, b: Tensor) -> Any:
    """A small product in 16 bits spends most of its time on setting up. It too adds in 32."""
    small = a.is_cpu and a.dtype == torch.bfloat16 and a.numel() * b.shape[-1] <= _SMALL_PRODUCT
    return product(a.float(), b.float()).to(a.dtype) if small else NotImplemented


def _variance(
    x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Tensor:
    """Two plain sums are faster than Welford's one, and as accurate."""
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim=keepdim)
    return squares / max(
        0, x.numel() // squares.numel() - (1 if correction is None else correction)
    )


DECOMPOSITIONS: dict[Any, Any] = {
    aten.bmm.default: functools.partial(_widened, torch.bmm),
    aten.expm1.default: _expm1,
    aten.isnan.default: lambda x: x != x,
    aten.log1p.default: _log1p,
    aten.mm.default: functools.partial(_widened, torch.mm),
    aten.pow.Tensor_Scalar: _root,
    aten.var.correction: _variance,
}


def storing() -> Any:
    """Return the op that makes Inductor store a value, and not work it out again in each use."""
    import torch._inductor.test_operators

    return torch.ops._inductor_test.realize.default


def store_shared_work(graph: fx.Graph, runs: int) -> None:
    """Make Inductor compute two kinds of value once, where it would inline them into every use.

    One is a run's scalar, which a loop over coordinates would repeat. The other is a long
    expression with several uses, whose inlining takes time exponential in its depth.
    """
    work: dict[Node, int] = {}
    in_loops = {
        _behind_views(arg)
        for node in graph.nodes
        if _size(node) > runs
        for arg in node.all_input_nodes
    }
    for node in list(graph.nodes):
        is_view = _behind_views(node) is not node
        work[node] = _inlined_operations(node, work, is_view)
        scalar = node in in_loops and _size(node) <= runs and work[node] > 1
        long = len(node.users) > 1 and work[node] > _MAX_INLINED
        if (scalar or long) and not is_view and _size(node):
            with graph.inserting_after(node):
                stored = graph.call_function(storing(), (node,))
            stored.meta.update(node.meta)
            node.replace_all_uses_with(stored, functools.partial(operator.is_not, stored))
            work[stored] = 1


def _inlined_operations(node: Node, work: dict[Node, int], is_view: bool) -> int:
    """Count the loads and operations that one use of a node repeats. Constants cost nothing."""
    if node.op == "placeholder" or _is_reduction(node):
        return 1
    inputs = sum(work[arg] * (node.args.count(arg) or 1) for arg in node.all_input_nodes)
    return inputs + 1 if inputs and not is_view else inputs


def store_by_pieces(graph: fx.Graph) -> None:
    """Write the pieces of a joined result to its buffer, where Inductor would copy the whole."""
    for store in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, joined = store.args[:2]
        joined = joined.args[0] if joined.target is aten.clone.default else joined
        if joined.target is not aten.cat.default or len(target.users) > 1:
            continue
        pieces, dim, start = joined.args[0], joined.args[1] if joined.args[1:] else 0, 0
        with graph.inserting_before(store):
            for piece in pieces:
                bounds = dim, start, (start := start + piece.meta["val"].shape[dim])
                part = graph.call_function(aten.slice.Tensor, (target, *bounds))
                written = graph.call_function(aten.copy_.default, (part, piece))
                part.meta["val"] = written.meta["val"] = aten.slice(target.meta["val"], *bounds)
        graph.erase_node(store)
    graph.eliminate_dead_code()


def delay_reductions(graph: fx.Graph, runs: int) -> None:
    """Store vectors first where that is safe: Inductor fuses a sum only into a loop before it."""
    stores = graph.find_nodes(op="call_function", target=aten.copy_.default)
    vectors = [store for store in stores if _size(store) > runs]
    early = ancestors([store.args[1] for store in vectors])
    late = ancestors([store for store in stores if store not in vectors])
    if not any(store.args[0] in late for store in vectors):
        for node in list(graph.nodes):
            if node in late and node not in early and node.op != "placeholder":
                graph.output_node().prepend(node)


def _size(node: Node) -> int:
    value = node.meta.get("val")
    return value.numel() if isinstance(value, Tensor) else 0


def _is_reduction(node: Node) -> bool:
    return (
        any(_size(arg) > _size(node) for arg in node.all_input_nodes)
        and _behind_views(node) is node
    )


def _behind_views(node: Node) -> Node:
    while getattr(node.target, "is_view", False) or node.target is aten.clone.default:
        node = node.all_input_nodes[0]
    return node
