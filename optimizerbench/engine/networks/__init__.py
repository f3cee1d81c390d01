"""The compiled engine on a network: a task's kernels serve every optimizer's own, eager step."""

import contextlib

from optimizerbench.engine.networks import packed
from optimizerbench.engine.networks.compiled import CompiledNetwork, why_no_kernel, why_not_compiled
from optimizerbench.engine.training import train
from optimizerbench.records import Result, Run

__all__ = ["train_compiled", "why_no_kernel", "why_not_compiled"]


def train_compiled(run: Run, device: str) -> Result:
    """Train on packed weights if that is the same run, and else on the module's own tensors."""
    if packed.may_be_packed(run, device):
        network = packed.PackedNetwork(run, device)
        with contextlib.suppress(packed.NotCoordinatewise):
            if network.passes_trial(run):
                with packed.Coordinatewise():
                    result = train(run, network, "compiled", device)
                if not result.message:
                    return result
    return train(run, CompiledNetwork(run, device), "compiled", device)
