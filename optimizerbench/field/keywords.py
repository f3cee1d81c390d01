"""The keywords that a constructor takes, also those that it only passes on."""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

import torch

_NO_HYPERPARAMETERS = ("params", "defaults")
_LIST = re.compile(r"(?!named|exclude|skip|no_)(\w+_)?param(eter)?s(_[12]d)?")


def named(make: Callable[..., Any]) -> dict[str, Any]:
    """Return each keyword after the parameters, with its default (None if it has none)."""
    return {p.name: None if p.default is p.empty else p.default for p in _keywords(make)}


def required(make: Callable[..., Any]) -> list[str]:
    return [p.name for p in _keywords(make) if p.default is p.empty]


def accepted(make: Callable[..., Any]) -> dict[str, Any]:
    """Return the named keywords, and those of an optimizer that is handed `**kwargs`."""
    if isinstance(make, functools.partial):
        return accepted(make.func) | named(make)
    if not is_open(make):
        return named(make)
    inner, given = _receiver(make)
    passed_on = accepted(inner) if inner else {}
    return {k: v for k, v in passed_on.items() if k not in given} | named(make)


def is_open(make: Callable[..., Any]) -> bool:
    """Tell whether it takes `**keywords`."""
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(make).parameters.values())


def parameter_lists(make: Callable[..., Any]) -> list[str]:
    """Return the two arguments of a constructor that takes its parameters in separate lists."""
    lists = [
        p.name
        for p in inspect.signature(make).parameters.values()
        if _LIST.fullmatch(p.name) and p.default in (p.empty, None, (), [])
    ]
    return lists if len(lists) == 2 else []


def _keywords(make: Callable[..., Any]) -> list[inspect.Parameter]:
    lists = parameter_lists(make)
    return [
        p
        for p in list(inspect.signature(make).parameters.values())[0 if lists else 1 :]
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        and p.name not in (*_NO_HYPERPARAMETERS, *lists)
    ]


def _receiver(make: Any) -> tuple[Any, set[str | None]]:
    """Return the optimizer class that is called with `**`, and the keywords that the call sets."""
    function, parent = make, None
    if inspect.isclass(make):
        owner, *parents = [cls for cls in make.__mro__ if "__init__" in vars(cls)]
        function, parent = vars(owner)["__init__"], next(filter(_is_concrete, parents), None)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError, TypeError):  # typed at a prompt, so it has no text
        return parent, set()
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        given = {keyword.arg for keyword in call.keywords}
        first, *rest = ast.unparse(call.func).split(".")
        found = getattr(function, "__globals__", {}).get(first)
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, found)
        receiver: Any = parent if rest[-1:] == ["__init__"] else found
        if None in given and _is_concrete(receiver) and receiver is not make:
            return receiver, given | set(list(named(receiver))[: max(0, len(call.args) - 1)])
    return None, set()


def _is_concrete(cls: Any) -> bool:
    base = torch.optim.Optimizer
    return inspect.isclass(cls) and issubclass(cls, base) and cls is not base
