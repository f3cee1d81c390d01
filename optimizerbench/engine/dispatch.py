"""Choose a device and an engine, and compute runs on them."""

import functools
import logging
from collections.abc import Sequence

import torch

from optimizerbench.engine import compiled, gradient
from optimizerbench.engine.audit import audit_gradient
from optimizerbench.engine.eager import run_eagerly
from optimizerbench.engine.replay import missing_compiler
from optimizerbench.engine.training import train
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import EngineName, Result, Run, validation_steps
from optimizerbench.task.instance import one_thread

_ENGINES = ("auto", "compiled", "eager")
_COMPILING, _COMPILING_A_NETWORK = 3.0, 60.0
"""Eager work of fewer seconds does not pay for compiling."""
_STEP_SECONDS = {  # fixed, and per coordinate
    ("compiled", "cpu"): (1e-6, 0.4e-9),
    ("eager", "cpu"): (100e-6, 5e-9),
    ("compiled", "cuda"): (0.09e-6, 0.015e-9),  # estimated, for a run in a full block
    ("eager", "cuda"): (300e-6, 0.1e-9),  # estimated
}
"""Typical seconds. They are fixed, so that one plan always gets the same engine."""


def resolve_device(device: str) -> str:
    """Return `cpu`, `cuda` or `cuda:N`. `auto` is CUDA where there is one."""
    kind, colon, index = device.partition(":")
    if kind not in ("auto", "cpu", "cuda") or (colon and (kind == "auto" or not index.isdigit())):
        raise unknown("device", device, ["auto", "cpu", "cuda", "cuda:0"])
    if kind == "cpu":
        return kind
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if kind == "auto":
        return "cuda" if gpus else "cpu"
    if int(index or 0) >= gpus:
        found = f"only {gpus}" if gpus else "no CUDA device"
        raise InputError(f"device {device!r} was asked for, but torch finds {found}")
    return device


def estimated_seconds(run: Run, engine: EngineName, device: str = "cpu") -> float:
    """Estimate a run's time on one worker."""
    if anatomy := run.task.anatomy:
        validating = len(validation_steps(run.steps)) * anatomy.validation_cost
        return (run.steps + validating) * anatomy.seconds
    fixed, per_coordinate = _STEP_SECONDS[engine, device.partition(":")[0]]
    return run.steps * (fixed + per_coordinate * run.task.dim)


def why_not_compiled(sample: Run, device: str = "cpu") -> str:
    """Return what keeps a run from the compiled engine, or an empty string. Compiles nothing."""
    if sample.entry.convention.call == "ask-tell":
        return "ask-and-tell optimizers are not recorded"
    with one_thread(), torch.enable_grad():
        if sample.task.anatomy:
            return gradient.why_not_compiled(sample, device)
        plan = compiled.itinerary(sample)
    return plan if isinstance(plan, str) else ""


def check_engine(engine: str) -> None:
    if engine not in _ENGINES:
        raise unknown("engine", engine, _ENGINES)


def choose_engine(engine: str, sample: Run, planned: int, device: str) -> tuple[EngineName, str]:
    """Settle `auto`, `compiled` or `eager` for a cell of `planned` runs; say why if it is eager."""
    check_engine(engine)
    if engine == "eager":
        return "eager", "the eager engine was asked for"
    least = _COMPILING_A_NETWORK if sample.task.anatomy else _COMPILING
    if engine == "auto" and planned * estimated_seconds(sample, "eager") < least:
        return "eager", "the work is too little to pay for compiling"
    missing = missing_compiler(device)
    reason = missing or why_not_compiled(sample, device)
    if reason and engine == "compiled":
        raise InputError(f"{sample.entry.name} cannot be compiled: {reason}")
    if missing:
        _say_once(f"{missing}, so everything runs eagerly, which is about ten times slower")
    return "eager" if reason else "compiled", reason


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("optimizerbench").warning(message)


def compute(runs: Sequence[Run], engine: EngineName, device: str) -> list[Result]:
    """Compute runs of one cell, in this process and on one thread."""
    with one_thread(), torch.enable_grad():
        if engine == "compiled" and runs[0].task.anatomy:
            return _train_compiled(runs, device)
        if engine == "compiled":
            return compiled.run_compiled(runs, device)
        return [run_eagerly(run, device) for run in runs]


def _train_compiled(runs: Sequence[Run], device: str) -> list[Result]:
    first = runs[0]
    kernel = why_not_compiled(first, device) or gradient.kernel(first.task, first.dtype, device)
    if isinstance(kernel, str):
        return [run_eagerly(run, device, kernel) for run in runs]
    audit_gradient(runs, device)
    return [train(run, gradient.CompiledNetwork(run, device), "compiled", device) for run in runs]
