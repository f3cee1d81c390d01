"""A training task that is cheap enough to tune on thousands of times: it imitates a teacher."""

import torch
from torch import Tensor, nn

BATCH_SIZE = 32


def model() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))


def datasets() -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    draws = torch.Generator().manual_seed(0)
    x, first, second = (torch.randn(*s, generator=draws) for s in ((1280, 16), (16, 16), (16, 8)))
    labels = ((x @ first / 3).tanh() @ second).argmax(1)
    return (x[:1024], labels[:1024]), (x[1024:], labels[1024:])


def loss(model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
