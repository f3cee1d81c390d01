"""Tune, run and rank PyTorch optimizers.

The public names load on first use, so that reading results does not import torch.
"""

import importlib
from typing import Any

_PUBLIC = {
    "CostError": "tools.minimize",
    "HarnessError": "errors",
    "InputError": "errors",
    "animate": "tools.animate",
    "average_ranks": "ranking",
    "check": "tools.check",
    "compare": "tools.compare",
    "get_task": "task",
    "load": "results",
    "minimize": "tools.minimize",
    "run": "experiment.execute",
    "run_optimizer": "tools.run_optimizer",
    "table_of": "tools.tables",
    "write_figures": "report.figures",
    "write_report": "report.html",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
