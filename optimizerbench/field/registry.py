"""From the names that users type to entries."""

import inspect
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from optimizerbench import source
from optimizerbench.errors import InputError, unknown
from optimizerbench.field.catalogue import fields, known
from optimizerbench.records import Code, Entry, Protocol, SameAs, Task, as_setting, digest
from optimizerbench.task.instance import shapes


def get_entry(optimizer: Any, base: Path = Path()) -> Entry:
    """Return the entry of a known name, `FILE.py:CLASS`, `MODULE:CLASS` or a class."""
    if not isinstance(optimizer, str):
        return _entry(optimizer.__name__, Code(digest(id(optimizer)), "", live=optimizer), {})
    name = optimizer.strip()
    if ":" in name:
        return _entry(name.rpartition(":")[2], source.describe(name, base), {})
    name = name.lower()
    if name not in known():
        raise unknown("optimizer", optimizer, [*known(), *fields()])
    return _entry(name, source.describe(known()[name]["target"]), known()[name])


def _entry(name: str, code: Code, quirks: Mapping[str, Any]) -> Entry:
    make = source.load(code)
    if not callable(make) or (inspect.isclass(make) and not _is_optimizer(make)):
        raise InputError(f"{name} is not an optimizer")
    classes = {key: source.describe(value) for key, value in quirks.get("classes", {}).items()}
    tied = {key: SameAs(other) for key, other in quirks.get("same_as", {}).items()}
    inner = [_keywords(source.load(inner)) for inner in classes.values()]
    return Entry(
        name=name,
        code=code,
        protocol=Protocol(**quirks.get("protocol", {})),
        fixed=as_setting(
            quirks.get("fixed", {}) | dict.fromkeys(quirks.get("unset", ())) | classes | tied
        ),
        defaults=dict(ChainMap(_keywords(make), *inner)),
        space=quirks.get("space", {}),
        max_dim=quirks.get("max_dim"),
        matrices_only=quirks.get("matrices_only", False),
        skip=quirks.get("skip", ""),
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
    sides = [(task.dim,)] if entry.protocol.call == "ask-tell" else shapes(task)
    if entry.matrices_only and any(len(shape) != 2 for shape in sides):
        return "takes matrices only"
    if entry.max_dim is not None and any(n > entry.max_dim for shape in sides for n in shape):
        return f"keeps a d×d matrix or blocks of one, so it stops at d = {entry.max_dim:,}"
    return entry.skip
