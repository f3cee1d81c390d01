"""How runs are ranked, whether they lie in a folder, a published suite or a comparison."""

from collections import Counter
from collections.abc import Sequence
from typing import Self, get_args

import numpy as np

from optimizerbench import ranking
from optimizerbench.errors import InputError, unknown
from optimizerbench.ranking import Standings
from optimizerbench.ranking.statistics import Correction
from optimizerbench.results import views
from optimizerbench.results.measured import Measured
from optimizerbench.results.views import By, Quantity


class Ranked(Measured):
    """`beats` decides who wins. Wherever `task` may be None, that means overall."""

    def by_kind(self) -> dict[str, Self]:
        """Return the parts that are ranked apart, by their keys in ranking.json.

        `overall` is the functions and `train` the training tasks. With one kind, it is `overall`.
        """
        functions = [task for task in self.tasks if not self.is_training(task)]
        training = [task for task in self.tasks if self.is_training(task)]
        if not functions or not training:
            return {"overall": self}
        return {"overall": self.select(functions), "train": self.select(training)}

    def settings_tried(self, optimizer: str, task: str | None = None) -> int:
        """Return how many settings a search chose from on one task, or by default the most."""
        cells = (self.cells(t).get(optimizer) for t in (self.tasks if task is None else [task]))
        return max(cell.settings_tried for cell in cells if cell)

    def view(
        self, by: By | None = None, after: int | None = None, task: str | None = None
    ) -> tuple[By, int]:
        """Check a view, and fill in the task's own rule and the number of steps that it covers."""
        if by is not None and by not in get_args(By):
            raise unknown("view", by, get_args(By))
        if after is not None and not 1 <= after <= self.suite.steps:
            raise InputError(f"after must be from 1 to {self.suite.steps} steps, not {after}")
        own: By = self.suite.by if self.suite.aggregate == "per-seed" else "mean-history"
        by, after = (
            by or ("validation" if self.is_training(task) else own),
            after or self.suite.steps,
        )
        if by != "validation":
            return by, after
        for each in self.tasks if task is None else [task]:
            self.check_training(each)
        if after < (first := self.validation_steps[0]):
            raise InputError(
                f"after must be at least {first} steps, the first validation, not {after}"
            )
        return by, max(point for point in self.validation_steps if point <= after)

    def over_time(self, task: str | None = None) -> dict[int, Standings]:
        """Return the standings if the runs had ended early, by the number of evaluations."""
        if self.is_training(task):
            return {n: self.standings(task, "validation", n) for n in self.validation_steps}
        return {n: self.standings(task, "history", n) for n in views.checkpoints(self.suite.steps)}

    def beats(
        self,
        task: str,
        optimizers: Sequence[str] | None = None,
        by: By | None = None,
        after: int | None = None,
        target: str | float | None = None,
    ) -> np.ndarray:
        """Return bool [seeds, n, n]: who beats whom among `optimizers`, by default `ranked`.

        Only the view `evaluations` has a `target`.
        """
        names = self.ranked(task)
        for name in set(optimizers or ()).difference(names):
            raise unknown(f"optimizer on {task}:", name, names)
        by, steps = self.view(by, after, task)
        if by == "validation":
            losses = self.measure(task, Quantity("validation"))
            losses = losses[..., [self.validation_steps.index(steps)]]
            won = ranking.beats(losses, self.suite.tie_tolerance, self.suite.aggregate)
        elif by == "evaluations":
            usual = views.default_target(self.is_training(task))
            spent = self.evaluations_to(task, usual if target is None else target)
            needed = np.where((spent > 0) & (spent <= steps), spent, np.inf)
            won = ranking.beats(needed[..., None], 0)
        elif by in ("final", "best"):
            final, best = np.split(self.measure(task, Quantity("ends", steps)), 2, axis=-1)
            won = ranking.beats(final if by == "final" else best, self.suite.tie_tolerance)
        else:
            won = self.measure(task, Quantity("beats" if by == "history" else "mean-beats", steps))
        if optimizers is None or list(optimizers) == names:
            return won
        kept = [names.index(name) for name in optimizers]
        return won[:, kept][:, :, kept]

    def standings(
        self,
        task: str | None = None,
        by: By | None = None,
        after: int | None = None,
        among: Sequence[str] | None = None,
        target: str | float | None = None,
    ) -> Standings:
        """Rank one task, or by default those of `overall`, `among` those that ran every one."""
        self.view(by, after, task)
        tasks = self.by_kind()["overall"].ranked_tasks() if task is None else [task]
        counts = Counter(name for task in tasks for name in self.ranked(task))
        finished = [name for name, count in counts.items() if count == len(tasks)]
        names = finished if among is None else list(dict.fromkeys(among))
        won = [self.beats(task, names, by, after, target) for task in tasks if names]
        # Training affords few searches, and with few Holm's correction parts no pair of a field.
        correction: Correction = "Benjamini-Hochberg" if self.is_training(task) else "Holm"
        return Standings(names, won, self.suite.repeats, correction)
