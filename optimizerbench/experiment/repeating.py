"""Tell whether stored runs still come out as they did, whatever the machine and the chaos.

A run that does not repeat exactly is run twice more, from starts that are off by about a hundred
roundings. It differs only if the stored losses are much further away than those twins are.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from optimizerbench.records import STEP_SIZES, Run, as_setting

_NUDGE = 1e-5  # of the box
_MARGIN = 10  # times the twins' distance so far
_ROUNDING = 1e-5  # of each loss
_FLOOR = 10  # roundings of the first loss; below that, a loss may be all rounding


def repeats(run: Run, stored: np.ndarray, history_of: Callable[[Run], np.ndarray]) -> bool:
    fresh = history_of(run)
    if np.array_equal(fresh, stored):
        return True
    twins = [history_of(_nudged(run, sign * _NUDGE)) for sign in (-1, 1)]
    return _within(stored, fresh, twins)


def _nudged(run: Run, share: float) -> Run:
    """Shift a function's start. A network has its own, so there the step size is changed."""
    if run.task.anatomy:
        given = {**run.entry.defaults, **dict(run.entry.fixed), **dict(run.setting)}
        sizes = {k: given[k] * (1 + share) for k in STEP_SIZES if isinstance(given.get(k), float)}
        return dataclasses.replace(run, setting=as_setting(dict(run.setting) | sizes))
    low, high = run.task.box
    shift = share * max(high - low, abs(low), abs(high), 1)
    task = dataclasses.replace(run.task, box=(low + shift, high + shift))
    return dataclasses.replace(run, task=task)


def _within(stored: np.ndarray, fresh: np.ndarray, twins: Sequence[np.ndarray]) -> bool:
    spread = np.maximum.accumulate(np.max([_distance(twin, fresh) for twin in twins], axis=0))
    floor = _FLOOR * np.finfo(fresh.dtype).eps * abs(np.nan_to_num(fresh[0], posinf=0))
    return bool((_distance(stored, fresh, floor) <= _ROUNDING + _MARGIN * spread).all())


def _distance(one: np.ndarray, other: np.ndarray, floor: float = 0) -> np.ndarray:
    """Return relative differences beyond `floor`. An infinite loss counts as the largest number."""
    one, other = (np.nan_to_num(losses).astype(float) / 2 for losses in (one, other))
    size = np.maximum(np.maximum(abs(one), abs(other)), np.finfo(float).tiny)
    return np.maximum(abs(one - other) - floor / 2, 0) / size
