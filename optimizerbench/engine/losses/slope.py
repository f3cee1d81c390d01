"""A network as an optimizer's recorded step sees it: its gradient is given, like its start."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from optimizerbench.engine.losses.network import CompiledNetwork
from optimizerbench.task import Network


class Slope(Network):
    """While it is recorded, its tensors are a graph's inputs."""

    def __init__(self, network: CompiledNetwork) -> None:
        vars(self).update(vars(network))
        self._network = network
        starts = [p.detach() for p in network.parameters()]
        self._given = {f"start {index}": x for index, x in enumerate(starts)}
        self._given |= {f"gradient {index}": torch.zeros_like(x) for index, x in enumerate(starts)}
        self._given |= {"loss": starts[0].new_zeros(()), "key": network.key}
        self._own = self._from_the_start()

    def given(self) -> dict[str, Tensor]:
        return self._given

    def with_given(self, tensors: Mapping[str, Tensor]) -> "Slope":
        other = copy.copy(self)
        other._given, other.key, other._own = dict(tensors), tensors["key"], []
        return other

    def parameters(self) -> Sequence[nn.Parameter]:
        self._own = self._own or self._from_the_start()
        return self._own

    def loss_of(self, tensors: Sequence[Tensor], draw: Any, again: bool = False) -> Tensor:
        return _Given.apply([self._given["loss"], *self.gradients(self._given)], *tensors)

    def gradients(self, given: Mapping[str, Tensor]) -> list[Tensor]:
        return [given[f"gradient {index}"] for index in range(len(self.shapes))]

    def _from_the_start(self) -> list[nn.Parameter]:
        return [nn.Parameter(self._given[f"start {i}"].clone()) for i in range(len(self.shapes))]


class _Given(torch.autograd.Function):
    """It serves the harness's own `backward()` alone, whose factor is 1."""

    @staticmethod
    def forward(ctx: Any, given: list[Tensor], *parameters: Tensor) -> Tensor:
        loss, *ctx.gradients = given
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, one: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(each.clone() for each in ctx.gradients)
