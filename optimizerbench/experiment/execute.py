"""Carry out a plan in a results folder."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from optimizerbench.engine import choose_engine, resolve_device
from optimizerbench.errors import InputError, unknown
from optimizerbench.experiment import units
from optimizerbench.experiment.job import CellJob
from optimizerbench.experiment.plan import Cell, manifest_of, plan
from optimizerbench.experiment.scheduler import Scheduler
from optimizerbench.experiment.sweep import sweep
from optimizerbench.experiment.workers import local_pools
from optimizerbench.results import Results, evaluation_runs
from optimizerbench.store import CellRecord, Choice, Store
from optimizerbench.suite import Suite, read_suite

_ENGINES = ("auto", "compiled", "eager")
_TINY_SECONDS = 5.0  # less work than this is done before workers would have imported torch
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"


def run(
    suite: str | Path | Mapping[str, Any] | Suite,
    out: str | Path,
    *,
    jobs: int | None = None,
    device: str = "auto",
    engine: str = "auto",
    **overrides: Any,
) -> Results:
    """Tune, evaluate and rank a suite in `out`, computing only what is not there yet.

    `suite` is a built-in name, a TOML file or a mapping. `overrides` replace its keys.
    """
    return Experiment(plan(read_suite(suite, **overrides)), out, device, engine).run(jobs)


class Experiment:
    """Cells of one suite, checked against a folder. Nothing is written until `run`."""

    def __init__(
        self, cells: Sequence[Cell], out: str | Path, device: str = "auto", engine: str = "auto"
    ) -> None:
        if engine not in _ENGINES:
            raise unknown("engine", engine, _ENGINES)
        self._store, self._engine = Store(out), engine
        earlier = self._store.manifest()
        self.device = resolve_device(earlier.device if earlier and device == "auto" else device)
        kind = self.device.partition(":")[0]
        if earlier and earlier.device != kind:
            raise self._mixed(f"runs from the device {earlier.device}", kind)
        self._manifest = manifest_of(cells, kind, earlier)
        self.skipped = [cell for cell in cells if cell.skipped]
        self.cells = [self._resumed(cell) for cell in cells if not cell.skipped]
        self._choices: dict[str, Choice] = {}
        if engine != "auto":
            for cell in self.cells:
                self._choice(cell)

    def outstanding(self, cell: Cell) -> int:
        """Return at most how many runs a cell needs. Which ones, its tuning may yet decide."""
        runs = self._store.runs(cell.key)
        wanted = next(sweep(cell, runs.histories))
        return cell.planned(len(cell.searches)) - len(wanted) + len(runs.missing(wanted))

    def run(self, jobs: int | None = None) -> Results:
        if jobs is not None and jobs < 1:
            raise InputError(f"jobs must be at least 1, not {jobs}")
        self._store.write_manifest(self._manifest)
        for cell in self.skipped:
            task, name = cell.task.name, cell.entry.name
            self._record(CellRecord(task=task, optimizer=name, runs=cell.key, skipped=cell.skipped))
        total = sum(_weight(cell) * cell.planned(len(cell.searches)) for cell in self.cells)
        with (
            local_pools(self.device, jobs or (1 if self._is_tiny() else None)) as pools,
            tqdm(total=total, bar_format=_BAR, disable=None, leave=False, smoothing=0) as bar,
        ):
            Scheduler([functools.partial(self._job, c, bar) for c in self.cells], pools).run()
        results = Results(self._store.folder)
        self._store.write_ranking(results.ranking())
        return results

    def _is_tiny(self) -> bool:
        seconds = 0.0
        for cell in self.cells:
            seconds += self.outstanding(cell) * units.seconds(cell.sample, "eager")
            if seconds > _TINY_SECONDS:
                return False
        return True

    def _resumed(self, cell: Cell) -> Cell:
        record = self._store.cell(self._manifest, cell.task.name, cell.entry.name)
        if cell.searches or record is None:
            return cell
        return dataclasses.replace(cell, searches=record.searches)

    def _choice(self, cell: Cell) -> Choice:
        """Return a cell's engine: the one that its stored runs have, if there are any."""
        if cell.key not in self._choices:
            stored = self._store.runs(cell.key).choice()
            if stored and self._engine not in ("auto", stored.engine):
                held = f"{stored.engine} runs of {cell.entry.name} on {cell.task.name}"
                raise self._mixed(held, self._engine)
            self._choices[cell.key] = stored or Choice(
                *choose_engine(self._engine, cell.sample, cell.planned(), self.device)
            )
        return self._choices[cell.key]

    def _mixed(self, held: str, asked: str) -> InputError:
        return InputError(
            f"{self._store.folder} holds {held}, which {asked} ones would not repeat exactly; "
            "use `auto` or another folder"
        )

    def _job(self, cell: Cell, bar: tqdm) -> CellJob:
        weight = _weight(cell)

        def progress(computed: int, found: int) -> None:
            bar.total -= found * weight
            bar.set_postfix_str(f"{cell.entry.name} on {cell.task.name}", refresh=False)
            bar.update(computed * weight)

        runs = self._store.runs(cell.key)
        return CellJob(cell, runs, self._choice(cell), self.device, progress, self._record)

    def _record(self, record: CellRecord) -> None:
        """Write a cell's record, unless the stored one says the same of more seeds."""
        old = self._store.cell(self._manifest, record.task, record.optimizer)
        if old and old.seeds > record.seeds > 0:
            stored, new = (evaluation_runs(r.searches, record.seeds) for r in (old, record))
            if stored == new:
                return
        self._store.write_cell(self._manifest, record)


def _weight(cell: Cell) -> int:
    """Return a run's share of the progress bar."""
    return round(1e6 * units.seconds(cell.sample, "compiled"))
