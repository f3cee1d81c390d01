"""CMA-ES with a full and with a diagonal covariance matrix.

Equation numbers are those of Hansen, "The CMA Evolution Strategy: A Tutorial" (2016).
"""

import math

import torch
from torch import Tensor

from optimizerbench.optim.checks import check
from optimizerbench.optim.strategy import Bounds, Seeds, Strategy, effective_size, length

_MATRICES = 5  # the most d×d matrices that a run holds at once


class _Adaptation(Strategy):
    """Step-size control and the evolution path of C."""

    def _set_rates(self, speedup: float = 1.0) -> None:
        n, mu = self.dim, self._mu_eff
        self._c_sigma = (mu + 2) / (n + mu + 5)  # (55)
        self._damping = 1 + 2 * max(0, math.sqrt((mu - 1) / (n + 1)) - 1) + self._c_sigma
        self._c_c = (4 + mu / n) / (n + 4 + 2 * mu / n)  # (56)
        self._c_1 = speedup * 2 / ((n + 1.3) ** 2 + mu)  # (57)
        c_mu = speedup * 2 * (0.25 + mu - 2 + 1 / mu) / ((n + 2) ** 2 + mu)  # (58)
        self._c_mu = min(0.999 - self._c_1, c_mu)  # some of the old C stays, so it keeps full rank
        self._expected_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        self._path_c = torch.zeros_like(self._mean)

    def _follow_paths(self, z_mean: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """Move both paths. Return the change in log σ, and the variance that a stall withheld."""
        self._path = self._accumulate(self._path, z_mean, self._c_sigma)
        ratio = length(self._path) / self._expected_length
        filled = math.sqrt(1 - (1 - self._c_sigma) ** (2 * self.generation))
        stalled = (ratio >= filled * (1.4 + 2 / (self.dim + 1))).to(ratio.dtype)  # 1 - h_σ
        self._path_c = self._accumulate(self._path_c, (1 - stalled) * step, self._c_c)
        withheld = stalled * (self._c_1 * self._c_c * (2 - self._c_c))
        return (ratio - 1) * (self._c_sigma / self._damping), withheld  # (44)


class CMAES(_Adaptation):
    """CMA-ES with a full covariance matrix, for one run or a batch of them.

    C is held as A·M·Aᵀ, where A is the triangular factor that samples are drawn with and M, close
    to the identity, gathers the updates. Only M is ever factorised: that is far cheaper than an
    eigendecomposition of C, and cannot fail however ill-conditioned C becomes.

    Args:
        mean: The start, [d] or [runs, d]. It sets the device and the dtype.
        sigma: The first step size; by default 0.3 times the box's width in each coordinate.
        bounds: (low, high), numbers or tensors. Samples and the mean are clipped to them.
        population: Samples per generation; by default 4 + floor(3 ln d).
        seed: One for the batch, or one for each run; by default from torch's global generator.
        active: Also shrink C along the worst samples, with negative weights.
        max_bytes: Refuse to start if the matrices would need more memory than this.
    """

    def __init__(
        self,
        mean: Tensor,
        sigma: float | None = None,
        *,
        bounds: Bounds | None = None,
        population: int | None = None,
        seed: Seeds = None,
        active: bool = True,
        max_bytes: int = 2**31,
    ) -> None:
        check({"active": active, "max_bytes": max_bytes})
        super().__init__(mean, sigma, bounds, population, seed)
        needed = _MATRICES * self._mean.nbytes * self.dim
        if needed > max_bytes:
            raise ValueError(
                f"full CMA-ES at d = {self.dim:,} needs {needed / 2**30:,.1f} GiB for its "
                f"matrices, over the limit of {max_bytes / 2**30:,.1f} GiB (max_bytes); "
                "sep-CMA-ES and LM-MA-ES need no such matrix"
            )
        self._set_rates()
        self._rank_weights = self._weights.T
        if active:
            self._learns_from = self.population
            self._rank_weights = torch.cat([self._rank_weights, self._negative_weights()])
        # C moves by about c_1 + c_μ a generation, so at large d an old factor serves for several.
        self._refresh_period = max(1, int(1 / (10 * self.dim * (self._c_1 + self._c_mu))))
        self._factor = self._identity()
        self._change = self._identity()

    @property
    def covariance(self) -> Tensor:
        """C, [d, d] or [runs, d, d]. Samples have the covariance σ²·C."""
        factor = (self._factor.mT * self._aspect).mT
        return self._public(factor @ self._change @ factor.mT)

    def _identity(self) -> Tensor:
        return torch.diag_embed(torch.ones_like(self._mean[:, 0]))

    def _negative_weights(self) -> Tensor:
        worst = self._preferences[self._parents :]
        total = min(
            1 + self._c_1 / self._c_mu,  # (50)
            1 + 2 * effective_size(worst) / (self._mu_eff + 2),  # (51)
            (1 - self._c_1 - self._c_mu) / (self.dim * self._c_mu),  # (52)
        )
        return (total * worst / -worst.sum()).to(self._mean)[:, None]  # (53)

    def _colour(self, z: Tensor) -> Tensor:
        return z @ self._factor.mT

    def _whiten(self, y: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor.mT, y, upper=True, left=False)

    def _learn(self, z: Tensor) -> Tensor:
        z_mean = self._recombine(z)
        growth, withheld = self._follow_paths(z_mean, z_mean)
        # A clipped sample was not drawn from C, so its failure says nothing against C.
        weights = self._c_mu * self._rank_weights * (self._inside | (self._rank_weights > 0))
        kept = 1 - self._c_1 - weights.sum(-2, keepdim=True) + withheld
        weighted = z * weights
        worst = z[:, self._parents :]
        weighted[:, self._parents :] *= self.dim / length(worst).square().clamp(min=1e-12)  # (46)
        left = torch.cat([weighted, self._c_1 * self._path_c], 1)
        right = torch.cat([z, self._path_c], 1)
        self._change.mul_(kept).baddbmm_(left.mT, right)  # (47)
        if self.generation % self._refresh_period == 0:
            self._refresh()
        return growth

    def _refresh(self) -> None:
        """Fold M into A. The path is kept in the coordinates of z, so it is carried over."""
        root = torch.linalg.cholesky(self._change)
        self._path_c = torch.linalg.solve_triangular(root, self._path_c.mT, upper=False).mT
        self._factor = (self._factor @ root).clamp_(-self._range, self._range)
        self._factor.diagonal(dim1=1, dim2=2).clamp_(min=1 / self._range)
        self._change.zero_().diagonal(dim1=1, dim2=2).fill_(1)


class SepCMAES(_Adaptation):
    """sep-CMA-ES: a diagonal C, so time and memory grow as d. The arguments are those of `CMAES`.

    With fewer entries to learn, C learns (d + 2) / 3 times as fast (Ros and Hansen, 2008).
    """

    def __init__(
        self,
        mean: Tensor,
        sigma: float | None = None,
        *,
        bounds: Bounds | None = None,
        population: int | None = None,
        seed: Seeds = None,
    ) -> None:
        super().__init__(mean, sigma, bounds, population, seed)
        self._set_rates(speedup=(self.dim + 2) / 3)
        self._deviation = torch.ones_like(self._mean)

    def _colour(self, z: Tensor) -> Tensor:
        return z * self._deviation

    def _whiten(self, y: Tensor) -> Tensor:
        return y / self._deviation

    def _learn(self, z: Tensor) -> Tensor:
        z_mean = self._recombine(z)
        growth, withheld = self._follow_paths(z_mean, self._colour(z_mean))
        kept = 1 - self._c_1 - self._c_mu + withheld
        relative = kept + self._c_mu * self._recombine(z.square_())
        variance = self._deviation.square() * relative + self._c_1 * self._path_c.square()  # (47)
        self._deviation = variance.sqrt_().clamp_(1 / self._range, self._range)
        return growth
