"""Rastrigin: a bowl with a local minimum near every integer point, and 0 at z = 0."""

import math

import torch
from torch import Tensor


def loss(z: Tensor) -> Tensor:
    # 10 - 10 cos 2πz, in a form that does not cancel near the minimum.
    ripple = 20 * torch.sin(math.pi * z) ** 2
    return (z * z + ripple).sum()
