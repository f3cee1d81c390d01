"""What an optimizer's signature and code say about how it is driven, without running it."""

import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from optimizerbench.field import keywords
from optimizerbench.records import Convention
from optimizerbench.usercode import source

_MODULE_NAMES = ("model", "module", "net", "network")
_WRAPPED_NAMES = re.compile(r"(base|inner|wrapped)(_opt\w*)?|opt|optim|optimizer")
_OTHER_LIST = re.compile(r"adam|aux|other|rest|scalar|vector|sgd|1d|non_")
_MATRIX_FLAG = re.compile(r"(use|is)_\w*(muon|matri|hidden|ortho|spectral|2d)\w*")
_NOT_FOR_THE_LOOP = re.compile(
    r"_|(get|set|is|has|reset|restart|clear|zero|init|load|save|store|restore|swap|copy|print|log)"
    r"|(train|eval|step)$"
)
_SCHEDULE_FREE = re.compile(r"schedule.?free", re.IGNORECASE)


def convention_of(make: Any) -> Convention:
    """Return the ordinary way to drive it, with what its first arguments ask for."""
    if lists := keywords.parameter_lists(make):
        matrices, rest = sorted(lists, key=lambda name: bool(_OTHER_LIST.search(name)))
        return Convention(takes="two-lists", lists=(matrices, rest))
    parameters = inspect.signature(make).parameters.values()
    first, second, *_ = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD] + ["", ""]
    if first in _MODULE_NAMES:
        return Convention(takes="module-and-params" if second == "params" else "module")
    if _WRAPPED_NAMES.fullmatch(first):
        return Convention(takes="optimizer")
    if "named" in first:
        return Convention(takes="named-params")
    return Convention(takes="params" if first else "params-by-name")


def matrix_flag(make: Any) -> str:
    """Return the key of a parameter group by which it tells matrices apart, if it has one."""
    texts = (text for code in _codes(make) for text in code.co_consts if isinstance(text, str))
    flags = (text for text in texts if _MATRIX_FLAG.fullmatch(text))
    return next((flag for flag in flags if flag not in keywords.named(make)), "")


def uncalled_methods(cls: Any) -> list[str]:
    """Return the public methods that neither the class itself nor a usual loop calls."""
    used = {name for code in _codes(cls) for name in (*code.co_names, *code.co_consts)}
    return [
        name
        for name in _methods(cls)
        if name not in used
        and not _NOT_FOR_THE_LOOP.match(name)
        and not hasattr(torch.optim.Optimizer, name)
    ]


def is_schedule_free(make: Any) -> bool:
    """Tell by its name or its docstring whether it replaces a schedule."""
    about = f"{getattr(make, '__name__', '')} {make.__doc__}"
    return hasattr(make, "eval") and bool(_SCHEDULE_FREE.search(about))


def is_known(method: Any) -> bool:
    return inspect.unwrap(method).__module__.partition(".")[0] in source.SHIPPED_PACKAGES


def _methods(cls: Any) -> dict[str, Any]:
    """Return the functions of a class and its parents, but not those of the libraries."""
    members = (
        each for parent in getattr(cls, "__mro__", ())[::-1] for each in vars(parent).items()
    )
    functions = ((name, inspect.unwrap(f)) for name, f in members if inspect.isfunction(f))
    return {name: f for name, f in functions if inspect.isfunction(f) and not is_known(f)}


def _codes(cls: Any) -> Iterator[CodeType]:
    parents = getattr(cls, "__mro__", ())
    waiting = [f.__code__ for parent in parents for f in _methods(parent).values()]
    while waiting:
        yield (code := waiting.pop(0))
        waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
