"""How much work to hand out at once. The estimates size units and never change a result."""

import math
from collections.abc import Sequence

from optimizerbench import engine
from optimizerbench.records import EngineName, Run
from optimizerbench.store import Pair

_UNIT_SECONDS = 3.0
_UNIT_LOSSES = 2**22  # bounds the memory of a unit of very cheap runs
_STEP_SECONDS = {"compiled": (1e-6, 0.4e-9), "eager": (100e-6, 5e-9)}  # fixed, per coordinate
_GPU_SPEEDUP = 50  # a guess, per coordinate


def seconds(run: Run, engine_name: EngineName, device: str = "cpu") -> float:
    """Estimate a run's time on one worker."""
    fixed, per_coordinate = _STEP_SECONDS[engine_name]
    speedup = 1 if device == "cpu" else _GPU_SPEEDUP
    return run.steps * (fixed + per_coordinate * run.task.dim / speedup)


def split(
    pairs: Sequence[Pair], sample: Run, engine_name: EngineName, device: str, least: int
) -> list[Sequence[Pair]]:
    """Cut runs into even units of whole blocks: `least` or more of them, if there are enough."""
    block = engine.block_size(sample, device) if engine_name == "compiled" else 1
    most = min(_UNIT_SECONDS / seconds(sample, engine_name, device), _UNIT_LOSSES / sample.steps)
    count = max(least, math.ceil(len(pairs) / most))
    size = block * math.ceil(len(pairs) / count / block)
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]
