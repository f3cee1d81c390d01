"""A task's loss and gradient, compiled once, serve every optimizer's own eager step."""

import contextlib
from collections.abc import Sequence

from optimizerbench.engine import known
from optimizerbench.engine.eager import run_eagerly
from optimizerbench.engine.loop import Loop
from optimizerbench.engine.losses import function, packed, together
from optimizerbench.engine.losses.network import CompiledNetwork, why_no_kernel, why_not_compiled
from optimizerbench.engine.losses.together import goes_together
from optimizerbench.engine.training import train
from optimizerbench.records import Result, Run

__all__ = ["goes_together", "run_on_kernels", "train_compiled", "why_no_kernel", "why_not_compiled"]


def run_on_kernels(runs: Sequence[Run]) -> list[Result]:
    """Compute runs on a function, on the CPU. If anything is amiss, the eager engine does."""
    found = together.run_together(runs) if goes_together(runs[0]) else [None] * len(runs)
    return [result or _alone(run) for run, result in zip(runs, found, strict=True)]


def _alone(run: Run) -> Result:
    if run.entry.convention.gradient != "create-graph":
        loop = Loop(run, function.CompiledFunction(run))
        with contextlib.suppress(known.Unfit):
            loop.drive()
            if not loop.message:
                return loop.result("eager", "cpu", "")
    return run_eagerly(run, "cpu")


def train_compiled(run: Run, device: str) -> Result:
    """Train on packed weights if that is the same run, and else on the module's own tensors."""
    if packed.may_be_packed(run):
        network = packed.PackedNetwork(run, device)
        with contextlib.suppress(known.Unfit):
            if network.plain and network.passes_trial(run):
                with packed.Coordinatewise():
                    result = train(run, network, "compiled", device)
                if not result.message:
                    return result
    try:
        return train(run, CompiledNetwork(run, device), "compiled", device)
    except known.Unfit as unfit:
        return run_eagerly(run, device, str(unfit))
