"""What a training script expects of any torch optimizer: checkpoints, closures and `zero_grad`."""

import dataclasses
import io
import random
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import torch

from optimizerbench.engine.methods import Method
from optimizerbench.records import Entry
from optimizerbench.tools.check.bench import SAME, UPDATES, USUAL, Bench
from optimizerbench.tools.check.verdicts import Judgement, failure
from optimizerbench.tools.check.walks import Walk

_SAVED_AT = 7  # a prime, so it falls inside any short cycle of the optimizer's


def resumes(bench: Bench) -> Judgement:
    """A new optimizer on new tensors gets the checkpoint. The global generators are restored."""
    file, kept = io.BytesIO(), dict[str, Any]()

    def save(method: Method) -> None:
        if method.updates != _SAVED_AT:
            return
        if all(hasattr(method.optimizer, name) for name in ("state_dict", "load_state_dict")):
            torch.save(method.optimizer.state_dict(), file, pickle_module=cloudpickle)
            kept["gradients"] = [_copy(p.grad) for p in method.params]
            kept["parameters"] = method.params  # No new tensor may take the address of one.
            kept["weights"] = [p.detach().clone() for p in method.params]
            _reseed()

    def load(method: Method) -> None:
        if method.updates:
            return
        saved = zip(method.params, kept["weights"], kept["gradients"], strict=True)
        for p, weights, gradient in saved:
            p.detach().copy_(weights)
            p.grad = gradient
        file.seek(0)
        method.optimizer.load_state_dict(torch.load(file, weights_only=False))
        method.updates = _SAVED_AT
        _reseed()

    whole = bench.trial(updates=_SAVED_AT + UPDATES, between=save)
    if not whole.sound:
        saving = len(whole.points) == _SAVED_AT + 1 and not kept
        where = "in saving its state_dict" if saving else "not judged:"
        return "fault" if saving else "note", f"{where} {failure(whole.message)}"
    if not kept:
        return "note", "it has no state_dict() and load_state_dict()"
    starts = zip(whole.tensors, kept["weights"], strict=True)
    resumed = bench.trial({name: USUAL[name].but(start=x) for name, x in starts}, between=load)
    if not resumed.sound:
        return "fault", f"resumed from its state_dict, {failure(resumed.message)}"
    rest = Walk(whole.points[_SAVED_AT:])
    # Master weights, which a walk follows, are not the parameters that it starts from.
    resumed.points[0] = rest.points[0]
    if rest.equals(resumed):
        return "ok", "a run resumed from its state_dict is exactly the same"
    text = f"resumed from its state_dict, its steps change by {100 * rest.gap(resumed):.2g}%"
    if bench.holds_generator:
        return "note", f"{text}; it has a random generator of its own"
    if bench.built().own_step:
        return "note", f"{text}; its training step may have a state of its own"
    return "fault" if rest.gap(resumed) > SAME else "note", text


def returns_loss(bench: Bench) -> Judgement:
    """A closure calls `backward()`, and counts on the optimizer to have enabled gradients."""
    convention = bench.entry.convention
    if convention.call not in ("step", "closure") or bench.built().own_step:
        return "note", "not judged: it is driven in a way of its own"
    losses: list[torch.Tensor] = []
    enabled, returned = [], []

    def watch(method: Method) -> None:
        step = method.optimizer.step

        def watched_step(closure: Callable[[], torch.Tensor]) -> None:
            def watched_closure() -> torch.Tensor:
                enabled.append(torch.is_grad_enabled())
                losses.append(closure())
                return losses[-1]

            returned.append(step(watched_closure))

        method.optimizer.step = watched_step

    trial = bench.trial(updates=1, between=watch, entry=_driven(bench, call="closure"))
    if not losses:
        return "note", "it takes no closure, or never calls it"
    if convention.gradient != "none" and not any(enabled):
        if convention.call == "closure":
            return "note", "its closure can only report the loss: gradients are disabled in it"
        return "fault", "it calls the closure with gradients disabled, so backward() raises"
    if not trial.sound:
        return "fault", f"given a closure, {failure(trial.message)}"
    if returned[0] is None:
        return "fault", "step(closure) returns None, not the closure's loss"
    if not any(_is_loss(returned[0], loss) for loss in losses):
        return "note", "step(closure) returns something other than the closure's loss"
    return "ok", "step(closure) returns the closure's loss"


def copies_gradients(bench: Bench) -> Judgement:
    """State that is `p.grad` itself, and no copy, is wiped with it."""
    convention = bench.entry.convention
    ordinary = (convention.call, convention.gradient) == ("step", "first")
    if not ordinary or convention.keeps_grad or bench.built().own_step:
        return "note", "not judged: it is driven in a way of its own"

    def zero(method: Method) -> None:
        for p in method.params:
            if p.grad is not None:
                p.grad.detach_().zero_()

    trial = bench.trial(between=zero, entry=_driven(bench, keeps_grad=True))
    if not trial.sound:
        return "fault", f"with zero_grad(set_to_none=False) {failure(trial.message)}"
    if (gap := bench.usual.gap(trial)) > SAME:
        text = f"zero_grad(set_to_none=False) changes its steps by {100 * gap:.2g}%"
        return "fault", f"{text}: it keeps p.grad, and not a copy"
    return "ok", "zero_grad(set_to_none=False) gives the same steps"


def _copy(gradient: torch.Tensor | None) -> torch.Tensor | None:
    return None if gradient is None else gradient.detach().clone()


def _reseed() -> None:
    """The loop gives the caller's generators back when it ends."""
    for seed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
        seed(_SAVED_AT)


def _driven(bench: Bench, **changes: Any) -> Entry:
    convention = dataclasses.replace(bench.entry.convention, **changes)
    return dataclasses.replace(bench.entry, convention=convention)


def _is_loss(value: Any, loss: torch.Tensor) -> bool:
    return (
        isinstance(value, float | torch.Tensor) and torch.as_tensor(value).tolist() == loss.item()
    )
