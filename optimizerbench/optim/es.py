"""Evolution strategies that need no backpropagation."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizerbench.optim.checks import check
from optimizerbench.optim.noise import centred_ranks
from optimizerbench.optim.perturbed import Group, PerturbedOptimizer


class _GradientFree(PerturbedOptimizer):
    uses_gradients = False

    def _estimates(self, group: Group) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each parameter with its part of the ES estimate, mean(centred rank · Δ)."""
        *earlier, (_, last_weight) = self._replay(group, centred_ranks(group["losses"]))
        for p in self._perturbed(group):
            estimate = self.state[p]["offset"] * last_weight  # the last Δ is still at hand
            for noise, weight in earlier:
                estimate.add_(noise.like(estimate), alpha=weight)
            yield p, estimate


class ES(_GradientFree):
    """Hands the ES estimate, mean(centred rank · Δ_i), as the gradient to a second optimizer.

    `step` needs a closure that returns the loss; `.grad` is neither read nor changed. The second
    optimizer's settings appear in this one's `param_groups`, so a scheduler is attached here.
    `sigma`, `update_period`, `antithetic` and `seed` are those of `ESGD`.

    Args:
        optimizer: The second optimizer's class, or a function that builds it from parameter groups.
        lr: Its learning rate; by default its own.
        **options: Further keywords for it, such as `momentum` or `betas`.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.SGD,
        lr: float | None = None,
        sigma: float = 1e-2,
        update_period: int = 2,
        antithetic: bool = False,
        *,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if not callable(optimizer):
            raise ValueError(f"optimizer must be a class or a function, not {optimizer!r}")
        if lr is not None:
            check({"lr": lr})
            options["lr"] = lr
        self._build = lambda groups: optimizer(groups, **options)
        defaults = {
            "sigma": sigma,
            "update_period": update_period,
            "antithetic": antithetic,
            "seed": seed,
        }
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "optimizer": self.optimizer}

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with the second optimizer's under `optimizer`."""
        return {**super().state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume both optimizers exactly."""
        super().load_state_dict(state_dict)
        self.optimizer.load_state_dict(copy.deepcopy(state_dict["optimizer"]))

    def _start(self, groups: list[Group]) -> None:
        inner_groups = [
            {**_foreign(group), "params": [self._weights(p) for p in group["params"]]}
            for group in groups
        ]
        if hasattr(self, "optimizer"):
            self.optimizer.add_param_group(*inner_groups)
        else:
            self.optimizer: torch.optim.Optimizer = vars(self).pop("_build")(inner_groups)
            self.defaults.update(_foreign(self.optimizer.defaults))
        _copy_settings(self.optimizer.param_groups[-len(groups) :], groups)
        super()._start(groups)

    def _update(self, groups: list[Group]) -> None:
        gradients = {w: w.grad for group in self.optimizer.param_groups for w in group["params"]}
        self.optimizer.zero_grad()
        for group in groups:
            for p, estimate in self._estimates(group):
                self._weights(p).grad = estimate
        _copy_settings(self.param_groups, self.optimizer.param_groups)
        self.optimizer.step()
        _copy_settings(self.optimizer.param_groups, self.param_groups)
        for weights, gradient in gradients.items():
            weights.grad = gradient


_OWN = {*ES.checked, "params", "param_names", "stream", "evaluations", "losses", "applied_sigma"}


def _foreign(group: Group) -> Group:
    """Return the entries of a group that belong to the second optimizer."""
    return {name: value for name, value in group.items() if name not in _OWN}


def _copy_settings(sources: list[Group], targets: list[Group]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.update(_foreign(source))


class EvoAdam(_GradientFree):
    """Evolutionary Adam: the ES estimate feeds the momentum, and the momentum sets the scale.

    With g the ES estimate, m = β1·m + (1 - β1)·g, v = β2·v + (1 - β2)·m̂², and
    θ -= lr · m̂ / (√v̂ + eps), where a hat is Adam's bias correction. `ES` around Adam feeds v
    with g², which is mostly sampling noise and so much the same in every coordinate; here the
    momentum averages that noise first. `step` needs a closure that returns the loss, and no
    gradient. `sigma`, `update_period`, `antithetic` and `seed` are those of `ESGD`.
    """

    checked = (*_GradientFree.checked, "lr", "betas", "eps")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        sigma: float = 1e-2,
        update_period: int = 2,
        antithetic: bool = False,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        seed: int | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "sigma": sigma,
            "update_period": update_period,
            "antithetic": antithetic,
            "betas": betas,
            "eps": eps,
            "seed": seed,
        }
        super().__init__(params, defaults)

    def _update(self, groups: list[Group]) -> None:
        for group in groups:
            for p, estimate in self._estimates(group):
                self._adapt(group, p, estimate)

    def _adapt(self, group: Group, p: Tensor, estimate: Tensor) -> None:
        state = self.state[p]
        if "step" not in state:
            zeros = torch.zeros_like(estimate)
            state.update(step=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
        state["step"] += 1
        beta1, beta2 = group["betas"]
        momentum = state["exp_avg"].lerp_(estimate, 1 - beta1) / (1 - beta1 ** state["step"])
        square = state["exp_avg_sq"].lerp_(momentum * momentum, 1 - beta2)
        scale = (square / (1 - beta2 ** state["step"])).sqrt_().add_(group["eps"])
        self._weights(p).addcdiv_(momentum, scale, value=-group["lr"])
