"""Rewrites calls into torch that take a scalar or read a tensor, as calls on tensors alone."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves, tree_map

from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.scalars import (
    Owner,
    Scalar,
    as_tensor,
    is_number,
    settled,
)
from optimizerbench.engine.record.tensors import NARROW, untracked

_MAX_LISTED = 64
_LEAVES_TORCH = {"numpy", "__array__", "__dlpack__", "__float__", "__int__", "__index__"}
_TAKE_TENSORS = {
    "add", "sub", "subtract", "rsub", "mul", "multiply", "div", "divide", "true_divide", "pow",
    "radd", "rmul", "rdiv", "rtruediv", "rpow", "truediv", "floordiv", "mod", "remainder", "fmod",
    "iadd", "isub", "imul", "idiv", "itruediv", "ipow", "xor", "and", "or", "copysign",
    "lt", "le", "gt", "ge", "eq", "ne", "where", "fill", "masked_fill", "copy",
    "clamp_min", "clamp_max",
}  # fmt: skip
_FOREACH_NAMES = {"maximum": "clamp_min", "minimum": "clamp_max"}
_DTYPES = {bool: torch.bool, int: torch.int64}


def rewrite(path: Owner, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make the call in a form that the graph can follow."""
    name = getattr(function, "__name__", "")
    if name in _LEAVES_TORCH or _reads_a_list(name, args):
        raise Untraceable(f"a tensor's value leaves torch through {name}")
    if name in _READS:
        return tree_map(settled, _READS[name](path, *args, **kwargs))
    if name.startswith("_foreach_"):
        return _each(path, name.removeprefix("_foreach_"), args, kwargs)
    base = name.strip("_")
    symbolic = any(type(leaf) is Scalar for leaf in tree_leaves((args, kwargs)))
    if base in _FORMS and (
        symbolic or _reads_a_tensor(base, args, kwargs) or _scales_narrow(args, kwargs)
    ):
        in_place = name.endswith("_") and not name.endswith("__")
        out = args[0] if in_place else kwargs.get("out")
        result = _FORMS[base](*args, **{key: kwargs[key] for key in kwargs.keys() - {"out"}})
        return result if out is None else out.copy_(result)
    if symbolic and (base in _TAKE_TENSORS or name == "__setitem__"):
        start = 2 if name == "__setitem__" else 0
        operands = [*args[start:], *kwargs.values(), *args[:1]]
        args = (*args[:start], *(_beside(arg, operands) for arg in args[start:]))
        kwargs = {key: _beside(value, operands) for key, value in kwargs.items()}
    if symbolic:
        args, kwargs = map_aggregate((args, kwargs), _concrete)
    return function(*args, **kwargs)


def _concrete(value: Any) -> Any:
    return value.concrete() if type(value) is Scalar else value


def _reads_a_tensor(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Tell whether a tensor stands where torch wants a number, and would call `item()`."""
    if name in ("clamp", "clip"):
        bounds = [*args[1:], kwargs.get("min"), kwargs.get("max")]
        return any(map(is_number, bounds)) and any(isinstance(b, Tensor) for b in bounds)
    if name in ("full", "full_like", "new_full"):
        return isinstance(kwargs.get("fill_value", args[-1]), Tensor)
    if name in ("tensor", "as_tensor", "new_tensor"):
        return _lists_a_tensor(args[-1])
    return any(isinstance(kwargs.get(key), Tensor) for key in ("alpha", "value"))


def _scales_narrow(args: Any, kwargs: dict[str, Any]) -> bool:
    return "alpha" in kwargs and any(getattr(arg, "dtype", None) in NARROW for arg in args)


def _lists_a_tensor(data: Any) -> bool:
    listed = tree_leaves(data) if isinstance(data, list | tuple) else ()
    return any(isinstance(item, Tensor) for item in listed)


def _reads_a_list(name: str, args: Any) -> bool:
    """Tell whether torch would read the values of listed tensors, which no mode sees."""
    if name in ("__getitem__", "__setitem__"):
        return isinstance(args[1], tuple) and any(map(_lists_a_tensor, args[1]))
    return name in ("asarray", "new") and any(map(_lists_a_tensor, args))


def _beside(value: Any, operands: Any) -> Any:
    """Return a scalar as a tensor of the dtype in which torch would use it with these operands."""
    if type(value) is not Scalar:
        return value
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    like = next((each for each in tensors if each.is_floating_point()), next(iter(tensors), None))
    if like is not None and not any(each.dim() for each in tensors):
        return value.to(torch.result_type(like, value.kind(1)))
    if like is not None and like.is_floating_point():
        return value.to(_wide(like.dtype))
    return value.to(_DTYPES.get(value.kind, torch.get_default_dtype()))


def _wide(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which ATen does the arithmetic of one operation."""
    return torch.float32 if dtype in NARROW else dtype


def _cast(value: Any, *dtypes: torch.dtype) -> Any:
    """Convert a tensor or a number to each dtype in turn. A plain number stays one if it can."""
    if type(value) is not Scalar and not isinstance(value, Tensor) and len(set(dtypes)) == 1:
        return value
    value = value if isinstance(value, Tensor) else as_tensor(value, dtypes[-1])
    for dtype in dtypes:
        value = value.to(dtype)
    return value


def _times(factor: Any, operand: Any, *dtypes: torch.dtype) -> Any:
    """Multiply, with both sides cast through `dtypes`."""
    if not isinstance(operand, Tensor) and not isinstance(factor, Tensor):
        return _cast(factor * operand, *dtypes)
    if _is_one(factor):
        return _cast(operand, *dtypes)
    factor = _cast(factor.reshape(()) if isinstance(factor, Tensor) else factor, *dtypes)
    return _cast(operand, *dtypes) * factor


def _add(input: Tensor, *others: Any, other: Any = None, alpha: Any = 1, sign: int = 1) -> Tensor:
    """`add(x, y, alpha=a)`, or `add(x, a, y)` as older optimizers write it."""
    alpha, other = others if len(others) == 2 else (alpha, others[0] if others else other)
    dtype = torch.result_type(*(x.kind(1) if type(x) is Scalar else x for x in (input, other)))
    dtypes = dtype, _wide(dtype)
    combine = torch.add if sign > 0 else torch.sub
    input, product = _cast(input, *dtypes), _times(alpha, other, *dtypes)
    if dtype in NARROW and not _is_one(alpha):
        twice = _rounds_twice(torch.broadcast_shapes(input.shape, product.shape), dtype)
        product = torch.where(twice, _cast(product, *dtypes), product)
    return combine(input, product).to(dtype)


def _rounds_twice(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """Find where ATen rounds a 16-bit `alpha * other` before the sum: at a tensor's tail."""
    unit = 1 + torch.finfo(dtype).eps

    def probe() -> Tensor:
        other = torch.full(shape, unit, dtype=dtype)
        return (other * -unit).add(other, alpha=unit) == 0

    return torch.ops.aten.lift_fresh(untracked(probe))


def _is_one(factor: Any) -> bool:
    return type(factor) in (int, float) and factor == 1


def _fused(operation: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def form(input: Tensor, *others: Any, value: Any = 1, **named: Tensor) -> Tensor:
        *given, first, second = list(others) + [named[key] for key in sorted(named)]
        shaped = [each for each in (input, first, second) if each.dim()] or [input, first, second]
        dtype = functools.reduce(torch.promote_types, (each.dtype for each in shaped))
        wide = _wide(dtype)
        step = operation(_times(given[0] if given else value, first, wide), second.to(wide))
        return (input.to(wide) + step).to(dtype)

    return form


def _lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """Step from the nearer end, as torch does, so that both ends are exact."""
    if end.dtype != input.dtype:
        raise RuntimeError("lerp needs equal dtypes")
    far = abs(weight) >= 0.5
    wide = _wide(input.dtype)
    start, stop = input.to(wide), end.to(wide)
    base = torch.where(far.to(torch.bool), stop, start)
    return (base + (weight - far).to(wide) * (stop - start)).to(input.dtype)


def _clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is not None:
        input = input.clamp_min(_beside(min, [input]))
    return input if max is None else input.clamp_max(_beside(max, [input]))


def _tensor(data: Any, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_tensor(item, dtype) for item in data])
    if isinstance(data, Tensor):
        return data.detach().reshape(()).to(dtype or data.dtype, copy=True)
    natural = _DTYPES.get(data.__class__, torch.get_default_dtype())
    return as_tensor(data, dtype or natural).clone()


def _full(size: Any, fill_value: Any, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return _tensor(fill_value, dtype).expand(map_aggregate(size, _concrete)).clone()


def _like(form: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(like: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
        return form(*args, dtype=dtype or like.dtype, **kwargs)

    return call


def _each(path: Owner, name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Apply a `_foreach_` function to one tensor at a time."""
    base, in_place = name.removesuffix("_"), "_" * name.endswith("_")
    count = len(next(arg for arg in args if isinstance(arg, list | tuple)))
    results = []
    for index in range(count):
        row = [arg[index] if isinstance(arg, list | tuple) else arg for arg in args]
        named = {k: v[index] if isinstance(v, list | tuple) else v for k, v in kwargs.items()}
        if base in ("addcmul", "addcdiv") and (len(row) == 4 or named):
            value = row.pop() if len(row) == 4 else named.popitem()[1]
            named["value"] = value[index] if isinstance(value, Tensor) and value.dim() else value
        if base == "norm":
            function = torch.linalg.vector_norm
        elif base == "pow" and not in_place:
            function = torch.pow
        else:
            function = getattr(Tensor, _FOREACH_NAMES.get(base, base) + in_place)
        results.append(rewrite(path, function, row, named))
    return results


def _listed(path: Owner, tensor: Tensor) -> Any:
    if tensor.numel() > _MAX_LISTED:
        raise Untraceable("a tensor's values leave torch through tolist")
    return [_listed(path, row) for row in tensor] if tensor.dim() else Scalar.of(path, tensor)


def _allclose(path: Owner, *args: Any, **kwargs: Any) -> Scalar:
    args, kwargs = tree_map(_concrete, (args, kwargs))
    return Scalar.of(path, torch.isclose(*args, **kwargs).all())


_READS: dict[str, Callable[..., Any]] = {
    "item": Scalar.of,
    "__bool__": lambda path, tensor: bool(Scalar.of(path, tensor)),
    "is_nonzero": lambda path, tensor: Scalar.of(path, tensor != 0),
    "tolist": _listed,
    "allclose": _allclose,
    "equal": lambda path, a, b: a.shape == b.shape and Scalar.of(path, (a == b).all()),
}
_FORMS: dict[str, Callable[..., Tensor]] = {
    "add": _add,
    "sub": lambda *args, **kwargs: _add(*args, **kwargs, sign=-1),
    "addcmul": _fused(torch.mul),
    "addcdiv": _fused(torch.div),
    "lerp": _lerp,
    "clamp": _clamp,
    "clip": _clamp,
    "tensor": _tensor,
    "as_tensor": _tensor,
    "scalar_tensor": _tensor,
    "new_tensor": _like(_tensor),
    "full": _full,
    "new_full": _like(_full),
    "full_like": lambda like, *args, **kwargs: _like(_full)(like, like.shape, *args, **kwargs),
}
