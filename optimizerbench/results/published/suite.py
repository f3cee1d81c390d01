"""A published suite: results that are small enough to ship, and read like a folder."""

import functools
import logging
from pathlib import Path

import numpy as np

from optimizerbench.errors import InputError
from optimizerbench.results.costs import Cost, cached_cost
from optimizerbench.results.published import coding
from optimizerbench.results.published.archive import (
    COSTS,
    INDEX,
    Archive,
    Costs,
    Index,
    Provenance,
    PublishedCell,
)
from optimizerbench.results.reading import Results
from optimizerbench.results.searches import searched_step_size, thinned
from optimizerbench.results.store import CellRecord, Manifest
from optimizerbench.results.views import STANDARD_TARGETS, Quantity, checkpoints, standard_measures

HISTORY_SEEDS = 10
_COMPARISONS = ("beats", "mean-beats")


class Published(Results):
    """It has the standard measures of every seed, and the histories of the first few."""

    def __init__(self, folder: str | Path) -> None:
        self._archive = Archive(folder)
        self._index = self._archive.index()
        self.provenance = self._index.provenance
        self._held = functools.cache(self._read_held)
        self._costs = functools.cache(self._archive.costs)
        self._warn = functools.cache(logging.getLogger("optimizerbench").warning)
        super().__init__(folder)
        # A few seeds' histories are small, and slow to decode.
        self._field = functools.cache(self._read_field)

    @property
    def history_seeds(self) -> int:
        return self._index.history_seeds

    def histories(self, task: str, optimizer: str) -> np.ndarray:
        self._evaluated(task, optimizer)
        return self._field(task)[self.ranked(task).index(optimizer)].copy()

    def validation(self, task: str, optimizer: str) -> np.ndarray:
        return self._of_training(task, optimizer, Quantity("validation"))

    def metrics(self, task: str, optimizer: str) -> np.ndarray:
        return self._of_training(task, optimizer, Quantity("metrics"))

    def statuses(self, task: str, optimizer: str) -> list[str]:
        self._evaluated(task, optimizer)
        return list(self._held(task)[optimizer].statuses)

    def messages(self, task: str, optimizer: str) -> list[str]:
        self._evaluated(task, optimizer)
        return list(self._held(task)[optimizer].messages)

    def cost(self, task: str, optimizer: str) -> Cost | None:
        cell = self._evaluated(task, optimizer)
        return self._costs().tasks.get(task, {}).get(optimizer) or cached_cost(cell)

    def _of_training(self, task: str, optimizer: str, measure: Quantity) -> np.ndarray:
        self.check_training(task)
        self._evaluated(task, optimizer)
        return self.measure(task, measure)[self.ranked(task).index(optimizer)].copy()

    def _measure(self, task: str, measure: Quantity) -> np.ndarray:
        array = self._archive.array(task, str(measure))
        if array is None:
            if measure.kind in ("validation", "metrics"):  # They do not follow from the histories.
                self.check_training(task)
                raise InputError(f"{self.folder} lacks the {measure} of {task}")
            if self.history_seeds < self.suite.seeds:
                self._warn(self._shortfall(measure))
            return super()._measure(task, measure)
        if measure.kind in _COMPARISONS:
            return coding.unpack_beats(array, len(self.ranked(task)))
        return array

    def _shortfall(self, measure: Quantity) -> str:
        held = f"this view after {self.suite.steps} steps"
        if measure.kind == "reached":
            others = (target for target in STANDARD_TARGETS if target != measure.argument)
            held = f"the targets {', '.join(others)}"
        elif measure.kind == "beats":
            held = f"ranks after {', '.join(map(str, checkpoints(self.suite.steps)))} steps"
        return (
            f"this uses only the first {self.history_seeds} seeds: of all {self.suite.seeds}, "
            f"the published suite holds {held}"
        )

    def _read_manifest(self) -> Manifest:
        return self._index.manifest

    def _read_held(self, task: str) -> dict[str, PublishedCell]:
        return {cell.record.optimizer: cell for cell in self._archive.cells(task)}

    def _read_records(self, task: str) -> dict[str, CellRecord]:
        return {name: cell.record for name, cell in self._held(task).items()}

    def _read_field(self, task: str) -> np.ndarray:
        arrays = {name: self._archive.array(task, name) for name in coding.HISTORY_ARRAYS}
        return coding.unpack_histories({n: a for n, a in arrays.items() if a is not None})


def publish(
    results: Results,
    out: str | Path,
    provenance: Provenance,
    seeds: int = HISTORY_SEEDS,
    searches: int | None = None,
) -> Published:
    """Write a finished folder's published form, with the histories of its first `seeds` seeds.

    With `searches`, only so many of a cell, and that of its best setting, keep all their trials.
    """
    archive = Archive(out)
    _check(results, archive.folder, seeds)
    if searches is not None and searches < 1:
        raise InputError(f"the trials of at least 1 search are needed, not {searches}")
    seeds = min(seeds, results.suite.seeds)
    # The index is removed first and written last, so that half of a new suite is never read.
    (archive.folder / INDEX).unlink(missing_ok=True)
    for stale in archive.folder.glob("*.npz"):
        stale.unlink()
    for task in results.tasks:
        cells = [_cell(results, record, searches) for record in results.records(task).values()]
        arrays = _arrays(results, task, seeds) if results.ranked(task) else {}
        archive.write_task(task, cells, arrays)
    archive.write_costs(costs_of(results))
    described = {task: results.manifest.tasks[task] for task in results.tasks}
    suite = results.manifest.suite | {"tasks": results.tasks, "optimizers": results.optimizers}
    manifest = results.manifest.model_copy(update={"tasks": described, "suite": suite})
    archive.write_index(Index(provenance=provenance, history_seeds=seeds, manifest=manifest))
    return Published(out)


def costs_of(results: Results) -> Costs:
    tasks = {
        task: {name: cost for name in results.ranked(task) if (cost := results.cost(task, name))}
        for task in results.tasks
    }
    return Costs(tasks=tasks)


def _check(results: Results, out: Path, seeds: int) -> None:
    if isinstance(results, Published):
        raise InputError(f"{results.folder} is published already; give the folder that was run")
    if seeds < 1:
        raise InputError(f"the histories of at least 1 seed are needed, not {seeds}")
    ours = {COSTS, *(f"{task}.npz" for task in results.tasks)}
    foreign = {path.name for path in out.glob("[!.]*")} - ours
    if out.is_file() or (foreign and INDEX not in foreign):
        raise InputError(f"{out} is not a published suite, and is not empty")
    for task in results.tasks:
        ended = {*results.cells(task), *results.stopped(task)}
        if missing := [name for name in results.optimizers if name not in ended]:
            raise InputError(f"{task} is not finished: it lacks {', '.join(missing)}")


def _cell(results: Results, record: CellRecord, searches: int | None) -> PublishedCell:
    task, name = record.task, record.optimizer
    if name not in results.ranked(task):
        return PublishedCell(record=record, statuses=[], messages=[])
    if searches:
        step_size = searched_step_size(results.manifest.optimizers[name].details)
        kept = thinned(results.searches(task, name), searches, step_size)
        record = record.model_copy(update={"searches": kept})
    statuses, messages = results.statuses(task, name), results.messages(task, name)
    return PublishedCell(record=record, statuses=statuses, messages=messages)


def _arrays(results: Results, task: str, seeds: int) -> dict[str, np.ndarray]:
    histories = np.stack([results.histories(task, name)[:seeds] for name in results.ranked(task)])
    arrays = coding.pack_histories(histories)
    for measure in standard_measures(results.suite.steps, results.is_training(task)):
        array = results.measure(task, measure)
        arrays[str(measure)] = coding.pack_beats(array) if measure.kind in _COMPARISONS else array
    return arrays
