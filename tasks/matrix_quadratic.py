"""A quadratic of one matrix, ‖A Z B‖², whose curvature has the form that Shampoo assumes."""

import math

import torch
from torch import Tensor


def shapes(dim: int) -> list[tuple[int, int]]:
    rows = max(side for side in range(1, math.isqrt(dim) + 1) if dim % side == 0)
    if dim > 16 * rows**2:
        raise ValueError(f"{dim} numbers make no matrix that is near square; try a square number")
    return [(rows, dim // rows)]


def data(dim: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def stretch(side: int) -> Tensor:
        """Return a symmetric matrix with random axes, and eigenvalues from 0.1 to 1."""
        axes = torch.linalg.qr(torch.randn(side, side, generator=generator, dtype=torch.float64)).Q
        return axes * torch.logspace(-1, 0, side, dtype=torch.float64) @ axes.T

    ((rows, columns),) = shapes(dim)
    return {"left": stretch(rows), "right": stretch(columns)}


def loss(z: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return ((left @ z @ right) ** 2).sum()
