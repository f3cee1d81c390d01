"""A function of two variables over its box, as the panels draw it."""

from typing import NamedTuple

import numpy as np
import torch

from optimizerbench.errors import InputError
from optimizerbench.task import Instance
from optimizerbench.tools.minimize import minimize

_GRID = 101


class Surface(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    loss: np.ndarray
    lowest: np.ndarray


@torch.no_grad()
def surface_of(problem: Instance) -> Surface:
    """Evaluate the box and a rim around it, where samples near the edge fall."""
    low, high = (float(bound) for bound in problem.bounds)
    rim = 0.1 * (high - low)
    axis = np.linspace(low - rim, high + rim, _GRID)
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    # One point at a time, since a user's loss may branch on its value.
    losses = np.ma.masked_invalid([problem.loss(point).item() for point in torch.tensor(points)])
    if not losses.count():
        raise InputError("the function is not finite anywhere in the box")
    # The grid can miss the floor of a narrow valley or well, so a search goes on from its best.
    lowest = points[losses.argmin()]
    search = {"start": lowest, "sigma": rim, "generations": 40, "array": "torch"}
    found = minimize(problem.loss, bounds=(axis[0], axis[-1]), **search)
    if found.point is not None and found.cost < losses.min():
        lowest = found.point
    return Surface(axis, axis, losses.data.reshape(_GRID, _GRID), lowest)
