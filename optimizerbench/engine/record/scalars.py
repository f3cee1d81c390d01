"""Python numbers that remember how they were computed."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from optimizerbench.engine.record.host import HostCode
from optimizerbench.engine.record.refusal import Untraceable, require_current

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class Owner(Protocol):
    """What a scalar needs from the pass through `step()` that it belongs to."""

    host: HostCode

    def host_tensor(self, scalar: "Scalar", dtype: torch.dtype) -> Tensor: ...
    def decide(self, condition: Tensor) -> bool: ...
    def fault_if(self, condition: Tensor) -> None: ...
    def call(self, function: Any, args: Any, kwargs: Any) -> Any: ...


class Scalar:
    """A host number (`name` and `value`) or a data number (`tensor`, float64 or bool, 0-d).

    It is no subclass of float, since C code would then read it unseen. It only claims to be one.
    """

    def __init__(
        self, path: Owner, kind: type, name: str = "", value: Any = None, tensor: Any = None
    ) -> None:
        self.path, self.kind, self.name, self.value, self.tensor = path, kind, name, value, tensor

    @classmethod
    def of(cls, path: Owner, tensor: Tensor) -> "Scalar":
        """Stand in for `tensor.item()`."""
        kind = bool if tensor.dtype == torch.bool else float if tensor.is_floating_point() else int
        tensor = tensor.detach().clone().reshape(())
        return cls(path, kind, tensor=tensor if kind is bool else tensor.double())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def to(self, dtype: torch.dtype) -> Tensor:
        require_current(self.path)
        return self.path.host_tensor(self, dtype) if self.name else self.tensor.to(dtype)

    def concrete(self) -> Any:
        """Return a plain number. The graph then holds only where the number is this one."""
        if not self.name:
            raise Untraceable("a number that depends on the data leaves torch")
        require_current(self.path)
        self.path.host.guard(f"{self.name} == {expression(self.value)}")
        return self.value

    def __bool__(self) -> bool:
        require_current(self.path)
        if not self.name:
            return self.path.decide(self.tensor if self.kind is bool else self.tensor != 0)
        self.path.host.guard(self.name if self.value else f"not {self.name}")
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __index__(self) -> int:
        return operator.index(self.concrete())

    def __format__(self, spec: str) -> str:
        return format(self.concrete(), spec)

    def __repr__(self) -> str:
        return repr(self.concrete())

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __getattr__(self, name: str) -> Any:
        """Refuse what a real number has, since `hasattr` would take an error for an answer."""
        if not name.startswith("__") and hasattr(self.kind, name):
            raise Untraceable(f"it uses `{name}` of a number that varies")
        raise AttributeError(name, obj=self)

    def __deepcopy__(self, memo: Any) -> "Scalar":
        return self

    def __round__(self, *digits: int) -> Any:
        return apply(round, self, *digits)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or not all(map(is_number, args)):
            raise Untraceable("a number that varies goes into a NumPy array")
        return settled(apply(ufunc, *args))

    def __torch_function__(self, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        require_current(self.path)
        return self.path.call(function, args, kwargs or {})


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)


def kind_of(number: Any) -> type:
    if isinstance(number, bool | np.bool_):
        return bool
    return int if isinstance(number, int | np.integer) else float


def expression(number: Any) -> str:
    """Return a host number as Python source."""
    return number.name if type(number) is Scalar else f"({kind_of(number)(number)!r})"


def as_tensor(number: Any, dtype: torch.dtype) -> Tensor:
    return number.to(dtype) if type(number) is Scalar else torch.full((), number, dtype=dtype)


def apply(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a pure function of numbers to arguments of which some may be scalars."""
    scalars = [arg for arg in args if type(arg) is Scalar]
    if not scalars:
        return _on_host(function, args)
    require_current(*(scalar.path for scalar in scalars))
    path = scalars[0].path
    if not all(scalar.name for scalar in scalars):
        return _on_data(path, function, args)
    value = _on_host(function, args)
    if not is_number(value):
        raise Untraceable(f"{function.__name__} does not give a real number")
    call = f"{path.host.name_of(function)}({', '.join(['{}'] * len(args))})"
    name = path.host.assign(_INFIX.get(function, call).format(*map(expression, args)))
    kinds = set(map(kind_of, args))
    if (function in (max, min) and len(kinds) > 1) or (function is operator.pow and kinds == {int}):
        path.host.guard(f"{path.host.name_of(kind_of)}({name}) is {kind_of(value).__name__}")
    return Scalar(path, kind_of(value), name, value)


def _on_host(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """An error here is one that a plain loop meets too, so the step may catch it."""
    try:
        return function(*(arg.value if type(arg) is Scalar else arg for arg in args))
    except (ArithmeticError, ValueError) as error:
        for arg in args:
            if type(arg) is Scalar:
                arg.concrete()  # What follows holds for these values alone.
        vars(error)["on_host_numbers"] = True
        raise


def settled(value: Any) -> Any:
    """Turn a symbolic truth value into a real one, by branching: `is True` cannot be followed."""
    return bool(value) if type(value) is Scalar and value.kind is bool else value


def _on_data(path: Owner, function: Callable[..., Any], args: tuple[Any, ...]) -> Scalar:
    """Compute in the graph, and mark as a fault each case in which Python would raise."""
    name = function.__name__.strip("_")
    logical = name in ("and", "or", "xor") and all(kind_of(arg) is bool for arg in args)
    if not logical and (name not in _IN_TORCH or (name in ("round", "log") and len(args) > 1)):
        raise Untraceable(f"{name} is applied to a number that depends on the data")
    tensors = [as_tensor(arg, torch.bool if logical else torch.float64) for arg in args]
    result = (function if logical else _IN_TORCH[name])(*tensors)
    if name in ("truediv", "floordiv", "mod"):
        if type(args[1]) is Scalar and not args[1].name:
            path.fault_if(tensors[1] == 0)
        elif args[1] == 0:
            raise ZeroDivisionError("division by zero")
    elif name in _TO_INT or name in _PARTIAL:
        path.fault_if(~(result.abs() < math.inf))
    if result.dtype == torch.bool:
        return Scalar(path, bool, tensor=result)
    stays_whole = name in _WHOLE and all(kind_of(arg) is not float for arg in args)
    return Scalar(path, int if name in _TO_INT or stays_whole else float, tensor=result)


_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_INFIX = {getattr(operator, name): f"{{}} {symbol} {{}}" for name, symbol in _SYMBOLS.items()}
_TO_INT = {"int", "floor", "ceil", "trunc", "round"}
_WHOLE = {"add", "sub", "mul", "floordiv", "mod", "pow", "neg", "pos", "abs", "max", "min"}
_PARTIAL = {"pow", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos"}
_SAME_NAME = {"tanh", "atan", "erf", "abs", "isnan", "isinf", "isfinite", "copysign"}
_IN_TORCH: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _PARTIAL | _SAME_NAME | _TO_INT - {"int"}},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv")},
    **{name: getattr(operator, name) for name in ("mod", "neg", "pos")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "int": torch.trunc,
    "float": torch.clone,
    "fabs": torch.abs,
    # Python keeps the first argument unless the second is better, which matters for NaN.
    "max": lambda a, b: torch.where(b > a, b, a),
    "min": lambda a, b: torch.where(b < a, b, a),
}


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        if not all(map(is_number, args)):
            return NotImplemented
        result = apply(function, *(args[::-1] if reflected else args))
        # This package counts and selects with truth values, and needs no branch for that.
        ours = sys._getframe(1).f_globals.get("__name__", "").startswith("optimizerbench.")
        return result if ours else settled(result)

    return method


for _name in [*_SYMBOLS, "neg", "pos", "abs"]:
    setattr(Scalar, f"__{_name.strip('_')}__", _method(getattr(operator, _name)))
for _name in _SYMBOLS.keys() - {"lt", "le", "gt", "ge", "eq", "ne"}:
    setattr(Scalar, f"__r{_name.strip('_')}__", _method(getattr(operator, _name), reflected=True))
