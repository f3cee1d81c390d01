"""Newcomers and a field, whose runs lie in different places, read as one set of results."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from optimizerbench.errors import unknown
from optimizerbench.results.costs import Cost
from optimizerbench.results.reading import Results
from optimizerbench.results.store import CellRecord, Manifest

if TYPE_CHECKING:
    import pandas as pd

Sources = Mapping[str, Mapping[str, Results]]
"""By task and optimizer, the results that hold that cell."""


class Joined(Results):
    """It has the folder and the protocol of `home`, and the first `seeds` seeds of every source."""

    def __init__(
        self, home: Results, sources: Sources, seeds: int, newcomers: Sequence[str]
    ) -> None:
        self.sources, self.newcomers = sources, list(newcomers)
        self._joined = _joined(home, sources, seeds)
        self._train: Self | None = None
        super().__init__(home.folder)

    @property
    def own(self) -> list[str]:
        return list(dict.fromkeys([*self.newcomers, *super().own]))

    def with_train(self, train: Self | None) -> Self:
        """Return these results with training tasks that have a field and protocol of their own."""
        both = copy.copy(self)
        both._train = train
        return both

    def by_kind(self) -> dict[str, Self]:
        if self._train is None:
            return super().by_kind()
        return {"overall": self.with_train(None), "train": self._train}

    def select(self, tasks: Sequence[str]) -> Self:
        if self._train is None:
            return super().select(tasks)
        known = [*self.tasks, *self._train.tasks]
        for task in set(tasks).difference(known):
            raise unknown("task", task, known)
        functions, training = (
            part.select([task for task in tasks if task in part.tasks])
            for part in self.by_kind().values()
        )
        if not functions.tasks:
            return training
        return functions.with_train(training if training.tasks else None)

    def check_optimizers(self, names: Sequence[str]) -> None:
        of_train = self._train.optimizers if self._train else ()
        super().check_optimizers([name for name in names if name not in of_train])

    def frame(self, name: str) -> "pd.DataFrame":
        if self._train is None:
            return super().frame(name)
        import pandas as pd

        functions, training = (part.frame(name) for part in self.by_kind().values())
        if name in ("ranks", "wins"):
            training = training.replace({"task": {"overall": "train"}})
        filled = [frame for frame in (functions, training) if len(frame)]
        return pd.concat(filled or [functions], ignore_index=True)

    def cells(self, task: str) -> dict[str, CellRecord]:
        return {
            name: cell
            for name, cell in super().cells(task).items()
            if cell.skipped or cell.seeds >= self.sources[task][name].suite.seeds
        }

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        return self._source(task, optimizer).histories(task, optimizer)[: self.suite.seeds]

    def validation(self, task: str, optimizer: str) -> np.ndarray:
        return self._source(task, optimizer).validation(task, optimizer)[: self.suite.seeds]

    def metrics(self, task: str, optimizer: str) -> np.ndarray:
        return self._source(task, optimizer).metrics(task, optimizer)[: self.suite.seeds]

    def statuses(self, task: str, optimizer: str) -> list[str]:
        return self._source(task, optimizer).statuses(task, optimizer)[: self.suite.seeds]

    def messages(self, task: str, optimizer: str) -> list[str]:
        return self._source(task, optimizer).messages(task, optimizer)[: self.suite.seeds]

    def cost(self, task: str, optimizer: str) -> Cost | None:
        return self._source(task, optimizer).cost(task, optimizer)

    def _source(self, task: str, optimizer: str) -> Results:
        self._evaluated(task, optimizer)
        return self.sources[task][optimizer]

    def _read_manifest(self) -> Manifest:
        return self._joined

    def _read_records(self, task: str) -> dict[str, CellRecord]:
        found = {name: held.records(task).get(name) for name, held in self.sources[task].items()}
        return {name: record for name, record in found.items() if record}


def _joined(home: Results, sources: Sources, seeds: int) -> Manifest:
    cells = [(task, *cell) for task, held in sources.items() for cell in held.items()]
    tasks = {task: results.manifest.tasks[task] for task, _, results in cells}
    optimizers = {name: results.manifest.optimizers[name] for _, name, results in cells}
    editions = {k: e for _, _, results in cells for k, e in results.manifest.editions.items()}
    named = {"tasks": list(tasks), "optimizers": list(optimizers), "seeds": seeds}
    joined = {"tasks": tasks, "optimizers": optimizers, "editions": editions}
    return home.manifest.model_copy(update=joined | {"suite": home.manifest.suite | named})
