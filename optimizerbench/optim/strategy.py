"""Ask and tell for the CMA family: sampling, bounds, selection and the mean.

Equation numbers are those of Hansen, "The CMA Evolution Strategy: A Tutorial" (2016). A subclass
supplies the linear map from z ~ N(0, I) to y ~ N(0, C), its inverse, and how it learns. State has
a leading axis of runs, and vectors are rows, [runs, 1, d], so that they broadcast over samples.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from optimizerbench.optim.checks import check
from optimizerbench.optim.noise import base_seed, noise_seed

Bounds = tuple[Any, Any]
Seeds = int | Sequence[int] | None


class Strategy(ABC):
    """What `CMAES`, `SepCMAES` and `LMMAES` share."""

    def __init__(
        self,
        mean: Tensor,
        sigma: float | None,
        bounds: Bounds | None,
        population: int | None,
        seed: Seeds,
    ) -> None:
        mean = _checked_mean(mean)
        self._batched = mean.dim() == 2
        self.dim = mean.shape[-1]
        population = default_population(self.dim) if population is None else population
        check({"population": population})
        self.population = int(population)
        self.generation = 0
        self._box = None if bounds is None else checked_box(bounds, mean)
        self._mean = self._clip(mean.reshape(-1, 1, self.dim).clone())
        self._sigma, self._aspect = _initial_spread(sigma, self._box, self._mean)
        self._generators = _generators(seed, self._mean)
        self._samples: Tensor | None = None
        self._inside = mean.new_ones((), dtype=torch.bool)  # which ranked samples were not clipped
        self._path = torch.zeros_like(self._mean)
        # Long after convergence selection is random, and σ and C wander. Factors of C stay within
        # this ratio of 1, and σ within its square, so that no product overflows.
        self._range = torch.finfo(mean.dtype).max ** 0.25

        self._parents = self.population // 2
        ranks = torch.arange(1, self.population + 1, dtype=torch.float64)
        self._preferences = math.log(self._parents + 0.5) - ranks.log()  # (49)
        best = self._preferences[: self._parents]
        self._mu_eff = effective_size(best)
        self._weights = (best / best.sum()).to(mean)[None]
        self._learns_from = self._parents

    @property
    def mean(self) -> Tensor:
        """The centre of the search distribution, [d] or [runs, d]."""
        return self._public(self._mean[:, 0].clone())

    @property
    def sigma(self) -> Tensor:
        """The step size, [] or [runs]."""
        return self._public(self._sigma[:, 0, 0].clone())

    def ask(self) -> Tensor:
        """Return a new generation inside the bounds, [population, d] or [runs, population, d]."""
        # torch draws float32 several times faster than float64, and noise needs no more digits.
        z = self._mean.new_empty(len(self._mean), self.population, self.dim, dtype=torch.float32)
        for part, generator in zip(z.chunk(len(self._generators)), self._generators, strict=True):
            part.normal_(generator=generator)
        self._samples = z
        y = self._colour(z.to(self._mean))
        points = torch.addcmul(self._mean, y, self._sigma * self._aspect, out=y)  # (38)-(40)
        return self._public(self._clip(points))

    def tell(self, losses: Tensor | Sequence[Any]) -> None:
        """Learn from the losses of the last `ask()`, in its order. NaN ranks last."""
        if self._samples is None:
            raise RuntimeError("each tell() must follow an ask()")
        z = self._ranked(self._samples, losses).to(self._mean)
        self._samples = None
        unit = self._sigma * self._aspect
        y = self._colour(z)
        if self._box is not None:
            drawn, y = y, y.clamp(*((edge - self._mean) / unit for edge in self._box))
            z = self._repair(z, torch.sub(y, drawn, out=drawn))
        self._mean = self._clip(torch.addcmul(self._mean, self._recombine(y), unit))  # (41), (42)
        self.generation += 1
        growth = self._learn(z).clamp(max=1).exp()
        self._sigma = (self._sigma * growth).clamp(self._range**-2, self._range**2)

    @abstractmethod
    def _colour(self, z: Tensor) -> Tensor:
        """Map rows from N(0, I) to new rows from N(0, C)."""

    @abstractmethod
    def _whiten(self, y: Tensor) -> Tensor:
        """Undo `_colour`."""

    @abstractmethod
    def _learn(self, z: Tensor) -> Tensor:
        """Adapt to the samples, best first, and return the change in log σ, [runs, 1, 1]."""

    def _ranked(self, z: Tensor, losses: Tensor | Sequence[Any]) -> Tensor:
        if not isinstance(losses, Tensor):
            losses = torch.tensor(losses, dtype=torch.float64)
        shape = list(self._public(z).shape[:-1])
        if list(losses.shape) != shape:
            raise ValueError(f"losses must have the shape {shape}, not {list(losses.shape)}")
        order = losses.reshape(len(z), -1).argsort(stable=True)[:, : self._learns_from].to(z.device)
        rows = order + self.population * torch.arange(len(z), device=z.device)[:, None]
        return z.flatten(0, 1).index_select(0, rows.flatten()).view(len(z), -1, self.dim)

    def _repair(self, z: Tensor, correction: Tensor) -> Tensor:
        """Learn from the steps as clipped: as drawn, they push at a bound until σ blows up.

        A clipped step can be very unlikely under C, so it is made no longer than the drawn one.
        """
        self._inside = length(correction) == 0
        if self._inside.all():
            return z
        repaired = self._whiten(correction).add_(z)
        repaired.mul_((length(z) / length(repaired)).clamp(max=1)).nan_to_num_()
        # The others keep their bits and their layout, or a run would hang on its company.
        return torch.where(self._inside, z, repaired, out=z)

    def _recombine(self, rows: Tensor) -> Tensor:
        return self._weights @ rows[:, : self._parents]

    def _accumulate(self, path: Tensor, step: Tensor, rate: Any) -> Tensor:
        """Fade an evolution path and add a mean step; without selection it stays N(0, I)."""
        return (1 - rate) * path + (rate * (2 - rate) * self._mu_eff) ** 0.5 * step  # (43), (45)

    def _clip(self, points: Tensor) -> Tensor:
        return points if self._box is None else points.clamp_(*self._box)

    def _public(self, value: Tensor) -> Tensor:
        return value if self._batched else value[0]


def default_population(dim: int) -> int:
    return 4 + int(3 * math.log(dim))  # (48)


def effective_size(weights: Tensor) -> float:
    return float(weights.sum() ** 2 / weights.square().sum())


def length(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1, keepdim=True)


def _checked_mean(mean: Tensor) -> Tensor:
    mean = torch.as_tensor(mean).detach()
    if mean.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"mean must be float32 or float64, not {mean.dtype}")
    if mean.dim() not in (1, 2) or mean.numel() == 0:
        raise ValueError(f"mean must have the shape [d] or [runs, d], not {list(mean.shape)}")
    if not mean.isfinite().all():
        raise ValueError("mean must be finite")
    return mean


def checked_box(bounds: Bounds, mean: Tensor) -> tuple[Tensor, Tensor]:
    try:
        low, high = (
            torch.as_tensor(edge, dtype=mean.dtype, device=mean.device)
            .detach()
            .expand_as(mean)
            .reshape(-1, 1, mean.shape[-1])
            .contiguous()
            for edge in bounds
        )
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"bounds must be (low, high), each a number or of the shape {list(mean.shape)}"
        ) from error
    if not (low < high).all():
        raise ValueError("each lower bound must be below its upper bound")
    return low, high


def _initial_spread(
    sigma: float | None, box: tuple[Tensor, Tensor] | None, mean: Tensor
) -> tuple[Tensor, Tensor | float]:
    """Return σ, and each coordinate's share of it, which follows the box if σ does."""
    if sigma is not None:
        check({"sigma": sigma}, positive=True)
        if sigma > torch.finfo(mean.dtype).max:
            raise ValueError(f"sigma must be within the range of {mean.dtype}, not {sigma!r}")
        return mean.new_full((len(mean), 1, 1), float(sigma)), 1.0
    if box is None or not (width := box[1] - box[0]).isfinite().all():
        raise ValueError("give sigma, or finite bounds to take it from")
    widest = width.amax(-1, keepdim=True)
    return 0.3 * widest, width / widest


def _generators(seed: Seeds, mean: Tensor) -> list[torch.Generator]:
    """Return one generator for the whole batch, or one for each run."""
    seeds: list[Any] = list(seed) if isinstance(seed, Iterable) else [base_seed(seed)]
    if isinstance(seed, Iterable) and len(seeds) != len(mean):
        raise ValueError(f"there are {len(seeds)} seeds for {len(mean)} runs")
    for each in seeds:
        check({"seed": each})
    return [torch.Generator(mean.device).manual_seed(noise_seed(int(s), 0, 0)) for s in seeds]
