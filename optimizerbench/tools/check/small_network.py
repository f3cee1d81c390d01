"""The training task of `check`: five tensors, of all four roles."""

import torch
from torch import Tensor, nn

BATCH_SIZE = 64


def model() -> nn.Module:
    return nn.Sequential(
        nn.Embedding(10, 4), nn.Flatten(), nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 3)
    )


def datasets() -> tuple[tuple[Tensor, Tensor], ...]:
    tokens = torch.randint(10, (1088, 3))
    values = torch.randn(10)[tokens] @ torch.randn(3, 3)
    values = values / values.std() + 0.1 * torch.randn_like(values)
    return (tokens[:1024], values[:1024]), (tokens[1024:], values[1024:])


def loss(model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    tokens, values = batch
    return nn.functional.mse_loss(model(tokens), values)
