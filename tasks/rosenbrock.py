"""Rosenbrock: a long curved valley, with its minimum of 0 at z = 1."""

from torch import Tensor


def loss(z: Tensor) -> Tensor:
    return (100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2).sum()
