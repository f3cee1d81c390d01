"""Run one optimizer in two dimensions, and keep all that there is to draw."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench import engine, ranking
from optimizerbench.engine import methods
from optimizerbench.engine.eager import seeded
from optimizerbench.errors import InputError
from optimizerbench.field.space import space_of
from optimizerbench.records import Entry, Run, Setting, TaskRecord, as_setting
from optimizerbench.task import Instance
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
    free = [a for a in space.axes if a.keyword not in base and a.entry is None]
    knob = max(free, key=lambda axis: len(axis.values), default=None)
    options = [as_setting(base | {knob.keyword: v}) for v in knob.values] if knob else []
    runs = [
        Run(entry, s, task, seed, steps, "float64", "master") for s in options or [as_setting(base)]
    ]
    results = engine.compute(runs, "eager", "cpu")
    losses = np.stack([result.history for result in results])[:, None]
    scores = ranking.mean_log_loss(losses - losses.min(initial=0))  # A loss may be negative.
    best = min(range(len(runs)), key=lambda i: (bool(results[i].message), scores[i]))
    if results[best].message:
        raise InputError(f"{entry.name} fails on {task.name}: {results[best].message}")
    return runs[best].setting


def track(entry: Entry, setting: Setting, problem: Instance, steps: int) -> Track:
    with seeded(int(problem.key)), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        recorder = _Recorder(entry, setting, problem)
        recorder.run(steps)
    updates = recorder.updates
    if not recorder.samples:
        updates = [move for update in updates for move in _moves(update)]
    return Track(entry.name, setting, updates)


def _moves(update: Update) -> list[Update]:
    """Turn the evaluations of a method such as L-BFGS into a path: they are not a batch."""
    ends = [*update.points[1:], update.end]
    moves = [Update(p, None, [p], end=end) for p, end in zip(update.points, ends, strict=False)]
    return moves or [update]


class _Diverged(BaseException):
    """Leaves `step()` from inside a closure, past an optimizer's `except Exception`."""


class _Recorder:
    def __init__(self, entry: Entry, setting: Setting, problem: Instance) -> None:
        method: Any = methods.build(entry, dict(setting), problem)
        self._method, self._optimizer = method, method.optimizer
        self._problem, self._spent = problem, 0
        self._uses_gradients = (
            entry.convention.gradient != "none" and entry.convention.call != "ask-tell"
        )
        # A perturbed optimizer's update spans several calls of `step()`.
        groups = getattr(self._optimizer, "param_groups", [{}])
        self._calls = groups[0].get("update_period", 1) if self._method.master() else 1
        self.samples = entry.convention.call == "ask-tell" or method.master() is not None
        self.updates: list[Update] = []

    def run(self, steps: int) -> None:
        """Make whole updates until `steps` evaluations are spent, or the run diverges."""
        start = self._problem.start.numpy()
        while self._spent < steps:
            self.updates.append(update := Update(start, self._covariance()))
            try:
                for _ in range(self._calls):
                    self._method.update(self._evaluate)
            except _Diverged:
                return
            start = self._position(update)
            if not np.isfinite(start).all():
                return
            update.end = start

    def _evaluate(self, point: Sequence[Tensor]) -> Tensor:
        x = torch.tensor(_flat(point), requires_grad=True)
        with torch.enable_grad():
            loss = self._problem.loss(x, self._spent)
        if not math.isfinite(loss.item()):
            raise _Diverged
        self.updates[-1].points.append(_flat(point))
        if self._uses_gradients:
            self.updates[-1].gradients.append(torch.autograd.grad(loss, x)[0].numpy())
        self._spent += 1
        return self._problem.loss_of(point, self._spent - 1)

    def _position(self, update: Update) -> np.ndarray:
        known = self._method.master() or getattr(self._method, "params", None)
        return _flat(known) if known else np.mean(update.points, axis=0)

    def _covariance(self) -> np.ndarray | None:
        optimizer = self._optimizer
        if not (hasattr(optimizer, "covariance") and hasattr(optimizer, "sigma")):
            return None
        return float(optimizer.sigma) ** 2 * np.array(optimizer.covariance.tolist())


def _flat(parts: Sequence[Tensor]) -> np.ndarray:
    return torch.cat([part.detach().reshape(-1) for part in parts]).numpy()
