"""Run one optimizer in two dimensions, and keep all that there is to draw."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench import engine, ranking
from optimizerbench.engine import methods
from optimizerbench.engine.loop import Loop
from optimizerbench.errors import InputError
from optimizerbench.field.space import space_of
from optimizerbench.records import Entry, Run, Setting, TaskRecord, as_setting, step_size_among
from optimizerbench.task import instance
from optimizerbench.usercode import source

BATCH = 6
"""Evaluations in an update of ESGD: enough to see a cloud, and CMA-ES's population at d = 2."""
_SPREAD = 0.08  # σ, as a share of the box's width


@dataclass
class Update:
    """One update: where it began, what it evaluated, and where it led."""

    start: np.ndarray
    covariance: np.ndarray | None
    """Of the samples, where the optimizer tells it."""
    points: list[np.ndarray] = field(default_factory=list)
    gradients: list[np.ndarray] = field(default_factory=list)
    end: np.ndarray | None = None
    """None if the run diverged here."""


@dataclass(frozen=True)
class Track:
    name: str
    setting: Setting
    updates: list[Update]


def setting_for(
    entry: Entry, given: Mapping[str, Any], task: TaskRecord, seed: int, steps: int
) -> Setting:
    """Return the given keywords, a cloud that can be seen, and the best step size on this run."""
    visible = {"update_period": BATCH, "sigma": _SPREAD * (task.box[1] - task.box[0])}
    perturbed = hasattr(source.load(entry.code), "master_parameters")
    space = space_of(entry)
    single = {a.keyword: a.values[0] for a in space.axes if len(a.values) == 1 and a.entry is None}
    cloud = {k: v for k, v in visible.items() if perturbed and k in entry.defaults}
    base = single | cloud | dict(given)
    free = {axis.name: axis.values for axis in space.axes if axis.keyword not in base}
    keyword = step_size_among(free)
    options = [base | {keyword: value} for value in free[keyword]] if keyword else [base]
    runs = [Run(entry, as_setting(s), task, seed, steps, "float64", "master") for s in options]
    results = engine.compute(runs, "eager", "cpu")
    losses = np.stack([result.history for result in results])[:, None]
    scores = ranking.mean_log_loss(losses - losses.min(initial=0))  # A loss may be negative.
    best = min(range(len(runs)), key=lambda i: (bool(results[i].message), scores[i]))
    if results[best].message:
        raise InputError(f"{entry.name} fails on {task.name}: {results[best].message}")
    return runs[best].setting


def track(entry: Entry, setting: Setting, task: TaskRecord, seed: int, steps: int) -> Track:
    """Make whole updates until `steps` evaluations are spent, or the run diverges."""
    tracker = _Tracker(Run(entry, setting, task, seed, sys.maxsize, "float64"), steps)
    tracker.drive()
    updates = tracker.updates
    if entry.convention.call != "ask-tell" and tracker.method.master() is None:
        updates = [move for update in updates for move in _moves(update)]
    return Track(entry.name, setting, updates)


def _moves(update: Update) -> list[Update]:
    """Turn the evaluations of a method such as L-BFGS into a path: they are not a batch."""
    ends = [*update.points[1:], update.end]
    moves = [Update(p, None, [p], end=end) for p, end in zip(update.points, ends, strict=False)]
    return moves or [update]


class _Tracker(Loop):
    def __init__(self, run: Run, steps: int) -> None:
        super().__init__(run, instance(run.task, run.seed, run.dtype))
        self.updates: list[Update] = []
        self._steps = steps

    def evaluated(self, point: Sequence[Tensor]) -> None:
        x = methods.flat(point)
        self.updates[-1].points.append(x.numpy())
        if self.run.entry.convention.gradient != "none":
            _, gradient = torch.autograd.functional.vjp(self._last_loss, x)
            self.updates[-1].gradients.append(gradient.numpy())

    def goes_on(self) -> bool:
        optimizer = self.method.optimizer
        start = self.problem.start.numpy()
        if self.updates:
            # A perturbed optimizer's update spans several calls of `step()`.
            group = getattr(optimizer, "param_groups", [{}])[0]
            if self.method.master() and len(self.losses) % group.get("update_period", 1):
                return True
            position = methods.position(self.method)
            start = np.mean(self.updates[-1].points, 0) if position is None else position.numpy()
            if not np.isfinite(start).all():
                return False
            self.updates[-1].end = start
        if len(self.losses) >= self._steps:
            return False
        self.updates.append(Update(start, _covariance(optimizer)))
        return True

    def _last_loss(self, x: Tensor) -> Tensor:
        return self.problem.loss(x, self.method.draw)


def _covariance(optimizer: Any) -> np.ndarray | None:
    if not (hasattr(optimizer, "covariance") and hasattr(optimizer, "sigma")):
        return None
    return float(optimizer.sigma) ** 2 * np.array(optimizer.covariance.tolist())
