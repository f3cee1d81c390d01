"""A convolutional network with batch norm and dropout that sorts Fashion-MNIST at 14×14."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH_SIZE = 128
Labelled = tuple[Tensor, Tensor]


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def model() -> nn.Module:
    return nn.Sequential(
        block(1, 16, stride=2),
        block(16, 16, stride=2),
        block(16, 32, stride=1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(32, 10),
    )


def read(part: str) -> Labelled:
    folder = Path(__file__).parent / "data"
    images = torch.from_numpy(np.load(folder / f"fashion-{part}-images.npy"))
    labels = torch.from_numpy(np.load(folder / f"fashion-{part}-labels.npy"))
    return images.unsqueeze(1) / 255, labels.long()


def datasets() -> tuple[Labelled, Labelled]:
    return read("train"), read("validation")


def loss(model: nn.Module, batch: Labelled) -> Tensor:
    images, labels = batch
    return F.cross_entropy(model(images), labels)


def metric(model: nn.Module, batch: Labelled) -> Tensor:
    """Accuracy."""
    images, labels = batch
    return (model(images).argmax(1) == labels).float().mean()
