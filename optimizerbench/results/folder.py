"""A results folder: its cells and their runs."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Setting, as_setting
from optimizerbench.results.costs import Cost, cached_cost, read_cost
from optimizerbench.results.ranked import Ranked
from optimizerbench.results.store import CellRecord, Manifest, Pair, Runs, Search, Store
from optimizerbench.suite import STORED, Suite


def evaluation_runs(searches: Sequence[Search], seeds: int) -> list[Pair]:
    """Return each evaluation seed with its setting: seed s uses search s mod R."""
    winners = [as_setting(search.winner) for search in searches]
    return [(winners[seed % len(winners)], seed) for seed in range(seeds)]


class Folder(Ranked):
    """The finished cells of a folder that match its latest code, protocol and number of seeds."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.manifest = self._read_manifest()
        suite = Suite.model_validate(self.manifest.suite, context=STORED)
        training = [name for name, task in self.manifest.tasks.items() if task.is_training]
        super().__init__(suite, list(self.manifest.tasks), training)
        self.optimizers = list(self.manifest.optimizers)
        self._records = functools.cache(self._read_records)
        self._runs = functools.lru_cache(len(self.optimizers))(Store(folder).runs)

    @property
    def history_seeds(self) -> int:
        """The number of seeds that `histories` returns."""
        return self.suite.seeds

    @property
    def own(self) -> list[str]:
        """The optimizers that are the user's code."""
        return [
            name
            for name, one in self.manifest.optimizers.items()
            if one.code in self.manifest.editions
            or not (one.version or one.origin.startswith("optimizerbench."))
        ]

    def check_optimizers(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.optimizers:
                raise unknown("optimizer", name, self.optimizers)

    def records(self, task: str) -> dict[str, CellRecord]:
        """Return every record of a task, those of unfinished cells too."""
        if task not in self.tasks:
            raise unknown("task", task, self.tasks)
        return dict(self._records(task))

    def cells(self, task: str) -> dict[str, CellRecord]:
        records = self.records(task)
        return {n: c for n, c in records.items() if c.skipped or c.seeds >= self.suite.seeds}

    def stopped(self, task: str) -> dict[str, str]:
        """Return what each optimizer did that left it unfinished, such as a hang or a crash."""
        records, finished = self.records(task), self.cells(task)
        return {
            n: cell.stopped for n, cell in records.items() if cell.stopped and n not in finished
        }

    def cell(self, task: str, optimizer: str) -> CellRecord:
        """Return the engine, the tuning scores and the winners, or why it was skipped."""
        self.check_optimizers([optimizer])
        if cell := self.cells(task).get(optimizer):
            return cell
        unfinished = f"{optimizer} has not finished on {task}"
        why = self.stopped(task).get(optimizer)
        raise InputError(f"{unfinished}: it {why}" if why else unfinished)

    def searches(self, task: str, optimizer: str) -> Sequence[Search]:
        """Return the searches whose winners were evaluated."""
        return self.cell(task, optimizer).searches[: self.suite.repeats]

    def winners(self, task: str, optimizer: str) -> list[Setting]:
        """Return each repeat's best setting."""
        return [as_setting(search.winner) for search in self.searches(task, optimizer)]

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        runs, pairs = self._evaluation(task, optimizer)
        return runs.histories(pairs)

    def validation(self, task: str, optimizer: str) -> np.ndarray:
        self.check_training(task)
        runs, pairs = self._evaluation(task, optimizer)
        return runs.validation(pairs)

    def metrics(self, task: str, optimizer: str) -> np.ndarray:
        self.check_training(task)
        runs, pairs = self._evaluation(task, optimizer)
        return runs.metrics(pairs)

    def statuses(self, task: str, optimizer: str) -> list[str]:
        """Return `completed`, `diverged` or `failed` for each seed."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.texts(pairs, "status")

    def messages(self, task: str, optimizer: str) -> list[str]:
        """Return what the optimizer raised on each seed, or an empty string."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.texts(pairs, "message")

    def cost(self, task: str, optimizer: str) -> Cost | None:
        """Return the time of an update and the bytes of state, if they were ever measured."""
        cell = self._evaluated(task, optimizer)
        return read_cost(self.folder, cell) or cached_cost(cell)

    def _read_manifest(self) -> Manifest:
        manifest = Store(self.folder).manifest()
        if manifest is None:
            raise InputError(f"there are no results in {self.folder}")
        return manifest

    def _read_records(self, task: str) -> dict[str, CellRecord]:
        store = Store(self.folder)
        cells = {name: store.cell(self.manifest, task, name) for name in self.optimizers}
        return {name: cell for name, cell in cells.items() if cell}

    def _evaluated(self, task: str, optimizer: str) -> CellRecord:
        cell = self.cell(task, optimizer)
        if cell.skipped:
            raise InputError(f"{optimizer} was skipped on {task}: it {cell.skipped}")
        return cell

    def _evaluation(self, task: str, optimizer: str) -> tuple[Runs, list[Pair]]:
        cell = self._evaluated(task, optimizer)
        return self._runs(cell.runs), evaluation_runs(cell.searches, self.suite.seeds)
