"""Choose a device and an engine, and compute runs on them."""

from collections.abc import Sequence

import torch

from optimizerbench.engine.eager import run_eagerly
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import EngineName, Result, Run


def resolve_device(device: str) -> str:
    """Return `cpu`, `cuda` or `cuda:N`. `auto` is CUDA where there is one."""
    kind = device.partition(":")[0]
    if kind not in ("auto", "cpu", "cuda"):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    if kind == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device {device!r} was asked for, but torch finds no CUDA device")
    if kind == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return device


def why_not_compiled(sample: Run) -> str:
    """Return what keeps a run from the compiled engine, or an empty string. Compiles nothing."""
    return ""


def choose_engine(engine: str, sample: Run, planned: int, device: str) -> tuple[EngineName, str]:
    """Settle `auto`, `compiled` or `eager` for a cell of `planned` runs; say why if it is eager."""
    return "eager", ""


def block_size(sample: Run, device: str) -> int:
    """Return how many runs are computed together. Fewer cost as much."""
    return 1


def compute(runs: Sequence[Run], engine: EngineName, device: str) -> list[Result]:
    """Compute runs of one cell, in this process and on one thread."""
    return [run_eagerly(run, device) for run in runs]
