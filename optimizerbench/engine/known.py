"""A loss that comes from a kernel with its gradient, and to an optimizer is like any other."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

NO_SECOND_DERIVATIVES = "only the gradient is compiled, and it needs second derivatives"

ShareOut = Callable[[Tensor], Sequence[Tensor | None]]
"""Cuts one vector into the weights' gradients."""


class Unfit(BaseException):
    """Ends a run that the kernels cannot serve. An optimizer's `except Exception` lets it pass."""


def loss(outputs: Sequence[Tensor], weights: Sequence[Tensor], share_out: ShareOut) -> Tensor:
    """Return a copy of a kernel's loss, which leads to its gradient if the kernel gave one."""
    value, *gradient = (each.clone() for each in outputs)
    return _Known.apply([value, *gradient, share_out], *weights) if gradient else value


def backward(loss: Tensor, weights: Sequence[Tensor]) -> None:
    """Do what `loss.backward()` does. A known gradient need not go through autograd for that."""
    with torch._C.DisableTorchFunction():
        node: Any = loss.grad_fn
        if isinstance(node, _Known._backward_cls) and all(map(_takes_as_it_is, weights)):
            for weight, gradient in zip(weights, node.share_out(node.vector), strict=True):
                weight.grad = None if gradient is None else gradient.detach()
            return
    loss.backward()


def is_plain(weight: Tensor) -> bool:
    hooked = weight._backward_hooks or weight._post_accumulate_grad_hooks
    return weight.is_contiguous() and not hooked


def _takes_as_it_is(weight: Tensor) -> bool:
    return weight.requires_grad and weight.grad is None and is_plain(weight)


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, known: list[Any], *weights: Tensor) -> Tensor:
        value, ctx.vector, ctx.share_out = known
        return value

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Unfit(NO_SECOND_DERIVATIVES)
        return None, *ctx.share_out(ctx.vector * scale)
