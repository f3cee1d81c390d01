"""Tells a difference between two results of one step from rounding.

Most values agree to their last few bits. Where a step amplifies rounding, as the sign of a gradient
near 0 does, it amplifies a nudge of its inputs as well, and that shows how much to allow.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.fx import Node

from optimizerbench.engine.record.tensors import NARROW
from optimizerbench.engine.record.trace import Slot, Trace

Values = Mapping[Slot, Tensor]

_OF_VALUE = {torch.float32: 1e-6, torch.float64: 1e-13}
_OF_SUM = {torch.float32: 2e-4, torch.float64: 1e-10}
"""For a single number, which is often a long sum."""
_MOST_DRIFT = 3e-3
_OF_CHANGE = {torch.float32: 3e-4, torch.float64: 1e-5}
"""Some optimizers compute in float32 whatever the parameters' dtype."""
_OF_OTHERS = 0.1
_NUDGE, _SPREADS = 5, 4
_COARSE_NUDGE = 1e-3
_COARSE = 0.01
_FALL = 0.1
_EXPLOSION = 100


def excess(real: Values, compiled: Values, before: Values, start: Tensor) -> dict[Slot, Tensor]:
    """Return the slots that differ by more than plain rounding, and by how much more."""
    found = {}
    for slot, value in real.items():
        other = compiled[slot]
        value = value.to(other)
        if torch.equal(value, other):
            continue
        precision = _precision(value, start.dtype)
        # ATen's own norm adds in one pass, so over similar values it drifts with their number.
        drift = min(len(start) * torch.finfo(precision).eps / 16, _MOST_DRIFT)
        of_value = _OF_VALUE[precision] if value.numel() > 1 else max(_OF_SUM[precision], drift)
        of_change = max(_OF_CHANGE[precision], drift)
        whole = not value.is_floating_point()
        value, other = (each.double() if whole else each.to(precision) for each in (value, other))
        size = value.abs()
        allowed = size * of_value
        if slot in before:
            size = (value - before[slot].to(value)).abs_()
        # A small change may be the difference of large ones, so it is judged beside the others.
        floor = of_change * _OF_OTHERS * float(size.nan_to_num(0, 0).mean())
        allowed.add_(size, alpha=of_change).add_(floor + torch.finfo(precision).tiny)
        beyond = (value - other).abs_() - (0 if whole else allowed)
        if not beyond.max() <= 0:
            beyond = torch.where(value.isfinite() & other.isfinite(), beyond, _gap(value, other))
            if beyond.max() > 0:
                found[slot] = beyond
    return found


def movement(nudged: Tensor, usual: Tensor, nudge: Tensor | float) -> Tensor:
    """Return the most that a result [run, ...] has moved in any run.

    A nudge that only passes through the step, as that of a parameter does, is not counted.
    """
    nudged, usual = nudged.double(), usual.double()
    return _gap(nudged, usual).minimum(_gap(nudged - nudge, usual)).amax(0)


def unexplained(excesses: Values, movements: Iterable[Values]) -> dict[Slot, Tensor]:
    """Return the excesses that are much larger than any movement that a nudge causes."""
    left = dict(excesses)
    spreads = {slot: torch.zeros_like(each, dtype=torch.float64) for slot, each in left.items()}
    for moved in movements:
        for slot in list(left):
            spread = spreads[slot].clamp_(min=moved[slot])
            allowed = _SPREADS * (spread + spread.median())
            left[slot] = torch.where(excesses[slot] > allowed, excesses[slot], 0)
            if not left[slot].any():
                del left[slot]
        if not left:
            break
    return left


def nudge(values: Tensor, dtype: torch.dtype, number: int) -> None:
    """Change the last bits of [run, ...]: all by one share, as a sum would, and each by its own.

    A tensor of small whole numbers stays as it is, since it counts steps or marks places.
    """
    if not values.is_floating_point():
        return
    counts_up_to = 0.1 / torch.finfo(values.dtype).eps
    if (values == values.round()).all() and (values.abs() < counts_up_to).all():
        return
    size = _COARSE_NUDGE if dtype in NARROW else _NUDGE * _OF_VALUE[_precision(values, dtype)]
    values.mul_(_factors(values.shape, size, number, values.dtype, values.device))


@functools.lru_cache(maxsize=32)
def _factors(
    shape: torch.Size, size: float, number: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Every step of a run is nudged alike, and drawing costs more than the step."""
    generator = torch._C.Generator().manual_seed(number)
    own, shared = (
        torch.empty(each, dtype=torch.float64).uniform_(-size, size, generator=generator)
        for each in (shape, (shape[0], *[1] * (len(shape) - 1)))
    )
    return ((1 + own) * (1 + shared)).to(device, dtype)


def has_narrow_products(trace: Trace) -> bool:
    """Tell whether a graph multiplies matrices that are held in 16 bits."""
    return any(
        str(node.target).split(".")[1].endswith(("mm", "mv"))
        and any(_is_narrow(each) for each in (node, *node.users))
        for node in trace.graph.fx.nodes
        if isinstance(node.target, torch._ops.OpOverload)
    )


def _is_narrow(node: Node) -> bool:
    return node.meta["spec"] is not None and node.meta["spec"].dtype in NARROW


def is_lost(position: Tensor, start: Tensor, losses: Sequence[float]) -> bool:
    """Tell whether a run is so far out that neighbouring floats skip over the task's features.

    Its gradients are then made of rounding alone, which differs between the engines. A run whose
    loss has fallen is where it should be, however far that is from the start.
    """
    spacing = position.abs().max() * torch.finfo(start.dtype).eps
    has_fallen = bool(losses) and losses[-1] < losses[0] - _FALL * abs(losses[0])
    return bool(spacing > _COARSE * start.abs().max().clamp(min=1)) and not has_fallen


def has_exploded(losses: Sequence[float], dtype: str) -> bool:
    """Tell whether squares are about to overflow. Where they do depends on a kernel's order."""
    limit = math.sqrt(torch.finfo(getattr(torch, dtype)).max)
    return bool(losses) and abs(losses[-1]) > max(limit, _EXPLOSION * abs(losses[0]))


def _precision(values: Tensor, dtype: torch.dtype) -> torch.dtype:
    """A 16-bit value is held to float32's standard: its rounding has to be the very same."""
    return torch.float64 if values.dtype == dtype == torch.float64 else torch.float32


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """Two values that are not finite count as equal, and as infinitely far from any other."""
    gap = (a - b).abs_()
    if gap.max() < torch.inf:
        return gap
    neither = ~(a.isfinite() | b.isfinite())
    return gap.nan_to_num(torch.inf, torch.inf).masked_fill(neither, 0)
