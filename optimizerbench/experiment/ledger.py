"""What has become of each cell: its record in the folder, and the progress bar."""

import logging
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from optimizerbench.engine import Refuted, estimated_seconds
from optimizerbench.errors import HarnessError
from optimizerbench.experiment.calls import Read
from optimizerbench.experiment.editions import Editions
from optimizerbench.experiment.plan import Cell
from optimizerbench.experiment.workers.calls import Fault, MachineFault
from optimizerbench.results import evaluation_runs
from optimizerbench.results.store import CellRecord, Choice, Manifest, Search, Store

_BAR = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"
_log = logging.getLogger("optimizerbench")


class Ledger:
    def __init__(
        self, store: Store, manifest: Manifest, cells: Sequence[Cell], editions: Editions
    ) -> None:
        self.stopped: dict[tuple[str, str], str] = {}
        self._store, self._manifest, self._editions = store, manifest, editions
        self._weights = {
            _names(cell): round(1e6 * estimated_seconds(cell.sample, "compiled")) for cell in cells
        }
        self._left = {_names(cell): cell.planned(len(cell.searches)) for cell in cells}
        self._met_machine: set[str] = set()
        self._on_the_cpu: set[str] = set()
        total = sum(self._weights[names] * left for names, left in self._left.items())
        self._bar = tqdm(total=total, bar_format=_BAR, disable=None, leave=False, smoothing=0)

    def close(self) -> None:
        self._bar.close()

    def progress(self, cell: Cell, computed: int = 0, found: int = 0) -> None:
        self._left[_names(cell)] -= computed + found
        self._bar.total -= found * self._weights[_names(cell)]
        self._bar.set_postfix_str(f"{cell.entry.name} on {cell.task.name}", refresh=False)
        self._bar.update(computed * self._weights[_names(cell)])

    def note(self, cell: Cell, read: Read) -> None:
        """Store what some runs have read, before the runs themselves. It may raise a `Fault`."""
        for code, inputs in zip((cell.entry.code, cell.task.code), read, strict=True):
            if self._editions.note(code, inputs):
                self.write_manifest()

    def write_manifest(self) -> None:
        editions = {"editions": self._editions.all}
        self._store.write_manifest(self._manifest.model_copy(update=editions))

    def skip(self, cell: Cell) -> None:
        self._write(_record(cell, skipped=cell.skipped))

    def finish(self, cell: Cell, searches: Sequence[Search], choice: Choice) -> None:
        """Write a cell's record, unless the stored one says the same of as many seeds or more."""
        seeds, old = cell.suite.seeds, self._stored(cell)
        runs = evaluation_runs(searches, seeds)
        if (
            not old
            or old.seeds < seeds
            or old.runs != cell.key
            or evaluation_runs(old.searches, seeds) != runs
        ):
            self._write(_record(cell, seeds=seeds, searches=searches, **choice._asdict()))
        elif old.stopped:
            self._write(old.model_copy(update={"stopped": ""}))

    def stop(self, cell: Cell, fault: Fault) -> None:
        """Leave a cell unfinished. A fault of the machine in a second optimizer ends the sweep."""
        task, name = _names(cell)
        self.stopped[task, name] = str(fault)
        self.progress(cell, found=self._left[_names(cell)])
        self._bar.clear()
        _log.warning(f"{name} is stopped on {task}: it {fault}")
        old = self._stored(cell) or _record(cell)
        self._write(old.model_copy(update={"stopped": str(fault), "skipped": ""}))
        if isinstance(fault, MachineFault):
            self._met_machine.add(name)
            if len(self._met_machine) > 1:
                raise HarnessError(f"{name}, like an optimizer before it, {fault}")

    def left_the_gpu(self, cell: Cell) -> None:
        task, name = _names(cell)
        if name not in self._on_the_cpu:
            self._on_the_cpu.add(name)
            self._bar.clear()
            _log.warning(f"{name} raises on the GPU on {task}; such runs are computed on the CPU")

    def withdraw(self, cell: Cell, reason: str) -> None:
        """Take a finished cell out of the ranking."""
        self._write(_record(cell, stopped=reason))

    def start_again(self, cell: Cell, refuted: Refuted) -> None:
        """Set aside the runs of a cell whose compiled steps have failed the audit."""
        self._bar.clear()
        _log.warning(f"{cell.entry.name} runs eagerly on {cell.task.name}: {refuted}")
        self._store.set_aside(cell.key)
        self.progress(cell, found=self._left[_names(cell)] - cell.planned())

    def _stored(self, cell: Cell) -> CellRecord | None:
        record = self._store.cell(self._manifest, cell.task.name, cell.entry.name)
        return record if record and record.revision == cell.sample.revision else None

    def _write(self, record: CellRecord) -> None:
        self._store.write_cell(self._manifest, record)


def _names(cell: Cell) -> tuple[str, str]:
    return cell.task.name, cell.entry.name


def _record(cell: Cell, **outcome: Any) -> CellRecord:
    task, name = _names(cell)
    revision = cell.sample.revision
    return CellRecord(task=task, optimizer=name, runs=cell.key, revision=revision, **outcome)
