"""A model from torch's stock layers that the engine was not tuned to: a residual perceptron."""

import torch
from torch import Tensor, nn

BATCH_SIZE = 64
Pairs = tuple[Tensor, Tensor]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def block() -> nn.Module:
    return Residual(nn.LayerNorm(64), nn.Linear(64, 128), nn.SiLU(), nn.Linear(128, 64))


def model() -> nn.Module:
    return nn.Sequential(nn.Linear(20, 64), block(), block(), block(), nn.Linear(64, 4))


def datasets() -> tuple[Pairs, Pairs]:
    x = torch.randn(4608, 20, generator=torch.Generator().manual_seed(0))
    y = (x[:, :4] * x[:, 4:8]).tanh()
    return (x[:4096], y[:4096]), (x[4096:], y[4096:])


def loss(model: nn.Module, batch: Pairs) -> Tensor:
    return nn.functional.huber_loss(model(batch[0]), batch[1])
