"""The reference engine: one run at a time, through the loop."""

import numpy as np

from optimizerbench.engine.loop import Loop
from optimizerbench.records import Result, Run, Status
from optimizerbench.task import instance


def run_eagerly(run: Run, device: str, why: str = "") -> Result:
    loop = Loop(run, instance(run.task, run.seed, run.dtype, device))
    loop.drive()
    history = np.full(run.steps, np.inf, run.dtype)
    history[: len(loop.losses)] = loop.losses
    return Result(history, status(history, loop.message), "eager", device, loop.message, why)


def status(history: np.ndarray, message: str = "") -> Status:
    return "failed" if message else "completed" if np.isfinite(history[-1]) else "diverged"
