"""The limited-memory matrix adaptation evolution strategy (Loshchilov, Glasmachers and Beyer)."""

import torch
from torch import Tensor

from optimizerbench.optim.checks import check
from optimizerbench.optim.strategy import Bounds, Seeds, Strategy, default_population, length

_FASTEST = 0.5  # the published rates assume a large d, and pass 1 at a small one


class LMMAES(Strategy):
    """LM-MA-ES: learns a few long directions, on time scales from short to very long.

    A sample passes through d ← (1 - c_j)·d + c_j·m_j·(m_jᵀd) for each direction m_j in turn. The
    whole chain is one triangular system in the directions' inner products, which is solved here
    instead, so the samples are read twice rather than twice per direction.

    Args:
        memory: The number of directions; by default 4 + floor(3 ln d). For the rest see `CMAES`.
    """

    def __init__(
        self,
        mean: Tensor,
        sigma: float | None = None,
        *,
        bounds: Bounds | None = None,
        population: int | None = None,
        seed: Seeds = None,
        memory: int | None = None,
    ) -> None:
        super().__init__(mean, sigma, bounds, population, seed)
        memory = default_population(self.dim) if memory is None else memory
        check({"memory": memory})
        age = torch.arange(memory, dtype=torch.float64)[:, None]
        self._c_sigma = min(_FASTEST, 2 * self.population / self.dim)
        self._c_d = (1.5**-age / self.dim).clamp(max=_FASTEST).to(self._mean)
        self._c_c = (4.0**-age * min(_FASTEST, self.population / self.dim)).to(self._mean)
        self._directions = self._mean.new_zeros(len(self._mean), len(age), self.dim)
        self._prepare()

    def _prepare(self) -> None:
        """Set up the chain as d = shrink · (z + Mᵀu). One more direction joins each generation."""
        rates = self._c_d.clone()
        rates[self.generation :] = 0
        self._shrink = (1 - rates).prod()
        self._gains = rates / (1 - rates)
        self._coupling = self._gains * (self._directions @ self._directions.mT)

    def _colour(self, z: Tensor) -> Tensor:
        u = torch.linalg.solve_triangular(
            -self._coupling, self._project(z), upper=False, unitriangular=True
        )
        return torch.baddbmm(z, u.mT, self._directions).mul_(self._shrink)

    def _whiten(self, y: Tensor) -> Tensor:
        system = self._coupling.clone()
        system.diagonal(dim1=1, dim2=2).add_(1)
        u = torch.linalg.solve_triangular(system, self._project(y), upper=True)
        return torch.baddbmm(y, u.mT, self._directions, alpha=-1).div_(self._shrink)

    def _project(self, rows: Tensor) -> Tensor:
        return self._gains * (self._directions @ rows.mT)

    def _learn(self, z: Tensor) -> Tensor:
        self._path = self._accumulate(self._path, self._recombine(z), self._c_sigma)
        # Directions only stretch. Fed with clipped samples, they grow until the search is lost.
        step = self._recombine(z.mul_(self._inside))
        self._directions = self._accumulate(self._directions, step, self._c_c)
        self._prepare()
        return self._c_sigma / 2 * (length(self._path).square() / self.dim - 1)
