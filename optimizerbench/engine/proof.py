"""Try a GPU against the CPU before `auto` trusts it, and choose the faster path that works."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from optimizerbench.engine import compiled, gpu
from optimizerbench.engine.eager import run_eagerly
from optimizerbench.engine.replay import missing_compiler
from optimizerbench.records import Entry, Result, Run, as_setting
from optimizerbench.task import get_task
from optimizerbench.usercode import source

_STEPS = 2 * 120 + 12
"""Long enough for a chunk of steps to be captured as a CUDA graph and replayed."""
_CLOSE = 1e-4


class Proof(NamedTuple):
    """What a GPU can do. Without a flaw, both engines work on it."""

    flaw: str = ""
    runs_eagerly: bool = True


class Placement(NamedTuple):
    device: str
    why_eager: str = ""
    """Why nothing may be compiled there."""
    notice: str = ""
    """What the user is to hear, once."""


@functools.cache
def prove(device: str, compiling: bool = True) -> Proof:
    """Compute a small run on a GPU, eagerly and then compiled, and compare it with the CPU's."""
    adam = Entry("adam", source.describe("torch.optim:Adam"))
    run = Run(adam, as_setting({"lr": 0.01}), get_task("ackley-1000"), 0, _STEPS)
    with gpu.computing(device), warnings.catch_warnings(action="ignore"):
        expected = run_eagerly(run, "cpu").history
        if flaw := _flaw("eager", lambda: run_eagerly(run, device), expected):
            return Proof(flaw, runs_eagerly=False)
        if not compiling:
            return Proof()
        return Proof(
            missing_compiler(device)
            or _flaw("compiled", lambda: compiled.run_compiled([run], device)[0], expected)
        )


def _flaw(engine: str, compute: Callable[[], Result | str], expected: np.ndarray) -> str:
    try:
        result = compute()
    except Exception as error:
        result = f"{type(error).__name__}: {error}"
    if isinstance(result, str) or result.message:
        cause = result if isinstance(result, str) else result.message
        return f"its {engine} trial run fails ({cause.splitlines()[0]})"
    off = np.abs(result.history / expected - 1).max()
    return "" if off <= _CLOSE else f"its {engine} trial run is {off:.2%} off the CPU's"


def gpus() -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # of a driver that is too old for this torch
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


def place(proofs: Mapping[str, Proof], eager_gpu_is_faster: bool = False) -> Placement:
    """Take the GPUs if they are sound, else one that is, else an eager GPU or the CPU."""
    flawed = {device: proof for device, proof in proofs.items() if proof.flaw}
    if not flawed:
        return Placement("cuda" if proofs else "cpu")
    device, proof = next(iter(flawed.items()))
    said = f"the GPU {device} cannot be {'compiled for' if proof.runs_eagerly else 'used'}"
    said += f", as {proof.flaw}; running"
    if sound := [device for device in proofs if device not in flawed]:
        return Placement(sound[0], "", f"{said} on {sound[0]}")
    eager = [device for device in proofs if proofs[device].runs_eagerly]
    if eager and eager_gpu_is_faster:
        chosen = "cuda" if len(eager) == len(proofs) else eager[0]
        return Placement(chosen, proofs[eager[0]].flaw, f"{said} eagerly on {chosen}")
    return Placement("cpu", "", f"{said} on the CPU")
