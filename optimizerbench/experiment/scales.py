"""Where the adaptive search stands on an axis, in decades, and the value that this means."""

import math
from typing import Any

from optimizerbench.field.space import Axis, is_number

NO_DECAY = -5.0
"""From here down, weight decay is 0."""
_LIST_DECADES = 4.0  # A list of values is laid out over this length, whatever they are.
_LEAST_SHARE = -5.0
_FARTHEST = 30.0  # float32 holds little more


def limits(axis: Axis) -> tuple[float, float]:
    match axis.kind:
        case "":
            return 0.0, _LIST_DECADES
        case "rate" | "momentum" | "share":
            return min(_LEAST_SHARE, start(axis)), 0.0
        case "weight decay":
            return NO_DECAY, _FARTHEST
    return -_FARTHEST, _FARTHEST


def inside(axis: Axis, position: float) -> float:
    """Bring a position within the limits. A rate that would fall below 0 turns back."""
    low, high = limits(axis)
    turned = -abs(position) if axis.kind in ("rate", "momentum", "share") else position
    return min(max(turned, low), high)


def start(axis: Axis) -> float:
    """Return the position of the usual value: for a list its middle, and for weight decay none."""
    match axis.kind:
        case "":
            return _LIST_DECADES / 2
        case "rate" | "momentum":
            return math.log10(1 - axis.values[0])
        case "weight decay":
            return NO_DECAY
    return math.log10(axis.values[0])


def value(axis: Axis, position: float) -> Any:
    """Values keep four digits, so that a run's key does not hang on a maths library's last one."""
    if not axis.kind:
        values = sorted(axis.values) if all(map(is_number, axis.values)) else axis.values
        return values[min(int(position / _LIST_DECADES * len(values)), len(values) - 1)]
    if axis.kind == "weight decay" and position <= NO_DECAY:
        return 0.0
    power = float(f"{10**position:.4g}")
    return round(1 - power, 12) if axis.kind in ("rate", "momentum") else power
