"""A 2-32-32-1 tanh network that learns to tell two spirals apart, on mini-batches of 64."""

import math

import torch
from torch import Tensor

from optimizerbench.task import Noise

DIM = 1185
BOX = (-0.5, 0.5)
SHIFTED = False


def shapes(dim: int) -> list[tuple[int, ...]]:
    return [(32, 2), (32,), (32, 32), (32,), (32,), (1,)]


def data(dim: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    radius = torch.linspace(0.2, 3, 1024, dtype=torch.float64)
    signs = 1 - 2 * (torch.arange(1024, dtype=torch.float64) % 2)
    arm = torch.stack([torch.cos(math.pi * radius), torch.sin(math.pi * radius)], 1)
    scatter = 0.15 * torch.randn(1024, 2, generator=generator, dtype=torch.float64)
    return {"points": (signs * radius)[:, None] * arm + scatter, "signs": signs}


def loss(*weights: Tensor, points: Tensor, signs: Tensor, noise: Noise) -> Tensor:
    w1, b1, w2, b2, w3, b3 = weights
    batch = noise.integers(len(points), (64,))
    hidden = torch.tanh(torch.tanh(points[batch] @ w1.T + b1) @ w2.T + b2)
    return torch.nn.functional.softplus(-signs[batch] * (hidden @ w3 + b3)).mean()
