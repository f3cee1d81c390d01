"""Choose a device and an engine, and compute runs on them."""

import functools
import logging
from collections.abc import Iterator, Sequence

from optimizerbench.engine import compiled, gpu, losses, proof, stepped
from optimizerbench.engine.audit import audit_gradient
from optimizerbench.engine.eager import run_eagerly
from optimizerbench.engine.replay import missing_compiler
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import EngineName, Result, Run, validation_steps

_ENGINES = ("auto", "compiled", "eager")
_COMPILING, _COMPILING_A_NETWORK = 3.0, 60.0
"""Eager work of fewer seconds does not pay for compiling."""
_ASKED = "the eager engine was asked for"
_TOO_LITTLE = "the work is too little to pay for compiling"
_REFUTED = "the audit"
"""How the text of every `Refuted` begins."""
_RECORDED_FROM = 100_000
"""Fewer steps on a network pay only for compiling the gradient, and not the optimizer's step."""
_OWN_STEP = "the work is too little to pay for compiling more than the gradient"
_STEP_SECONDS = {  # fixed, and per coordinate
    ("compiled", "cpu"): (1e-6, 0.4e-9),
    ("eager", "cpu"): (100e-6, 5e-9),
    ("compiled", "cuda"): (0.09e-6, 0.015e-9),  # estimated, for a run in a full block
    ("eager", "cuda"): (300e-6, 0.1e-9),  # estimated
}
"""Typical seconds. They are fixed, so that one plan always gets the same engine."""


def resolve_device(device: str) -> str:
    """Return `cpu`, `cuda` or `cuda:N`. `auto` is a GPU that passes a trial in this process."""
    kind, colon, index = device.partition(":")
    if kind not in ("auto", "cpu", "cuda") or (colon and (kind == "auto" or not index.isdigit())):
        raise unknown("device", device, ["auto", "cpu", "cuda", "cuda:0"])
    if kind == "cpu":
        return kind
    if kind == "auto":
        placement = proof.place({first: proof.prove(first) for first in proof.gpus()[:1]})
        if placement.notice:
            _say_once(placement.notice)
        return "cuda:0" if placement.device == "cuda" else placement.device
    gpus = len(proof.gpus())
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
    if sample.entry.convention.call == "ask-tell" and not sample.task.anatomy:
        return "ask-and-tell optimizers are not recorded"
    with gpu.computing(device):
        if sample.task.anatomy:
            return losses.why_not_compiled(sample, device)
        plan = compiled.itinerary(sample)
    return plan if isinstance(plan, str) else ""


def check_engine(engine: str) -> None:
    if engine not in _ENGINES:
        raise unknown("engine", engine, _ENGINES)


def choose_engine(engine: str, sample: Run, planned: int, device: str) -> tuple[EngineName, str]:
    """Settle `auto`, `compiled` or `eager` for a cell of `planned` runs; say why if it is eager.

    On a network, `compiled` may come with the reason why the optimizer's step is not.
    """
    check_engine(engine)
    if engine == "eager":
        return "eager", _ASKED
    least = _COMPILING_A_NETWORK if sample.task.anatomy else _COMPILING
    if engine == "auto" and planned * estimated_seconds(sample, "eager") < least:
        return "eager", _TOO_LITTLE
    missing = missing_compiler(device)
    reason = missing or why_not_compiled(sample, device)
    if reason and engine == "compiled":
        raise InputError(f"{sample.entry.name} cannot be compiled: {reason}")
    if missing:
        _say_once(f"{missing}, so everything runs eagerly, which is about ten times slower")
    if sample.task.anatomy and not reason and engine == "auto":
        return "compiled", "" if planned * sample.steps >= _RECORDED_FROM else _OWN_STEP
    return "eager" if reason else "compiled", reason


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("optimizerbench").warning(message)


def compute(runs: Sequence[Run], engine: EngineName, device: str, why: str = "") -> list[Result]:
    """Compute runs of one cell, in this process and on one thread.

    `why` is the reason that `choose_engine` gave. If it lies with the optimizer, then a function's
    gradient is still compiled.
    """
    if engine == "compiled":
        return [result for piece in compiled_in_pieces(runs, device, why) for result in piece]
    wholly_eager = not why or why.startswith((_ASKED, _TOO_LITTLE, _REFUTED))
    on_kernels = not (wholly_eager or runs[0].task.anatomy)
    if on_kernels and device == "cpu" and not missing_compiler(device):
        with gpu.computing(device):
            return losses.run_on_kernels(runs)
    return [_eagerly(run, device) for run in runs]


def compiled_in_pieces(runs: Sequence[Run], device: str, why: str = "") -> Iterator[list[Result]]:
    """Yield the results in order. A run that has to be eager after all is a piece of its own."""
    with gpu.computing(device):
        if runs[0].task.anatomy:
            found = _train_compiled(runs, device, recorded=device == "cpu" and not why)
        else:
            found = compiled.run_compiled(runs, device)
    piece: list[Result] = []
    for run, result in zip(runs, found, strict=True):
        if isinstance(result, str):
            yield from [piece] if piece else []
            yield [_eagerly(run, device, result)]
            piece = []
        else:
            piece.append(result)
    yield from [piece] if piece else []


def _eagerly(run: Run, device: str, why: str = "") -> Result:
    with gpu.computing(device):
        return gpu.confirmed(run, run_eagerly(run, device, why))


def _train_compiled(runs: Sequence[Run], device: str, recorded: bool) -> list[Result | str]:
    if reason := losses.why_no_kernel(runs[0], device):
        return [reason] * len(runs)
    audit_gradient(runs, device)

    def train(run: Run) -> Result:
        result = stepped.train_recorded(run) if recorded else None
        return gpu.confirmed(run, result or losses.train_compiled(run, device))

    return [train(run) for run in runs]
