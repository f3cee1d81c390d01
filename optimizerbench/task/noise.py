"""Random numbers that are a pure function of a key, a draw and a position.

They are plain integer arithmetic on tensors, so they are the same on every device and engine, and
fuse with whatever uses them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_LOW_31 = 2**31 - 1


def fold(key: Tensor, number: Any) -> Tensor:
    """Derive a new 31-bit key from a key and a whole number. No product here overflows."""
    key = key ^ number
    key = (key ^ (key >> 31)) & _LOW_31
    for multiplier in (0x7FEB352D, 0x2C1B3C6D, 0x297A2D39):
        key = (key * multiplier + 0x3C6EF372) & _LOW_31
        key = key ^ (key >> 15)
    return key


class Noise:
    """A stream of draws. A task whose loss has a `noise` argument gets one per evaluation."""

    def __init__(self, key: Tensor, dtype: torch.dtype) -> None:
        self._key, self._dtype, self._draws = key, dtype, 0

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Draw from the open interval (0, 1)."""
        return self._unit(self._bits(shape))

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Draw from N(0, 1), by Box and Muller's method."""
        bits = self._bits(shape)
        radius = (-2 * self._unit(bits).log()).sqrt()
        turn = (_stir(bits, 16) * 0x2C1B3C6D).to(self._dtype) * 2**-32
        return radius * torch.sin(math.pi * (turn - turn.round()))

    def integers(self, high: int, shape: Sequence[int]) -> Tensor:
        """Draw whole numbers from 0 to `high` - 1, such as the rows of a mini-batch."""
        return ((self._bits(shape).double() / 2**32 + 0.5) * high).long()

    def _bits(self, shape: Sequence[int]) -> Tensor:
        """Return 32 bits per position, the high ones the best."""
        first, second = (fold(self._key, 2 * self._draws + half).int() for half in (0, 1))
        self._draws += 1
        position = torch.arange(math.prod(shape), dtype=torch.int32, device=self._key.device)
        bits = (position.view(tuple(shape)) ^ first) * 0x7FEB352D
        bits = (_stir(bits, 16) ^ second) * 0x297A2D39
        return _stir(bits, 15) * 0x46CA68B5

    def _unit(self, bits: Tensor) -> Tensor:
        return (bits >> 9).to(self._dtype) * 2**-23 + (0.5 + 2**-24)


def _stir(bits: Tensor, shift: int) -> Tensor:
    return bits ^ ((bits >> shift) & (2 ** (32 - shift) - 1))
