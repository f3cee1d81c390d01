"""What keeps a run on a GPU the same run as on a CPU."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from optimizerbench.engine.eager import run_eagerly
from optimizerbench.errors import TaskError, raise_if_gpus_fault
from optimizerbench.records import Result, Run
from optimizerbench.task.instance import one_thread

_TRIAL_STEPS = 8

# A CUDA build of torch says this as it compiles for the CPU, wherever it sees a toolkit and no GPU.
logging.getLogger("torch.utils.cpp_extension").addFilter(
    lambda record: not record.getMessage().startswith("No CUDA runtime is found")
)


@contextlib.contextmanager
def computing(device: str) -> Iterator[None]:
    """Set all that a run's numbers depend on in torch's global state, and give it back."""
    with (
        one_thread(),
        torch.enable_grad(),
        contextlib.nullcontext() if device == "cpu" else _full_precision(),
    ):
        yield


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """cuDNN convolves in TF32 by default, and some containers have cuBLAS multiply in it."""
    cudnn: Any = torch.backends.cudnn
    cublas = torch.backends.cuda.matmul
    kinds = cublas, cudnn.conv, cudnn.rnn

    def set_to(precisions: Sequence[str], timed: bool, repeatable: bool) -> None:
        # torch raises if its old flags and its new ones disagree. The old ones alone would leave
        # cuDNN to follow `torch.backends.fp32_precision`.
        cublas.allow_tf32, cudnn.allow_tf32 = (each == "tf32" for each in precisions[:2])
        for kind, precision in zip(kinds, precisions, strict=True):
            kind.fp32_precision = precision
        cudnn.benchmark, cudnn.deterministic = timed, repeatable

    before = [kind.fp32_precision for kind in kinds], cudnn.benchmark, cudnn.deterministic
    set_to(["ieee"] * len(kinds), timed=False, repeatable=True)
    try:
        yield
    finally:
        set_to(*before)


def confirmed(run: Run, result: Result) -> Result:
    """Compute on the CPU a run that has raised on a GPU, since the GPU may be why."""
    if result.device == "cpu" or not result.message:
        return result
    raise_if_gpus_fault(result.message)
    return run_eagerly(run, "cpu", f"on a GPU it raises {result.message}")


def device_for(sample: Run, device: str) -> str:
    """Return the CPU if a run's first steps work only there, and else `device`."""
    return "cpu" if device == "cpu" or _needs_the_cpu(sample, device) else device


@functools.lru_cache(maxsize=256)
def _needs_the_cpu(sample: Run, device: str) -> bool:
    trial = dataclasses.replace(sample, steps=_TRIAL_STEPS, schedule="constant", warmup=0.0)
    with computing(device):
        try:
            result = confirmed(trial, run_eagerly(trial, device))
        except TaskError as error:  # If the GPU is not why, the CPU meets it again.
            raise_if_gpus_fault(str(error))
            return True
    return result.device == "cpu" and not result.message
