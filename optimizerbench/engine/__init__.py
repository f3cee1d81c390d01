"""Histories from runs. No results are read or written here."""

from optimizerbench.engine.audit import Refuted
from optimizerbench.engine.compiled import block_size, prepare, share_graphs
from optimizerbench.engine.dispatch import (
    check_engine,
    choose_engine,
    compiled_in_pieces,
    compute,
    estimated_seconds,
    resolve_device,
    why_not_compiled,
)
from optimizerbench.engine.gpu import device_for
from optimizerbench.engine.losses import goes_together

__all__ = [
    "Refuted",
    "block_size",
    "check_engine",
    "choose_engine",
    "compiled_in_pieces",
    "compute",
    "device_for",
    "estimated_seconds",
    "goes_together",
    "prepare",
    "resolve_device",
    "share_graphs",
    "why_not_compiled",
]
