"""From the names that users type to entries."""

import functools
import inspect
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_optimizer.optimizer import OPTIMIZERS

from optimizerbench import resources, source
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Code, Entry, Protocol, Task, as_setting, digest


@functools.cache
def _config(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.shipped("configs") / f"{name}.toml").read_text("utf-8"))


def fields() -> dict[str, list[str]]:
    """Return the named sets of optimizers."""
    return _config("fields")


@functools.cache
def _known() -> dict[str, dict[str, Any]]:
    found = {
        name: {"target": f"{cls.__module__}:{cls.__name__}"} for name, cls in OPTIMIZERS.items()
    }
    quirks = _config("optimizers")
    return {name: found.get(name, {}) | quirks.get(name, {}) for name in sorted(found | quirks)}


def get_entry(optimizer: Any, base: Path = Path()) -> Entry:
    """Return the entry of a known name, `FILE.py:CLASS`, `MODULE:CLASS` or a class."""
    if not isinstance(optimizer, str):
        return _entry(optimizer.__name__, Code(digest(id(optimizer)), "", live=optimizer), {})
    name = optimizer.strip()
    if ":" in name:
        return _entry(name.rpartition(":")[2], source.describe(name, base), {})
    name = name.lower()
    if name not in _known():
        raise unknown("optimizer", optimizer, [*_known(), *fields()])
    return _entry(name, source.describe(_known()[name]["target"]), _known()[name])


def _entry(name: str, code: Code, quirks: Mapping[str, Any]) -> Entry:
    make = source.load(code)
    if not callable(make) or (inspect.isclass(make) and not _is_optimizer(make)):
        raise InputError(f"{name} is not an optimizer")
    classes = {key: source.describe(value) for key, value in quirks.get("classes", {}).items()}
    return Entry(
        name=name,
        code=code,
        protocol=Protocol(**quirks.get("protocol", {})),
        fixed=as_setting(
            quirks.get("fixed", {}) | dict.fromkeys(quirks.get("unset", ())) | classes
        ),
        defaults=_keywords(make),
        space=quirks.get("space", {}),
        max_dim=quirks.get("max_dim"),
    )


def _is_optimizer(cls: type) -> bool:
    return issubclass(cls, torch.optim.Optimizer) or hasattr(cls, "ask")


def _keywords(make: Any) -> dict[str, Any]:
    _, *parameters = inspect.signature(make).parameters.values()
    return {
        p.name: None if p.default is p.empty else p.default
        for p in parameters
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }


def check_keywords(entry: Entry, keywords: Iterable[str]) -> None:
    """Refuse a keyword that the constructor does not name: most would swallow it in silence."""
    for keyword in keywords:
        if keyword not in entry.defaults:
            raise unknown(f"hyperparameter of {entry.name}:", keyword, entry.defaults)


def why_skipped(entry: Entry, task: Task) -> str:
    """Return why an optimizer cannot run a task, or an empty string if it can."""
    if entry.max_dim is not None and task.dim > entry.max_dim:
        return f"keeps a d×d matrix, so it stops at d = {entry.max_dim:,}"
    return ""
