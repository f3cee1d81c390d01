"""Rastrigin at a point that is off by N(0, 0.25²) in each coordinate, anew at each evaluation."""

import math

import torch
from torch import Tensor

from optimizerbench.task import Noise


def loss(z: Tensor, noise: Noise) -> Tensor:
    z = z + 0.25 * noise.normal(z.shape)
    return (z * z + 20 * torch.sin(math.pi * (z - z.detach().round())) ** 2).sum()
