"""Tensors with a noisy quadratic each, so that only an optimizer can link them."""

import dataclasses
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from optimizerbench.records import Role, TaskRecord
from optimizerbench.task import Network
from optimizerbench.task.network import sets_of

ALWAYS = range(2**62)
_DRAWS = 31  # then the noise repeats
_SCALE, _NOISE = 0.3, 0.1


@dataclass(frozen=True)
class Bowl:
    """One tensor and its loss."""

    role: Role
    start: Tensor
    minima: Tensor
    """One for each draw."""
    absent: Container[int] = ()
    """The draws whose loss leaves it out, so that its gradient is None."""
    level: Container[int] = ()
    """The draws at which its gradient is 0."""

    @classmethod
    def drawn(cls, role: Role, shape: Sequence[int], seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        start, minimum, *noise = torch.randn(2 + _DRAWS, *shape, generator=generator)
        return cls(role, _SCALE * start, _SCALE * minimum + _NOISE * torch.stack(noise))

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def zeroed(self) -> Self:
        return self.but(start=torch.zeros_like(self.start))

    def inert(self) -> Self:
        """Return one that adds nothing to any sum of weights, gradients or losses."""
        return self.zeroed().but(level=ALWAYS)

    def mirrored(self, draws: int) -> Self:
        """Return one whose first gradients have the other sign."""
        minima = torch.cat([-self.minima[:draws], self.minima[draws:]])
        return self.but(start=-self.start, minima=minima)

    def ratios(self, points: Tensor) -> Tensor:
        """Return the loss without noise at flat points, as a share of the first."""
        losses = self._losses(points).sum(1)
        return losses / losses[0]

    def lowest(self, points: Tensor) -> float:
        """Return the least such share, of the whole loss or of the median number's."""
        each = self._losses(points)
        typical = (each / each[0]).median(dim=1).values
        return float(min(self.ratios(points).min(), typical.min()))

    def _losses(self, points: Tensor) -> Tensor:
        return (points - self.minima.mean(0).flatten()).square().nan_to_num(math.inf, math.inf)


class Bowls(Network):
    """It stands in for a task's network, so that an optimizer is built as it is for training."""

    def __init__(self, like: TaskRecord, bowls: Mapping[str, Bowl], seed: int, dtype: str) -> None:
        assert like.anatomy
        kind = getattr(torch, dtype)
        self._bowls = [bowl.but(minima=bowl.minima.to(kind)) for bowl in bowls.values()]
        self._own = [nn.Parameter(bowl.start.to(kind, copy=True)) for bowl in self._bowls]
        self.module = nn.ParameterList(self._own)
        self.names = [name for name, _ in self.module.named_parameters()]
        self.shapes = tuple(tuple(p.shape) for p in self._own)
        self.start = torch.cat([p.detach().flatten() for p in self._own])
        self.key = torch.tensor(seed)
        self.training_set, _ = sets_of(like.code)
        self.roles = tuple(bowl.role for bowl in self._bowls)
        anatomy = like.anatomy._replace(roles=self.roles)
        self.task = dataclasses.replace(
            like, dim=len(self.start), shapes=self.shapes, anatomy=anatomy
        )

    def loss_of(self, tensors: Sequence[Tensor], draw: int, again: bool = False) -> Tensor:
        losses = [
            nn.functional.mse_loss(x, bowl.minima[draw % _DRAWS], reduction="sum")
            * (draw not in bowl.level)
            for x, bowl in zip(tensors, self._bowls, strict=True)
            if draw not in bowl.absent
        ]
        return torch.stack(losses).sum()
