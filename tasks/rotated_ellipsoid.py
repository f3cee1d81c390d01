"""An ellipsoid with a condition number of 1e6, rotated so that no coordinate is an axis of it."""

import torch
from torch import Tensor

RADIX = 16


def data(dim: int) -> dict[str, Tensor]:
    side = min(RADIX, dim)
    # Coordinates that fill no block sit a stage out, so they need one more.
    stages = max(1, -(-(dim - 1).bit_length() // 4)) + (dim % side > 0)
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(stages, side, side, generator=generator, dtype=torch.float64)
    weights = torch.logspace(-3, 3, dim, dtype=torch.float64)
    return {"blocks": torch.linalg.qr(draws).Q.contiguous(), "weights": weights}


def loss(z: Tensor, blocks: Tensor, weights: Tensor) -> Tensor:
    # As in an FFT, each stage turns groups of 16 and regroups them: O(d log d) in all.
    for block in blocks:
        filled = len(z) - len(z) % len(block)
        turned = (z[:filled].view(len(block), -1).T @ block).flatten()
        z = torch.cat([z[filled:], turned]) if filled < len(z) else turned
    return (weights * z * z).sum()
