"""The base of the four optimizers that evaluate a model at perturbed weights.

The parameters hold θ + Δ. Beside each lies one tensor, its `offset`: what the end of the update
will subtract from it, which is Δ plus the descent gathered so far. Only a move in the middle of an
update has to tell the two apart, by drawing Δ again, so with k ≤ 2 no noise is drawn twice.
Counters live in the parameter groups, and each group runs its own cycle.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizerbench.optim.checks import check
from optimizerbench.optim.noise import Perturbation, base_seed, noise_seed

Group = dict[str, Any]


class PerturbedOptimizer(torch.optim.Optimizer):
    """Perturbation, antithetic pairs, seed replay and checkpoints; subclasses add the update."""

    uses_gradients: ClassVar[bool]
    checked: ClassVar[tuple[str, ...]] = ("sigma", "update_period", "antithetic", "seed")
    _constructing = False
    _set_aside: list[Tensor] | None = None
    """The perturbed point, while the model is held at its master weights."""

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        # No weight is touched until every group has been accepted.
        self._constructing = True
        super().__init__(params, {**defaults, "seed": base_seed(defaults["seed"])})
        self._constructing = False
        self._start(self.param_groups)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_set_aside": self._set_aside}

    def add_param_group(self, param_group: Group) -> None:
        """Add a group and perturb it; its first update starts with the next evaluation."""
        self._require_noise("add_param_group")
        settings = {**self.defaults, **param_group}
        check({name: settings[name] for name in self.checked})
        period = int(settings["update_period"])
        if settings["antithetic"] and period % 2:
            raise ValueError(f"antithetic pairs need an even update_period, not {period}")
        if period < 2 and self._compares_losses(settings):
            raise ValueError("update_period must be 2 or more, since losses are ranked")
        super().add_param_group(param_group)
        for name in ("update_period", "seed"):
            if not isinstance(param_group[name], int):
                param_group[name] = int(param_group[name])
        param_group.update(stream=len(self.param_groups) - 1, evaluations=0, losses=(0.0,) * period)
        if not self._constructing:
            self._start([param_group])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take in one evaluation and move to the next point; every k-th call is an update."""
        self._require_noise("step")
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            self._record(loss)
            self._read_narrow()
            finished = [group for group in self.param_groups if self._advance(group)]
            if finished:
                self._update(finished)
            for group in finished:
                self._perturb(group)
            self._write_narrow()
        return loss

    @torch.no_grad()
    def master_parameters(self) -> list[Tensor]:
        """Return the unperturbed weights as new tensors, in parameter order."""
        masters = {}
        for group in () if self._set_aside else self.param_groups:
            masters.update({p: master.to(p.dtype) for p, master in self._masters(group)})
        return [masters[p] if p in masters else p.clone() for p in self._parameters()]

    @contextmanager
    def master_weights(self) -> Iterator[None]:
        """Hold the model at its master weights, to evaluate or save it; training is unaffected."""
        outer, before = self._set_aside, self._copies()
        self._assign(self.master_parameters())
        self._set_aside = outer or before
        try:
            yield
        finally:
            self._set_aside = outer
            self._assign(before)

    @torch.no_grad()
    def remove_noise(self) -> None:
        """Leave the model at its master weights, dropping an unfinished update.

        This is for the end of training. If it goes on, the next update is made without noise.
        """
        self._require_noise("remove_noise")
        for group in self.param_groups:
            for p, master in self._masters(group):
                p.copy_(self._weights(p).copy_(master))
                self.state[p]["offset"].zero_()
            group["evaluations"] += -group["evaluations"] % group["update_period"]
            group["applied_sigma"] = 0.0

    def state_dict(self) -> dict[str, Any]:
        """Return torch's state, and under `point` the perturbed parameters that it belongs to.

        Constructing an optimizer perturbs the model. Without the point, a resumed run would depend
        on whether the model was loaded before or after that.
        """
        return {**super().state_dict(), "point": self._set_aside or self._copies()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume exactly, which also puts the parameters back at the saved perturbed point."""
        self._require_noise("load_state_dict")
        params = self._parameters()
        if [p.shape for p in state_dict.get("point", ())] != [p.shape for p in params]:
            raise ValueError(f"this is not the state of a {type(self).__name__} of these shapes")
        copies = {p: self._weights(p) for p in self._narrow()}
        super().load_state_dict(state_dict)
        self._assign(state_dict["point"])
        # torch rounds state to the parameter's dtype, and shares its memory with the dict.
        for index, saved in state_dict["state"].items():
            p = params[index]
            for name, value in saved.items():
                if isinstance(value, Tensor):
                    self.state[p][name] = value.to(p.device, _wide(p), copy=True)
        # A second optimizer may hold the float32 copies, so they keep their identity.
        for p, weights in copies.items():
            self.state[p]["float32"] = weights.copy_(self._weights(p))

    def _require_noise(self, method: str) -> None:
        if self._set_aside:
            raise RuntimeError(
                f"{method}() cannot be called inside master_weights(), nor on a copy of the "
                "optimizer that was made there; its state_dict() can be loaded into a new one"
            )

    def _compares_losses(self, group: Group) -> bool:
        """Say whether an update needs two losses or more to mean anything."""
        return True

    def _needs_loss(self, group: Group) -> bool:
        return True

    def _gather(self, group: Group) -> None:
        """Add this evaluation's share of the descent to the offsets."""

    def _update(self, groups: list[Group]) -> None:
        """Move the weights, which are unperturbed for the moment, at the end of an update."""

    @torch.no_grad()
    def _start(self, groups: list[Group]) -> None:
        for group in groups:
            self._perturb(group)
        self._write_narrow()

    def _record(self, loss: Any) -> None:
        groups = [group for group in self.param_groups if self._needs_loss(group)]
        if not groups:
            return
        if loss is None:
            raise ValueError(
                f"{type(self).__name__} needs the loss: call step(closure) with a closure that "
                "returns it, such as step(lambda: loss)"
            )
        value = float(loss)
        for group in groups:
            group["losses"] = (*group["losses"][1:], value)

    def _advance(self, group: Group) -> bool:
        """Count one evaluation. If it ends an update, say so and leave the weights unperturbed."""
        finished = (group["evaluations"] + 1) % group["update_period"] == 0
        if not finished:
            self._move_on(group)
        self._gather(group)
        group["evaluations"] += 1
        if finished:
            for p in self._perturbed(group):
                self._weights(p).sub_(self.state[p]["offset"])
        return finished

    def _perturb(self, group: Group) -> None:
        """Begin an update. Its σ and the set of parameters that it trains are fixed here."""
        group["applied_sigma"] = group["sigma"]
        noise = self._noise(group, group["evaluations"])
        # Without backpropagation, requires_grad marks frozen layers only if some layer has it.
        everything = not (self.uses_gradients or any(p.requires_grad for p in self._parameters()))
        for p in group["params"]:
            self.state.get(p, {}).pop("offset", None)
            if p.requires_grad or (everything and p.is_floating_point()):
                weights = self._weights(p)
                self.state[p]["offset"] = noise.like(weights)
                weights.add_(self.state[p]["offset"])

    def _move_on(self, group: Group) -> None:
        """Swap the perturbation for the next one of the same update."""
        count = group["evaluations"]
        mirror = group["antithetic"] and count % 2 == 0
        current = self._current(group)
        following = self._noise(group, count + 1)
        for p in self._perturbed(group):
            self._take_off(p, current(p), mirror)
            if not mirror:
                self._put_on(p, following.like(self._weights(p)))

    def _take_off(self, p: Tensor, delta: Tensor, mirror: bool) -> None:
        # Two subtractions pass through θ itself, so they round less than one of 2Δ would.
        weights = self._weights(p).sub_(delta)
        if mirror:
            weights.sub_(delta)
        self.state[p]["offset"].sub_(delta, alpha=2 if mirror else 1)

    def _put_on(self, p: Tensor, delta: Tensor) -> None:
        self._weights(p).add_(delta)
        self.state[p]["offset"].add_(delta)

    def _current(self, group: Group) -> Callable[[Tensor], Tensor]:
        """Return a function that gives the present Δ of each perturbed parameter, in order."""
        if not self.uses_gradients or group["evaluations"] % group["update_period"] == 0:
            return lambda p: self.state[p]["offset"]
        noise = self._noise(group, group["evaluations"])
        return lambda p: noise.like(self._weights(p))

    def _masters(self, group: Group) -> Iterator[tuple[Tensor, Tensor]]:
        current = self._current(group)
        return ((p, self._edited(p) - current(p)) for p in self._perturbed(group))

    def _noise(self, group: Group, evaluation: int) -> Perturbation:
        """Return the Δ of the group's n-th evaluation."""
        draw, scale = evaluation, group["applied_sigma"]
        if group["antithetic"] and evaluation % 2 == 1:
            draw, scale = evaluation - 1, -scale
        return Perturbation(noise_seed(group["seed"], group["stream"], draw), scale)

    def _replay(self, group: Group, ranks: Sequence[float]) -> list[tuple[Perturbation, float]]:
        """Return mean(rank · Δ) over the update just ended, as terms; a ± pair makes one term."""
        k = len(ranks)
        first = group["evaluations"] - k
        if group["antithetic"]:
            weights = {i: ranks[i] - ranks[i - 1] for i in range(1, k, 2)}
        else:
            weights = dict(enumerate(ranks))
        return [(self._noise(group, first + i), weight / k) for i, weight in weights.items()]

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _copies(self) -> list[Tensor]:
        return [p.detach().clone() for p in self._parameters()]

    def _perturbed(self, group: Group) -> list[Tensor]:
        return [p for p in group["params"] if "offset" in self.state.get(p, ())]

    @torch.no_grad()
    def _assign(self, values: Sequence[Tensor]) -> None:
        for p, value in zip(self._parameters(), values, strict=True):
            p.copy_(value)

    def _weights(self, p: Tensor) -> Tensor:
        """Return the tensor to compute on: the parameter, or the float32 copy of a 16-bit one."""
        if p.dtype == _wide(p):
            return p
        if "float32" not in self.state[p]:
            self.state[p]["float32"] = p.detach().float()
        return self.state[p]["float32"]

    def _edited(self, p: Tensor) -> Tensor:
        """Return `_weights`, with whatever the caller has since written into the parameter."""
        weights = self._weights(p)
        return p if weights is p else torch.where(weights.to(p.dtype) == p, weights, p)

    def _narrow(self) -> list[Tensor]:
        return [p for p, state in self.state.items() if "float32" in state]

    def _read_narrow(self) -> None:
        for p in self._narrow():
            self._weights(p).copy_(self._edited(p))

    def _write_narrow(self) -> None:
        for p in self._narrow():
            p.copy_(self._weights(p))


def _wide(p: Tensor) -> torch.dtype:
    return torch.float32 if p.dtype in (torch.float16, torch.bfloat16) else p.dtype
