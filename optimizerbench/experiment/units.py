"""How much work to hand out at once, and for how long. No estimate here changes a result."""

import math
from collections.abc import Sequence

from optimizerbench.engine import estimated_seconds, goes_together
from optimizerbench.field import squared_side
from optimizerbench.records import EngineName, Run
from optimizerbench.results.store import Pair

_UNIT_SECONDS = 3.0
_UNIT_LOSSES = 2**22  # bounds the memory of a unit of very cheap runs
_LEAST_LIMIT = 120.0
_COMPILING_LIMIT = 300.0
_SLOWEST = 100  # times the estimate
_MATRIX_SECONDS = 1e-9  # for each d³ of a step that factors a d×d matrix


def run_limit(run: Run) -> float:
    """Return the default time limit of one run. On a function it is the same on every machine."""
    seconds = estimated_seconds(run, "eager")
    if anatomy := run.task.anatomy:
        seconds *= max(1, anatomy.measured_seconds / anatomy.seconds)
    factoring = run.steps * _MATRIX_SECONDS * squared_side(run.entry, run.task) ** 3
    return _LEAST_LIMIT + _SLOWEST * seconds + factoring


def unit_limit(runs: Sequence[Run], engine: EngineName, device: str, each: float) -> float:
    """Return how long a worker may stay silent. Eager runs report one by one, but for a batch."""
    if engine == "eager":
        return each * (len(runs) if goes_together(runs[0]) else 1)
    if runs[0].task.anatomy:  # The audit trains the network twice over, too.
        return (len(runs) + 2) * each + _COMPILING_LIMIT
    estimate = len(runs) * estimated_seconds(runs[0], engine, device)
    return each + _COMPILING_LIMIT + _SLOWEST * estimate


def split(
    pairs: Sequence[Pair], sample: Run, each: float, block: int, least: int
) -> list[Sequence[Pair]]:
    """Cut runs of `each` seconds into even units of whole blocks: `least` or more, if it can."""
    most = min(_UNIT_SECONDS / each, _UNIT_LOSSES / sample.steps)
    count = max(least, math.ceil(len(pairs) / most))
    size = block * math.ceil(len(pairs) / count / block)
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]
