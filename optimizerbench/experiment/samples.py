"""Before stored runs of a user's code are used again, compute a few anew and compare.

This catches what a run has read unseen, such as the answer of another program.
"""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from optimizerbench.experiment import calls, units
from optimizerbench.experiment.editions import Editions
from optimizerbench.experiment.plan import Cell
from optimizerbench.experiment.scheduler import Scheduler, Unit
from optimizerbench.experiment.workers import Call, Fault, Pool
from optimizerbench.records import Code, TaskRecord
from optimizerbench.results.store import Runs, Store

_CELLS_FOR_A_TASK = 2
_log = logging.getLogger("optimizerbench")


class Sample:
    """The job of repeating two runs of a cell. It ends with a verdict or a fault."""

    def __init__(self, cell: Cell, runs: Runs, editions: Editions, timeout: float | None) -> None:
        self.cell = cell
        self.agrees: bool | None = None
        self.fault: Fault | None = None
        self._runs, self._editions, self._timeout = runs, editions, timeout

    @property
    def codes(self) -> list[Code]:
        return [code for code in (self.cell.entry.code, self.cell.task.code) if not code.shipped]

    def next_round(self, least: int) -> list[Unit]:
        choice = self._runs.choice()
        if self.agrees is not None or choice is None:
            return []
        pairs = sorted(self._runs.pairs(), key=lambda pair: (pair[1], repr(pair[0])))
        histories = self._runs.histories(pairs)
        rows = sorted({0, _under_way(histories)})
        runs = [self.cell.run(*pairs[row]) for row in rows]
        each = self._timeout or units.run_limit(runs[0])
        limit = 3 * units.unit_limit(runs, choice.engine, "cpu", each)  # with its two twins
        repeat = functools.partial(calls.repeat, runs, histories[rows], choice.engine)
        placed = functools.partial(calls.placed, self.cell.sample, repeat)
        return [Unit(Call(placed, limit, self._runs.folder.name), self._keep)]

    def stop(self, fault: Fault) -> None:
        self.fault = fault

    def _keep(self, answer: list[Any]) -> None:
        *verdicts, (by_optimizer, by_task) = answer
        self._editions.note(self.cell.entry.code, by_optimizer)
        self._editions.note(self.cell.task.code, by_task)
        self.agrees = all(verdicts)


def worth_sampling(
    store: Store, cells: Sequence[Cell], tasks: Iterable[TaskRecord], spare: Iterable[Cell]
) -> list[Cell]:
    """Return the stored cells of a user's optimizers, and a few others on each of `tasks`.

    `spare` cells are looked at only while a task has too few.
    """

    def is_stored(cell: Cell) -> bool:
        return bool(store.runs(cell.key).files())

    chosen = [cell for cell in cells if not cell.entry.code.shipped and is_stored(cell)]
    others = itertools.chain((cell for cell in cells if cell.entry.code.shipped), spare)
    wanted = {task.name: _CELLS_FOR_A_TASK for task in tasks}
    while any(wanted.values()) and (cell := next(others, None)):
        if wanted.get(cell.task.name) and is_stored(cell):
            wanted[cell.task.name] -= 1
            chosen.append(cell)
    return chosen


def sampled(
    store: Store, cells: Sequence[Cell], editions: Editions, pool: Pool, timeout: float | None
) -> list[Sample]:
    samples = [Sample(cell, store.runs(cell.key), editions, timeout) for cell in cells]
    Scheduler([functools.partial(samples.__getitem__, i) for i in range(len(cells))], pool).run()
    return samples


def blamed(samples: Sequence[Sample]) -> Iterator[tuple[Sample, Code]]:
    """Yield each sample that differs with its optimizer or task, or both if either may be why."""
    cleared = {code.digest for sample in samples if sample.agrees for code in sample.codes}
    for sample in samples:
        if sample.agrees is False:
            suspects = [code for code in sample.codes if code.digest not in cleared]
            yield from ((sample, code) for code in suspects or sample.codes)


def refute(samples: Sequence[Sample], cells: Sequence[Cell], editions: Editions) -> set[str]:
    """End the editions whose stored runs no longer repeat, and return their names."""
    names = set()
    for sample, code in blamed(samples):
        entry, task = sample.cell.entry, sample.cell.task
        names.add(entry.name if code is entry.code else task.name)
        editions.refute(code)
    if names:
        _log.warning(
            f"the stored runs of {', '.join(sorted(names))} no longer repeat, so they are "
            "computed anew; the earlier ones stay on disk"
        )
    # Format 1 did not note a task's data, so only a sample can vouch for it.
    vouched = {sample.cell.task.code.digest for sample in samples if sample.agrees}
    doubted = {cell.task for cell in cells if cell.task.code.digest in editions.adopted - vouched}
    for task in doubted:
        editions.refute(task.code)
    if untried := {task.name for task in doubted} - names:
        _log.warning(
            f"no stored run of {', '.join(sorted(untried))} can be repeated here to show that its "
            "data is unchanged, so all are computed anew; the earlier ones stay on disk"
        )
    return names | untried


def _under_way(histories: np.ndarray) -> int:
    """Return the run that ends nearest to half of its first loss. A late change shows in it."""
    with np.errstate(all="ignore"):
        distances = np.abs(histories[:, -1] / histories[:, 0] - 0.5)
    return int(np.nan_to_num(distances, nan=np.inf).argmin())
