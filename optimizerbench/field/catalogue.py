"""The optimizers that have a name: those found in the libraries, and configs/optimizers.toml."""

import functools
import inspect
import tomllib
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import pytorch_optimizer
import torch
from pytorch_optimizer.optimizer import OPTIMIZERS

from optimizerbench import resources


@functools.cache
def known() -> dict[str, dict[str, Any]]:
    """Return every name with its table: the `target`, and any quirks."""
    found = {name: {"target": f"{c.__module__}:{c.__name__}"} for name, c in _found().items()}
    quirks = _config("optimizers")
    # Another release of a library may lack a class that has a table.
    own = {name: _exists(table["target"]) for name, table in quirks.items() if "target" in table}
    names = sorted(name for name in found | own if own.get(name, True))
    return {name: found.get(name, {}) | quirks.get(name, {}) for name in names}


def fields() -> dict[str, list[str]]:
    """Return the named sets of optimizers."""
    return _config("fields") | {"all": list(known())}


def inherited(make: Any) -> dict[str, Any] | None:
    """Return the table of the nearest known optimizer among a class and its parents."""
    for cls in getattr(make, "__mro__", ()):
        # Where several entries share a class, the one that bears its name is the plain one.
        names = sorted(known(), key=lambda name: name != cls.__name__.lower())
        for table in map(known().__getitem__, names):
            if (
                table["target"].endswith(f":{cls.__name__}")
                and resolve_name(table["target"]) is cls
            ):
                return table
    return None


def _exists(target: str) -> bool:
    module, _, name = target.partition(":")
    return hasattr(resolve_name(module), name)


def _found() -> dict[str, type]:
    found: dict[str, type] = _exported(pytorch_optimizer) | dict(OPTIMIZERS)
    for name, cls in _exported(torch.optim).items():
        if found.setdefault(name, cls) is not cls:
            found[f"torch.{name}"] = cls
    return found


def _exported(module: ModuleType) -> dict[str, type]:
    return {
        name.lower(): cls
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, torch.optim.Optimizer) and cls is not torch.optim.Optimizer
    }


@functools.cache
def _config(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.shipped("configs") / f"{name}.toml").read_text("utf-8"))
