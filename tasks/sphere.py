"""Sphere: a round bowl, with its minimum of 0 at z = 0."""

from torch import Tensor


def loss(z: Tensor) -> Tensor:
    return (z * z).sum()
