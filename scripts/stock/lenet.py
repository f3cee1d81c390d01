"""A model from torch's stock layers: convolutions with pooling."""

import torch
from torch import Tensor, nn

BATCH_SIZE = 32
Labelled = tuple[Tensor, Tensor]


def model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.GroupNorm(4, 16), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(144, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def datasets() -> tuple[Labelled, Labelled]:
    images = torch.randn(2304, 1, 20, 20, generator=torch.Generator().manual_seed(0))
    labels = images.view(-1, 10, 40).sum(2).argmax(1)
    return (images[:2048], labels[:2048]), (images[2048:], labels[2048:])


def loss(model: nn.Module, batch: Labelled) -> Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
