"""Rastrigin: a bowl with a local minimum near every integer point, and 0 at z = 0."""

import math

import torch
from torch import Tensor


def loss(z: Tensor) -> Tensor:
    # 10 - 10 cos 2πz, in a form that does not cancel near the minimum.
    # Taking off the nearest integer is exact, and makes the sine both accurate and fast.
    ripple = 20 * torch.sin(math.pi * (z - z.detach().round())) ** 2
    return (z * z + ripple).sum()
