"""Warm-up and decay, applied from outside to the step sizes of any optimizer."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from optimizerbench.records import STEP_SIZES, Entry, Run, Schedule

INNER_STEP_SIZES = ("adam_lr", "adamw_lr", "lr_1d", "muon_lr")
"""Scaled even where no keyword shows them. A pattern would catch state too, such as `last_lr`."""
_WSD_DECAY = 0.2  # the share of the steps


def factor_of(run: Run) -> Callable[[int], float] | None:
    """Return the factor on a run's step sizes by the evaluations spent, or None if it has none."""
    takes = run.entry.recipe.takes_schedule
    schedule = run.schedule if takes == "all" else "constant"
    total, warm = run.steps, round(run.warmup * run.steps)
    if takes == "none" or (schedule == "constant" and not warm):
        return None
    return _factor(schedule, total, warm)


@functools.cache  # The recorder knows a function by its identity.
def _factor(schedule: Schedule, total: int, warm: int) -> Callable[[int], float]:
    def factor(spent: int) -> float:
        if spent < warm:
            return (spent + 1) / warm
        left = (total - spent) / (total - warm)
        match schedule:
            case "linear":
                return left
            case "cosine":
                return (1 - math.cos(math.pi * left)) / 2
            case "wsd":
                return min(1.0, (total - spent) / max(1, round(_WSD_DECAY * total)))
        return 1.0

    return factor


@contextlib.contextmanager
def scaled(optimizer: Any, factor: Any, entry: Entry) -> Iterator[None]:
    """Multiply the step sizes for one update. A change that it makes to one itself is kept."""
    held = [] if factor is None else _step_sizes(optimizer, entry)
    products = [size * factor for _, _, size in held]
    for (place, name, _), product in zip(held, products, strict=True):
        place[name] = product
    yield
    for (place, name, size), product in zip(held, products, strict=True):
        place[name] = size if place[name] is product else place[name] / factor


def _step_sizes(optimizer: Any, entry: Entry) -> list[tuple[dict[str, Any], str, Any]]:
    attributes = getattr(optimizer, "__dict__", {})
    # A library's wrappers share their groups with what they wrap, and a user's may not.
    held = () if entry.code.shipped else attributes.values()
    owners = [optimizer, *(each for each in held if isinstance(each, Optimizer))]
    groups = {id(group): group for each in owners for group in getattr(each, "param_groups", ())}
    return [
        (place, name, place[name])
        for place in (*groups.values(), attributes)
        for name in dict.fromkeys((*STEP_SIZES, *INNER_STEP_SIZES, *entry.recipe.step_sizes))
        if isinstance(place.get(name), int | float | Tensor)
    ]
