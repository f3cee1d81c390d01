"""A results folder, read back. This runs none of the optimizers' code and imports no torch."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optimizerbench import ranking
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Setting, as_setting
from optimizerbench.store import CellRecord, Pair, Runs, Search, Store
from optimizerbench.suite import Suite


def evaluation_runs(searches: Sequence[Search], seeds: int) -> list[Pair]:
    """Return each evaluation seed with its setting: seed s uses search s mod R."""
    winners = [as_setting(search.winner) for search in searches]
    return [(winners[seed % len(winners)], seed) for seed in range(seeds)]


class Results:
    """The finished cells of a folder that match its latest code, protocol and number of seeds."""

    def __init__(self, folder: str | Path) -> None:
        self._store = Store(folder)
        manifest = self._store.manifest()
        if manifest is None:
            raise InputError(f"there are no results in {folder}")
        self.manifest = manifest
        self.suite = Suite.model_validate(manifest.suite)
        self.tasks = list(manifest.tasks)
        self.optimizers = list(manifest.optimizers)
        self._cells = functools.cache(self._read_cells)
        self._beats = functools.cache(self._compare)

    def ranked(self, task: str) -> list[str]:
        """Return the optimizers that have all their runs on a task."""
        return [name for name, cell in self._cells(task).items() if not cell.skipped]

    def cell(self, task: str, optimizer: str) -> CellRecord:
        """Return the engine, the tuning scores and the winners, or why it was skipped."""
        if optimizer not in self.optimizers:
            raise unknown("optimizer", optimizer, self.optimizers)
        if optimizer not in self._cells(task):
            raise InputError(f"{optimizer} has not finished on {task}")
        return self._cells(task)[optimizer]

    def winners(self, task: str, optimizer: str) -> list[Setting]:
        """Return each repeat's best setting."""
        searches = self.cell(task, optimizer).searches[: self.suite.searches]
        return [as_setting(search.winner) for search in searches]

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        """Return the losses, [seeds, steps]."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.histories(pairs)

    def statuses(self, task: str, optimizer: str) -> list[str]:
        """Return `completed`, `diverged` or `failed` for each seed."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.texts(pairs, "status")

    def messages(self, task: str, optimizer: str) -> list[str]:
        """Return what the optimizer raised on each seed, or an empty string."""
        runs, pairs = self._evaluation(task, optimizer)
        return runs.texts(pairs, "message")

    def beats(self, task: str, optimizers: Sequence[str] | None = None) -> np.ndarray:
        """Return bool [seeds, n, n]: who beats whom among `optimizers`, by default `ranked`."""
        names = self.ranked(task)
        if optimizers is None:
            return self._beats(task)
        for name in set(optimizers).difference(names):
            raise unknown(f"optimizer on {task}:", name, names)
        kept = [names.index(name) for name in optimizers]
        return self._beats(task)[:, kept][:, :, kept]

    def ranking(self) -> dict[str, Any]:
        """Return what ranking.json holds."""
        tasks = [task for task in self.tasks if self.ranked(task)]
        common = [n for n in self.optimizers if tasks and all(n in self.ranked(t) for t in tasks)]
        return {
            "tasks": {task: self._task_ranking(task) for task in self.tasks},
            "overall": self._standings(tasks, common),
        }

    def _task_ranking(self, task: str) -> dict[str, Any]:
        cells, names = self._cells(task), self.ranked(task)
        return self._standings([task], names) | {
            "settings_tried": {name: cells[name].settings_tried for name in sorted(names)},
            "skipped": {name: cell.skipped for name, cell in cells.items() if cell.skipped},
            "missing": [name for name in self.optimizers if name not in cells],
        }

    def _standings(self, tasks: list[str], names: list[str]) -> dict[str, Any]:
        # One mean over all tasks and seeds sums halves exactly, so equal ranks stay equal.
        ranks = [ranking.ranks(self.beats(task, names)) for task in tasks if names]
        means = np.concatenate(ranks).mean(0).tolist() if names else []
        average = dict(zip(names, means, strict=True))
        best_first = dict(reversed(ranking.final_ranking(average).items()))
        return {"average_rank": {n: average[n] for n in best_first}, "final_ranking": best_first}

    def _read_cells(self, task: str) -> dict[str, CellRecord]:
        if task not in self.tasks:
            raise unknown("task", task, self.tasks)
        cells = {name: self._store.cell(self.manifest, task, name) for name in self.optimizers}
        return {n: c for n, c in cells.items() if c and (c.skipped or c.seeds >= self.suite.seeds)}

    def _compare(self, task: str) -> np.ndarray:
        histories = [self.histories(task, name) for name in self.ranked(task)]
        if not histories:
            raise InputError(f"no optimizer has finished on {task}")
        return ranking.beats(histories, self.suite.tie_tolerance, self.suite.aggregate)

    def _evaluation(self, task: str, optimizer: str) -> tuple[Runs, list[Pair]]:
        cell = self.cell(task, optimizer)
        if cell.skipped:
            raise InputError(f"{optimizer} was skipped on {task}: it {cell.skipped}")
        return self._store.runs(cell.runs), evaluation_runs(cell.searches, self.suite.seeds)


def load(folder: str | Path) -> Results:
    """Open a results folder."""
    return Results(folder)
