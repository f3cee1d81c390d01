"""Ackley: a rippled plateau around a narrow funnel, with its minimum of 0 at z = 0."""

import math

import torch
from torch import Tensor


def loss(z: Tensor) -> Tensor:
    square = (z * z).mean()
    # The root has no finite slope at 0, so it is never taken there.
    centre = square == 0
    radius = torch.where(centre, 0, torch.where(centre, 1, square).sqrt())
    # mean cos 2πz - 1 and the two expm1 keep the loss's relative accuracy near the minimum.
    ripple = -2 * (torch.sin(math.pi * (z - z.detach().round())) ** 2).mean()
    # Far out it is the gradient of expm1 that cancels, so exp takes over there.
    funnel = torch.where(radius < 5, torch.expm1(-0.2 * radius), torch.exp(-0.2 * radius) - 1)
    return -20 * funnel - math.e * torch.expm1(ripple)
