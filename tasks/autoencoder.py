"""An eight-layer tanh autoencoder that squeezes the images of `fashion` through 8 numbers."""

from itertools import pairwise

import fashion
from torch import Tensor, nn

BATCH_SIZE = 256
WIDTHS = (196, 64, 32, 16, 8)


def stack(widths: tuple[int, ...]) -> nn.Module:
    """Return linear layers with tanh between them, and Glorot's initialisation."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.xavier_uniform_(linear.weight)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.Tanh()]
    return nn.Sequential(*layers[:-1])


def model() -> nn.Module:
    return nn.Sequential(stack(WIDTHS), stack(WIDTHS[::-1]))


def datasets() -> tuple[Tensor, Tensor]:
    (train, _), (validation, _) = fashion.datasets()
    mean = train.mean(0)
    return (train - mean).flatten(1), (validation - mean).flatten(1)


def loss(model: nn.Module, batch: Tensor) -> Tensor:
    """The squared error of an image, summed over its pixels."""
    return (model(batch) - batch).square().sum(1).mean()
