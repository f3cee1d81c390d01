"""Tune, run and rank PyTorch optimizers.

The public names load on first use, so that reading results does not import torch.
"""

import importlib
from typing import Any

_PUBLIC = {
    "HarnessError": "errors",
    "InputError": "errors",
    "average_ranks": "ranking",
    "get_task": "task",
    "load": "results",
    "run": "experiment",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
