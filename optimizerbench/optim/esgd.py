"""Gradient descent at perturbed weights, alone and mixed with an evolution strategy."""

from torch.optim.optimizer import ParamsT

from optimizerbench.optim.noise import centred_ranks, counted_ranks
from optimizerbench.optim.perturbed import Group, PerturbedOptimizer


class _PerturbedDescent(PerturbedOptimizer):
    uses_gradients = True
    checked = (*PerturbedOptimizer.checked, "lr", "loss_scaling", "loss_decay")

    def _descend(self, group: Group, share: float) -> None:
        rate = group["lr"] * share / group["update_period"]
        if group["loss_scaling"]:
            rate = rate * _loss_scale(group)
        for p in self._perturbed(group):
            if p.grad is not None:
                self.state[p]["offset"].add_(p.grad, alpha=rate)


def _loss_scale(group: Group) -> float:
    """Update the running mean of |loss| and return its ratio to |loss|, or 1 at a loss of 0."""
    loss, decay = abs(group["losses"][-1]), group["loss_decay"]
    total, weight = group.get("running_loss", (0.0, 0.0))
    total, weight = group["running_loss"] = decay * total + loss, decay * weight + 1
    zero = loss == 0
    return (total / weight * (1 - zero) + zero) / (loss + zero)


class ESGD(_PerturbedDescent):
    """Evolutionary SGD: θ -= lr · mean ∇L(θ + Δ_i), over k = `update_period` evaluations.

    The mean estimates the gradient of the loss smoothed by a Gaussian of width `sigma`. From
    construction on the parameters hold θ + Δ_i; see `master_weights` and `remove_noise` for θ.

    Args:
        lr: The step size. Each gradient is weighted by the value in force at its own `step()`.
        sigma: The standard deviation of Δ in each coordinate.
        update_period: Calls of `step()` per update.
        antithetic: Use each Δ twice, with opposite signs.
        loss_scaling: Multiply each gradient by running_mean(loss) / loss. Needs a closure.
        loss_decay: The decay of that running mean.
        seed: The seed of the noise; by default one number from torch's global generator.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        sigma: float = 1e-2,
        update_period: int = 2,
        antithetic: bool = False,
        *,
        loss_scaling: bool = False,
        loss_decay: float = 0.9,
        seed: int | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "sigma": sigma,
            "update_period": update_period,
            "antithetic": antithetic,
            "loss_scaling": loss_scaling,
            "loss_decay": loss_decay,
            "seed": seed,
        }
        super().__init__(params, defaults)

    def _compares_losses(self, group: Group) -> bool:
        return False

    def _needs_loss(self, group: Group) -> bool:
        return group["loss_scaling"]

    def _gather(self, group: Group) -> None:
        self._descend(group, 1.0)


class ESESGD(_PerturbedDescent):
    """ES + ESGD: θ -= lr · mean(α · R_i · Δ_i + (1 - α) · ∇L(θ + Δ_i)).

    R_i counts the update's losses that are at most the i-th. `step` needs a closure that returns
    the loss. A missing gradient counts as zero. Other arguments are those of `ESGD`.

    Args:
        alpha: The share of the evolution strategy, from 0 (ESGD) to 1.
        centred: Use ranks from -1/2 to 1/2, which add no drift of their own, instead of 1 to k.
    """

    checked = (*_PerturbedDescent.checked, "alpha", "centred")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        sigma: float = 1e-2,
        update_period: int = 2,
        antithetic: bool = False,
        *,
        alpha: float = 0.5,
        centred: bool = False,
        loss_scaling: bool = False,
        loss_decay: float = 0.9,
        seed: int | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "sigma": sigma,
            "update_period": update_period,
            "antithetic": antithetic,
            "alpha": alpha,
            "centred": centred,
            "loss_scaling": loss_scaling,
            "loss_decay": loss_decay,
            "seed": seed,
        }
        super().__init__(params, defaults)

    def _compares_losses(self, group: Group) -> bool:
        return group["centred"]

    def _gather(self, group: Group) -> None:
        self._descend(group, 1 - group["alpha"])

    def _update(self, groups: list[Group]) -> None:
        for group in groups:
            ranks = (centred_ranks if group["centred"] else counted_ranks)(group["losses"])
            rate = group["lr"] * group["alpha"]
            for noise, weight in self._replay(group, ranks):
                for p in self._perturbed(group):
                    weights = self._weights(p)
                    weights.sub_(noise.like(weights), alpha=rate * weight)
