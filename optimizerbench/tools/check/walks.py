"""Follow an optimizer's own position, update by update. A history shows only what it evaluated."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from optimizerbench.engine import methods
from optimizerbench.engine.eager import seeded
from optimizerbench.records import Entry
from optimizerbench.task import Instance
from optimizerbench.usercode import source

_MOST_EVALUATIONS = 10_000  # in one update


@dataclass(frozen=True)
class Walk:
    points: Tensor
    """[updates + 1, d], from the start, with the offset taken off. An error cuts it short."""
    message: str = ""

    @functools.cached_property
    def sound(self) -> bool:
        return not self.message and bool(self.points.isfinite().all())

    @functools.cached_property
    def reach(self) -> float:
        """The furthest that it gets from the start."""
        return float((self.points - self.points[0]).norm(dim=1).max())

    def gap(self, other: "Walk") -> float:
        """Return the furthest that two walks are apart, as a share of this one's reach."""
        if not (self.sound and other.sound and self.reach):
            return math.inf
        return float((self.points - other.points).norm(dim=1).max()) / self.reach


def walk(entry: Entry, setting: Mapping[str, Any], problem: Instance, updates: int) -> Walk:
    points, message = [problem.start], ""
    evaluated: list[tuple[float, Tensor]] = []
    spent = 0

    def evaluate(point: Sequence[Tensor]) -> Tensor:
        nonlocal spent
        if len(evaluated) == _MOST_EVALUATIONS:
            raise RuntimeError(f"one update takes over {_MOST_EVALUATIONS:,} evaluations")
        loss, spent = problem.loss_of(point, spent), spent + 1
        evaluated.append((loss.item(), _flat(point)))
        return loss

    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded(int(problem.key)))
        stack.enter_context(source.undoing(entry.code))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.enable_grad())
        try:
            method = methods.build(entry, setting, problem)
            for _ in range(updates):
                evaluated.clear()
                method.update(evaluate)
                held = method.master() or getattr(method, "params", None)
                points.append(_flat(held) if held else min(evaluated, key=lambda e: e[0])[1])
        except Exception as error:
            message = source.explain(error)
    return Walk(torch.stack(points).double() - problem.offset.double(), message)


def centred(problem: Instance) -> Instance:
    """Return the same problem with no offset."""
    zero = torch.zeros_like(problem.offset)
    return dataclasses.replace(problem, start=problem.start - problem.offset, offset=zero)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])
