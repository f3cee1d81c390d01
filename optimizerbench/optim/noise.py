"""Noise that can be drawn again from its number, and the ranks that weight it."""

from collections.abc import Sequence

import torch
from torch import Tensor

_SEEDS = 2**32  # the CPU generator keeps 32 bits of a seed
# Odd, so that a run repeats no seed. Its inverse modulo 2**32 is near the golden section, which
# puts the sequences of neighbouring base seeds far apart, and its products are exact in float64.
_DRAW_STRIDE = 1_147_913
_GROUP_STRIDE = 1_779_033_703


def base_seed(seed: int | None) -> int:
    """Return the seed given, or draw one, so that `torch.manual_seed` makes a run repeatable."""
    return int(torch.randint(2**31, ())) if seed is None else seed


def noise_seed(base: int, group: int, draw: int) -> int:
    """Return the seed of one draw; never `base`, which may also have initialised the model."""
    return (base % _SEEDS + _GROUP_STRIDE * group + _DRAW_STRIDE * (draw + 1)) % _SEEDS


class Perturbation:
    """One perturbation, handed out a tensor at a time so that it is never held whole."""

    def __init__(self, seed: int, scale: float) -> None:
        self._seed = seed
        self._scale = scale
        self._generators: dict[torch.device, torch.Generator] = {}

    def like(self, tensor: Tensor) -> Tensor:
        """Return the next piece. It is scaled here, so adding and removing it round alike."""
        device = tensor.device
        if device not in self._generators:
            seed = (self._seed + len(self._generators)) % _SEEDS
            self._generators[device] = torch.Generator(device).manual_seed(seed)
        generator = self._generators[device]
        piece = torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype, device=device)
        return piece.mul_(self._scale)


# Ranks are counted rather than sorted: with no branch on a loss, a step can be traced and compiled.
# Only NaN differs from itself, and it ranks as the worst loss.


def counted_ranks(losses: Sequence[float]) -> list[float]:
    """Return how many of the losses are at most each one: 1 for the best, k for the worst."""
    k = len(losses)
    return [sum(other <= mine for other in losses) + k * (mine != mine) for mine in losses]


def centred_ranks(losses: Sequence[float]) -> list[float]:
    """Return ranks from -1/2 for the best to 1/2 for the worst; ties share, so they sum to 0."""
    k = len(losses)
    missing = sum(loss != loss for loss in losses)
    leads = [
        sum(other < mine for other in losses)
        - sum(other > mine for other in losses)
        + k * (mine != mine)
        - missing
        for mine in losses
    ]
    return [lead / (2 * (k - 1)) for lead in leads]
