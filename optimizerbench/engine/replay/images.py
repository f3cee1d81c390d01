"""Small convolutions and poolings for a CPU, with the channels last so that loops vectorise.

A convolution becomes a matrix product, as oneDNN spends half of its time on setting up.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from optimizerbench.engine.replay.rewrites import storing

_MOST_PATCHES = 2**20
"""The numbers in a convolution's matrix of patches. A larger one would not stay in the cache."""
_MOST_TAPS = 25
_FEW_CHANNELS = 4
"""These fill too little of a vector, so their patches are stored row by row of the image."""


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if isinstance(padding, str) or input.dim() != 4 or groups != 1 or _pair(dilation) != (1, 1):
        return None
    taps, stride = math.prod(weight.shape[2:]), _pair(stride)
    if taps > _MOST_TAPS or input.numel() * taps > _MOST_PATCHES * math.prod(stride):
        return None
    patches = _Patches.apply(input.permute(0, 2, 3, 1), weight.shape[2:], stride, _pair(padding))
    found = patches.flatten(3).flatten(0, 2) @ weight.permute(2, 3, 1, 0).flatten(0, 2)
    found = found.unflatten(0, patches.shape[:3])
    return (found if bias is None else found + bias).permute(0, 3, 1, 2).contiguous()


def _pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(value) * (2 // len(value)) if isinstance(value, Sequence) else (value, value)


class _Patches(torch.autograd.Function):
    """From [image, y, x, channel] to [image, y, x, row in the patch, column in it, channel]."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, size: Any, stride: Any, padding: Any) -> Tensor:
        ctx.shape, ctx.stride, ctx.padding = images.shape, stride, padding
        padded = F.pad(images, (0, 0, padding[1], padding[1], padding[0], padding[0]))
        patches = storing()(padded).unfold(1, size[0], stride[0]).unfold(2, size[1], stride[1])
        if images.shape[3] <= _FEW_CHANNELS:
            stored = storing()(patches.permute(4, 5, 3, 0, 1, 2).contiguous())
            return stored.permute(3, 4, 5, 0, 1, 2)
        return storing()(patches.permute(0, 1, 2, 4, 5, 3).contiguous())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        height, width = ctx.shape[1:3]
        (down, across), (top, left) = ctx.stride, ctx.padding
        parts = []
        for row, column in itertools.product(*map(range, gradient.shape[3:5])):
            part = gradient[:, :, None, :, None, row, column]
            part = F.pad(part, (0, 0, 0, across - 1, 0, 0, 0, down - 1)).flatten(3, 4).flatten(1, 2)
            y, x = row - top, column - left
            edges = x, width - x - part.shape[2], y, height - y - part.shape[1]
            parts.append(F.pad(part, (0, 0, *edges)))
        return functools.reduce(operator.add, parts), None, None, None


def max_pool2d(
    input: Tensor, kernel_size: Any, stride: Any = None, *more: Any, **options: Any
) -> Tensor | None:
    """Only for windows that lie side by side."""
    size = _pair(kernel_size)
    plain = _pair(options.pop("dilation", 1)) == (1, 1) and _pair(options.pop("padding", 0)) == (
        0,
        0,
    )
    plain &= not more and not any(options.values()) and _pair(stride or size) == size
    if not plain or input.dim() != 4 or math.prod(size) > _MOST_TAPS:
        return None
    images = input.permute(0, 2, 3, 1)
    for axis, length in ((2, size[1]), (1, size[0])):
        count = images.shape[axis] // length
        images = images.narrow(axis, 0, count * length).unflatten(axis, (count, length))
    return _Largest.apply(images).permute(0, 3, 1, 2).contiguous()


class _Largest(torch.autograd.Function):
    """Of [image, y, row, x, column, channel], over rows and columns. A tie goes to the first."""

    @staticmethod
    def forward(ctx: Any, windows: Tensor) -> Tensor:
        ctx.size = windows.shape[2], windows.shape[4]
        best = windows[:, :, 0, :, 0]
        ctx.place = torch.zeros_like(best, dtype=torch.float32)
        for place, (row, column) in enumerate(itertools.product(*map(range, ctx.size))):
            value = windows[:, :, row, :, column]
            ctx.place, best = torch.where(value > best, place, ctx.place), best.maximum(value)
        ctx.place = storing()(ctx.place)
        return storing()(best)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        places = torch.arange(math.prod(ctx.size)).view(ctx.size[0], 1, -1, 1).float()
        chosen = ctx.place[:, :, None, :, None] == places
        return storing()(torch.where(chosen, gradient[:, :, None, :, None], 0))
