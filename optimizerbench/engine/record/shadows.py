"""Lets `math`, `float`, `int`, `max` and `min` take scalars, in the code being recorded.

They are written in C and accept only real numbers. For the length of a recording, each module
that the step enters gets stand-ins among its globals.
"""

import contextlib
import functools
import gc
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

from torch import Tensor

from optimizerbench.engine.record.refusal import Untraceable, is_optimizers
from optimizerbench.engine.record.scalars import (
    Scalar,
    apply,
    is_number,
    settled,
)


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(arg.item() if isinstance(arg, Tensor) else arg for arg in args)
        plain = kwargs or not all(map(is_number, args))
        return function(*args, **kwargs) if plain else settled(apply(function, *args))

    return call


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if kwargs or not items or not all(map(is_number, items)):
            return function(items, **kwargs)
        return functools.reduce(functools.partial(apply, function), items)

    return call


def _conversion(real: type) -> type:
    def convert(*args: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Tensor):
            args = (args[0].item(),)
        already = len(args) == 1 and type(args[0]) is Scalar and args[0].kind is real
        return args[0] if already else _numeric(real)(*args)

    return _stand_in(real, convert)


def _stand_in(real: type, call: Callable[..., Any]) -> type:
    """Return a class that passes for `real` in `isinstance`, and calls `call` when it is called."""

    class Meta(type):
        def __call__(cls, *args: Any) -> Any:
            return call(*args)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

        def __eq__(cls, other: Any) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    return Meta(real.__name__, (real,), {})


def _type(value: Any, *rest: Any) -> Any:
    """Keep `type(x) is float` true where it was, now that `float` is a stand-in."""
    found = value.kind if type(value) is Scalar else type(value, *rest)
    return _BUILTINS[found.__name__] if found in (int, float) else found


_MATH = SimpleNamespace(
    **{k: _numeric(v) if callable(v) else v for k, v in vars(math).items() if k[0] != "_"}
)
_BY_IDENTITY = {id(math): _MATH} | {
    id(getattr(math, name)): value for name, value in vars(_MATH).items() if callable(value)
}
_BUILTINS: dict[str, Any] = {
    "max": _extreme(max),
    "min": _extreme(min),
    "float": _conversion(float),
    "int": _conversion(int),
    "type": _stand_in(type, _type),
}
_ABSENT = object()
_GENUINE = (ArithmeticError, KeyError, ImportError, StopIteration, GeneratorExit)


@contextlib.contextmanager
def shadowed(suspect: Callable[[str], None]) -> Iterator[None]:
    """Install the stand-ins as code is entered.

    `suspect` hears of each error in that code which the recording itself may have caused. If the
    step catches one, it goes on in a way that a plain loop never would.
    """
    recorded: dict[CodeType, bool] = {}
    originals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def on_error(frame: FrameType, event: str, arg: Any) -> Any:
        if event == "exception" and not _is_genuine(arg[1]):
            place = f"({frame.f_code.co_filename}, line {frame.f_lineno})"
            suspect(f"it catches an error that recording may have caused: {arg[1]!r} {place}")
        return on_error

    def on_call(frame: FrameType, event: str, arg: Any) -> Any:
        if frame.f_code not in recorded:
            module = frame.f_globals.get("__name__", "")
            if module == "torch.random" and not _importing(frame):
                raise Untraceable("the global generator's state is read or set")
            recorded[frame.f_code] = is_optimizers(module) and not _importing(frame)
            if recorded[frame.f_code] and id(frame.f_globals) not in originals:
                originals[id(frame.f_globals)] = frame.f_globals, _install(frame.f_globals)
        frame.f_trace_lines = False
        return on_error if recorded[frame.f_code] else None

    previous, collecting = sys.gettrace(), gc.isenabled()
    gc.disable()  # A collection runs other libraries' callbacks, which are no part of the step.
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)
        if collecting:
            gc.enable()
        for namespace, replaced in originals.values():
            namespace.update(replaced)
            for name in [name for name, value in replaced.items() if value is _ABSENT]:
                del namespace[name]


def _is_genuine(error: BaseException) -> bool:
    """Tell whether a plain loop would raise this too."""
    if isinstance(error, AttributeError):
        return type(error.obj) is not Scalar
    return isinstance(error, _GENUINE) or hasattr(error, "on_host_numbers")


def _install(namespace: dict[str, Any]) -> dict[str, Any]:
    stand_ins = {name: value for name, value in _BUILTINS.items() if name not in namespace}
    stand_ins |= {k: _BY_IDENTITY[id(v)] for k, v in namespace.items() if id(v) in _BY_IDENTITY}
    replaced = {name: namespace.get(name, _ABSENT) for name in stand_ins}
    namespace.update(stand_ins)
    return replaced


def _importing(frame: FrameType) -> bool:
    """A module that is imported in the middle of a step must not keep a stand-in for good."""
    for outer, _ in traceback.walk_stack(frame):
        if outer.f_code.co_qualname == "Pass.follow":
            return False
        if outer.f_code.co_name == "<module>":
            return True
    return False
