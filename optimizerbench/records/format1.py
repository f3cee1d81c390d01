"""How the first release made its keys. Stored results bear them, so nothing here may change."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

FIELDS = {
    "Code": ("digest",),
    "TaskRecord": ("function", "dim", "code", "box", "offset"),
    "Convention": ("call", "gradient", "takes", "matrix_flag", "keeps_grad"),
    "SameAs": ("keyword",),
    "Entry": ("code", "convention", "fixed"),
    "Run": ("entry", "task", "steps", "dtype", "measure"),
    "Axis": ("keyword", "values", "entry"),
    "Space": ("axes",),
    "Tuning": ("method", "budget", "seeds", "repeats"),
    "Suite": ("steps", "box", "offset", "dtype", "measure", "tie_tolerance", "aggregate", "tuning"),
}
"""The fields that it hashed, by class and in order. They count even at their defaults."""

_OPTIM = "755801a6105cfd4cfcdc59c6"  # the text of optimizerbench.optim


def hashed(parts: Sequence[Any], encode: Callable[[Any], Any] | None = None) -> str:
    return hashlib.sha256(json.dumps(parts, default=encode).encode()).hexdigest()[:24]


def users_code(
    texts: Mapping[str, str], module: str, name: str, releases: Sequence[str], uses_optim: bool
) -> str:
    """Return the digest of a user's files. One that was named by its path is the module `""`."""
    if not module:
        module = f"_user_{hashed([sorted(texts.items())])}"
        texts = {key or module: text for key, text in texts.items()}
    code = hashed([sorted(texts.items()), module, name])
    releases = [*releases, _OPTIM] if uses_optim else releases
    return hashed([code, releases]) if releases else code
