"""The runs of a field on its tasks, and the arrays that are computed from them."""

import abc
import copy
import functools
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np

from optimizerbench import ranking
from optimizerbench.errors import InputError
from optimizerbench.ranking import effects, measures
from optimizerbench.records import validation_steps
from optimizerbench.results import views
from optimizerbench.results.store import CellRecord
from optimizerbench.results.views import Quantity
from optimizerbench.suite import Suite

_REFERENCES = ("adamw", "adam")


class Measured(abc.ABC):
    """Optimizers on tasks, some of which are `training` tasks. A subclass gives the runs."""

    def __init__(self, suite: Suite, tasks: list[str], training: Collection[str]) -> None:
        self.suite, self.tasks, self._training = suite, tasks, frozenset(training)
        self._measured = functools.cache(self._measure)
        # Histories can be large, so only those of the task in hand are kept.
        self._field = functools.lru_cache(1)(self._read_field)

    @abc.abstractmethod
    def cells(self, task: str) -> dict[str, CellRecord]:
        """Return the record of each optimizer that finished a task or was skipped on it."""

    @abc.abstractmethod
    def histories(self, task: str, optimizer: str) -> np.ndarray:
        """Return the losses, [seeds, steps]. On a training task they are the training losses."""

    @abc.abstractmethod
    def validation(self, task: str, optimizer: str) -> np.ndarray:
        """Return a training task's validation losses, [seeds, points], at `validation_steps`."""

    @abc.abstractmethod
    def metrics(self, task: str, optimizer: str) -> np.ndarray:
        """Return a training task's own metric after the last update, [seeds], or NaN."""

    @property
    def validation_steps(self) -> list[int]:
        """The numbers of evaluations after which a training run was validated."""
        return validation_steps(self.suite.steps)

    def select(self, tasks: Sequence[str]) -> Self:
        """Return the same results on fewer tasks."""
        for task in tasks:
            self.cells(task)
        selected = copy.copy(self)
        selected.tasks = list(dict.fromkeys(tasks))
        return selected

    def is_training(self, task: str | None = None) -> bool:
        """Tell whether a task is a training task, or by default whether they all are."""
        return self._training.issuperset(self.tasks if task is None else [task])

    def check_training(self, task: str) -> None:
        self.cells(task)
        if not self.is_training(task):
            raise InputError(
                f"{task} is a function; only a training task has a validation loss and a metric"
            )

    def ranked(self, task: str) -> list[str]:
        """Return the optimizers that have all their runs on a task."""
        return [name for name, cell in self.cells(task).items() if not cell.skipped]

    def ranked_tasks(self) -> list[str]:
        """Return the tasks on which some optimizer has finished."""
        return [task for task in self.tasks if self.ranked(task)]

    def measure(self, task: str, measure: Quantity) -> np.ndarray:
        """Return an array over the optimizers of `ranked(task)`; docs/published.md lists them."""
        if not self.ranked(task):
            raise InputError(f"no optimizer has finished on {task}")
        return self._measured(task, measure)

    def final_losses(self, task: str) -> np.ndarray:
        """Return [n, seeds]: the last loss, which on a training task is the validation loss."""
        if self.is_training(task):
            return self.measure(task, Quantity("validation"))[..., -1]
        return self.measure(task, Quantity("ends", self.suite.steps))[..., 0]

    def curves(self, task: str) -> tuple[list[int], np.ndarray]:
        """Return some evaluations, and the quartiles [n, 3, points] of the loss that is ranked."""
        if self.is_training(task):
            losses = self.measure(task, Quantity("validation"))
            return self.validation_steps, measures.quartiles(losses)
        steps = measures.curve_steps(self.suite.steps).tolist()
        return steps, self.measure(task, Quantity("curves"))

    def reference(self, task: str) -> str | None:
        """Return the optimizer that speed-ups are taken over: AdamW, or in its absence Adam."""
        return next((name for name in _REFERENCES if name in self.ranked(task)), None)

    def evaluations_to(self, task: str, target: str | float) -> np.ndarray:
        """Return [n, seeds]: what each run spent to reach a target, or 0 if it never did."""
        target = views.spelled(target)
        if target == measures.REFERENCE:
            self._reference_row(task)
        if not self.is_training(task):
            return self.measure(task, Quantity("reached", target))
        losses = self.measure(task, Quantity("validation"))
        goals = self._goals(task, target, losses)
        return measures.evaluations_to(losses, self.validation_steps, goals)

    def speedups(self, task: str, target: str | float = measures.REFERENCE) -> np.ndarray:
        """Return [n, seeds]: the reference's evaluations to a target over each run's."""
        spent = self.evaluations_to(task, target)
        if self.is_training(task):
            losses = self.measure(task, Quantity("validation"))
            goals = self._goals(task, views.spelled(target), losses)
            spent = effects.interpolated(spent, losses, self.validation_steps, goals)
        return effects.speedups(spent, spent[self._reference_row(task)])

    def _reference_row(self, task: str) -> int:
        if (name := self.reference(task)) is None:
            raise InputError(f"the reference is adamw, or else adam, and neither has run on {task}")
        return self.ranked(task).index(name)

    def _goals(self, task: str, target: str, losses: np.ndarray) -> np.ndarray:
        """Return the loss that a target means on each seed of `losses` [n, seeds, points]."""
        if target != measures.REFERENCE:
            first = self.measure(task, Quantity("ends", 1)) if self.is_training(task) else losses
            return measures.goals(target, first[..., 0], losses[..., -1])
        if self.reference(task) is None:  # It is among the standard measures of every field.
            return np.array([np.nan])
        return measures.goals_of(losses[self._reference_row(task)], self.suite.tie_tolerance)

    def _measure(self, task: str, measure: Quantity) -> np.ndarray:
        if measure.kind in ("validation", "metrics"):
            read = self.validation if measure.kind == "validation" else self.metrics
            return np.stack([read(task, name) for name in self.ranked(task)])
        field, tolerance = self._field(task), self.suite.tie_tolerance
        match measure:
            case ("beats", int(steps)):
                return ranking.beats(field[..., :steps], tolerance)
            case ("mean-beats", int(steps)):
                return ranking.beats(field[..., :steps], tolerance, "mean-history")
            case ("ends", int(steps)):
                return measures.ends(field[..., :steps])
            case ("reached", str(target)):
                goals = self._goals(task, target, field)
                return measures.evaluations_to(field, range(1, self.suite.steps + 1), goals)
            case ("curves", _):
                return measures.curves(field)
            case ("twins", _):
                if self.is_training(task):  # Two that train alike may deliver different points.
                    field = np.concatenate([field, self.measure(task, Quantity("validation"))], -1)
                won = self.measure(task, Quantity("beats", self.suite.steps))
                return measures.twins(field, won, tolerance)
        raise InputError(f"there is no measure {measure}")

    def _read_field(self, task: str) -> np.ndarray:
        return np.stack([self.histories(task, name) for name in self.ranked(task)])
