"""Carry out a plan in a results folder."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from optimizerbench.engine import check_engine, estimated_seconds, proof, resolve_device
from optimizerbench.errors import HarnessError, InputError, unknown
from optimizerbench.experiment import costs, members, needs, placing, pools, releases, samples
from optimizerbench.experiment.broken import tuning_failures, why_broken
from optimizerbench.experiment.editions import Editions, as_released
from optimizerbench.experiment.job import CellJob, CompileCheck, Terms
from optimizerbench.experiment.ledger import Ledger
from optimizerbench.experiment.plan import Cell, changes, manifest_of, plan
from optimizerbench.experiment.scheduler import Scheduler
from optimizerbench.experiment.sweep import sweep
from optimizerbench.experiment.workers import Pool
from optimizerbench.field.probing import why_unscheduled
from optimizerbench.results import Results
from optimizerbench.results.store import CellRecord, Damaged, Manifest, Store
from optimizerbench.results.store.repair import device_of_runs, repair
from optimizerbench.suite import Suite, read_suite

_CLUSTER_DEVICES = ("auto", "cpu", "cuda")
_TINY_SECONDS = 5.0  # less work than this is done before workers would have imported torch
_log = logging.getLogger("optimizerbench")


def run(
    suite: str | Path | Mapping[str, Any] | Suite,
    out: str | Path,
    *,
    jobs: int | None = None,
    device: str = "auto",
    engine: str = "auto",
    cluster: str | None = None,
    timeout: float | None = None,
    memory: float | None = None,
    only: bool = False,
    **overrides: Any,
) -> Results:
    """Tune, evaluate and rank a suite in `out`, computing only what is not there yet.

    `suite` is a built-in name, a TOML file or a mapping. `overrides` replace its keys.
    """
    cells = plan(read_suite(suite, **overrides))
    return Experiment(cells, out, device, engine, cluster, only).run(jobs, timeout, memory)


class Experiment:
    """Cells of one suite, checked against a folder. Nothing is written until `run`.

    With `only`, the folder's ranking leaves out the names of earlier commands.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        out: str | Path,
        device: str = "auto",
        engine: str = "auto",
        cluster: str | None = None,
        only: bool = False,
    ) -> None:
        check_engine(engine)
        if cluster and device not in _CLUSTER_DEVICES:
            raise unknown("device for a cluster:", device, _CLUSTER_DEVICES)
        self._planned, self._store, self._only = cells, Store(out), only
        self._asked, self._engine, self._cluster = device, engine, cluster
        self.stopped: dict[tuple[str, str], str] = {}
        """After `run`: why an optimizer was stopped, by task and name."""
        self._broken: dict[str, str] = {}
        self._look()

    def outstanding(self, cell: Cell) -> int:
        """Return at most how many runs a cell needs. Which ones, its tuning may yet decide."""
        runs = self._store.runs(cell.key)
        wanted = next(sweep(cell, runs))
        return cell.planned(len(cell.searches)) - len(wanted) + len(runs.missing(wanted))

    def run(
        self, jobs: int | None = None, timeout: float | None = None, memory: float | None = None
    ) -> Results:
        """`timeout` is the limit of one run in seconds, and `memory` that of one worker in GB."""
        if jobs is not None and (jobs < 0 or self._cluster):
            raise InputError("jobs must be at least 0, and a cluster has its own number of workers")
        for name, limit in (("timeout", timeout), ("memory", memory)):
            if limit is not None and not limit > 0:
                raise InputError(f"{name} must be above 0, not {limit}")
        memory = memory and 1e9 * memory
        needs.check_command(self.cells)
        if not self._cluster:
            needs.check_worker(self.cells, memory)
        with self._store.locked(), self._resumable():
            repair(self._store)
            self._look()  # Another command may have run since the first look.
            needs.check_disk(self.cells, self._store.folder, self.outstanding)
            why_eager = self._prove_the_gpus(here=jobs == 0)
            with self._pool(jobs, memory, "eager" if why_eager else self._engine) as pool:
                pools.check_tasks(self.cells, None if self._cluster else pool)
                self._sweep(pool, Terms(self._engine, self.device, timeout, why_eager))
                results = Results(self._store.folder)
                self._store.write_ranking(results.ranking())
                costs.add_costs(results, self.cells, pool, timeout)
        if self._broken:
            raise InputError("; ".join(f"{name} {why}" for name, why in self._broken.items()))
        return results

    def _look(self) -> None:
        """Read what the folder holds, and refuse to mix devices or engines in it."""
        try:
            self._earlier = self._store.manifest()
            held = self._earlier.device if self._earlier else None
        except Damaged:
            self._earlier, held = None, device_of_runs(self._store)
        keys = self._store.run_keys()
        held = held if keys else None
        self._other_torch = releases.other_torch(self._earlier, keys)
        device = held if held and self._asked == "auto" else self._asked
        if device == "auto" and not self._cluster:
            device = "cuda" if proof.gpus() else "cpu"  # until `run` has tried them
        self.device = device if self._cluster else resolve_device(device)
        if held and held != self._kind:
            raise self._mixed(f"runs from the device {held}", self._kind)
        self._editions = Editions(self._earlier, self._released_keys())
        self._key_cells()
        for cell in self.cells if self._engine != "auto" else ():
            with contextlib.suppress(Damaged):
                stored = self._store.runs(cell.key).choice()
                if stored and stored.engine != self._engine:
                    runs = f"{stored.engine} runs of {cell.entry.name} on {cell.task.name}"
                    raise self._mixed(runs, self._engine)

    def _prove_the_gpus(self, here: bool) -> str:
        """Settle `auto`, and return why nothing can be compiled for its device, if that is so."""
        if self._asked != "auto" or self._cluster or self.device == "cpu":
            return ""
        work = [(cell.sample, self.outstanding(cell)) for cell in self.cells]
        bound = bool(self._store.run_keys())
        if bound and not any(count for _, count in work):
            return ""
        self.device, why_eager, _ = placing.place(work, self._engine, here, bound)
        for cell in filter(self.outstanding, self.cells) if why_eager else ():
            if (stored := self._store.runs(cell.key).choice()) and stored.engine == "compiled":
                raise InputError(
                    f"{self._store.folder} holds compiled runs of {cell.entry.name} on "
                    f"{cell.task.name}, and the GPU cannot add to them, as {why_eager}; "
                    "use another folder"
                )
        return why_eager

    def _released_keys(self) -> set[str]:
        """Return the digests by which format 1 has stored runs of the user's code."""
        own = [c for c in self._planned if c.entry.code.released or c.task.code.released]
        stored = [cell for cell in map(as_released, own) if self._store.runs(cell.key).files()]
        return {code.digest for cell in stored for code in (cell.entry.code, cell.task.code)}

    def _key_cells(self) -> None:
        self._keyed = [self._editions.keyed_cell(cell) for cell in self._planned]
        self.skipped = [cell for cell in self._keyed if cell.skipped]
        manifest = self._manifest()
        going = [cell for cell in self._keyed if not cell.skipped]
        self.cells = [self._resumed(cell, manifest) for cell in going]
        self._replaced, self._left_behind = list[Cell](), list[CellRecord]()
        if self._other_torch:
            self._keep_to_one_torch(going, manifest)

    def _keep_to_one_torch(self, going: Sequence[Cell], manifest: Manifest) -> None:
        """Begin an optimizer's cells anew where its runs would come from two releases of torch."""
        others, now = self._other_torch, releases.installed()
        older = [cell for cell in self.cells if cell.key in others]
        unnamed = list(self._ranked_but_unnamed(manifest))
        mixed = releases.mixed(
            [(cell.entry.name, others.get(cell.key, now)) for cell in self.cells]
            + [(cell.entry.name, now) for cell in older if self._needs_more(cell)]
            + [(record.optimizer, others.get(record.runs, now)) for record in unnamed]
        )
        self._replaced = [cell for cell in older if cell.entry.name in mixed]
        self._left_behind = [r for r in unnamed if r.optimizer in mixed and r.runs in others]
        self.cells = [
            releases.begun_anew(cell, others)
            if held.key in others and cell.entry.name in mixed
            else held
            for cell, held in zip(going, self.cells, strict=True)
        ]

    def _ranked_but_unnamed(self, manifest: Manifest) -> Iterator[CellRecord]:
        """Yield the cells of this command's optimizers on the tasks of earlier commands."""
        tasks = sorted(manifest.tasks.keys() - {cell.task.name for cell in self._keyed})
        for task, name in itertools.product(tasks, {cell.entry.name for cell in self.cells}):
            with contextlib.suppress(Damaged):
                record = self._store.cell(manifest, task, name)
                if record and record.seeds >= manifest.suite["seeds"]:
                    yield record

    def _needs_more(self, cell: Cell) -> bool:
        with contextlib.suppress(Damaged):
            return bool(self.outstanding(cell))
        return True

    @property
    def _kind(self) -> str:
        return self.device.partition(":")[0]

    def _manifest(self) -> Manifest:
        manifest = manifest_of(self._keyed, self._kind, None if self._only else self._earlier)
        return manifest.model_copy(update={"other_torch": self._other_torch})

    def _resumed(self, cell: Cell, manifest: Manifest) -> Cell:
        with contextlib.suppress(Damaged):
            record = self._store.cell(manifest, cell.task.name, cell.entry.name)
            if record and record.revision == cell.sample.revision:
                searches = cell.searches or record.searches
                return dataclasses.replace(cell, searches=searches, runs=record.runs)
        return cell

    def _mixed(self, held: str, asked: str) -> InputError:
        return InputError(
            f"{self._store.folder} holds {held}, which {asked} ones would not repeat exactly; "
            "use `auto` or another folder"
        )

    @contextlib.contextmanager
    def _resumable(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, HarnessError, MemoryError) as error:
            error.add_note(
                f"Finished work is kept in {self._store.folder}. The same command resumes."
            )
            raise

    @contextlib.contextmanager
    def _pool(self, jobs: int | None, memory: float | None, engine: str) -> Iterator[Pool]:
        if self._cluster:
            terms = self.device, engine, memory
            with pools.cluster(self.cells, self._cluster, *terms) as opened:
                pool, self.device = opened
                yield pool
        else:
            unfinished = filter(self.outstanding, self.cells)
            with (
                pools.local(self.cells, self.device, jobs, memory, self._is_tiny()) as pool,
                pools.compiling_ahead(unfinished, engine, self.device, pool),
            ):
                yield pool

    def _is_tiny(self) -> bool:
        seconds = 0.0
        for cell in self.cells:
            seconds += self.outstanding(cell) * estimated_seconds(cell.sample, "eager")
            if seconds > _TINY_SECONDS:
                return False
        return True

    def _sweep(self, pool: Pool, terms: Terms) -> None:
        def job(kind: type[CellJob], cell: Cell) -> CellJob:
            return kind(cell, self._store.runs(cell.key), terms, ledger)

        taken = samples.sampled(self._store, self._to_sample(), self._editions, pool, terms.timeout)
        renewed = samples.refute(taken, self.cells, self._editions)
        self._key_cells()
        manifest = self._manifest()
        for change in changes(self._earlier, manifest, but=renewed) if self._earlier else ():
            _log.warning(change)
        for notice in releases.notices(self._replaced, self._left_behind):
            _log.warning(notice)
        ledger = Ledger(self._store, manifest, self.cells, self._editions)
        with contextlib.closing(ledger):
            self.stopped = ledger.stopped
            if self._engine == "compiled":
                Scheduler([functools.partial(job, CompileCheck, c) for c in self.cells], pool).run()
            ledger.write_manifest()
            for cell in self.skipped:
                ledger.skip(cell)
            faults = {sample.cell.key: sample.fault for sample in taken if sample.fault}
            for cell in self.cells:
                if cell.key in faults:
                    ledger.stop(cell, faults[cell.key])
            going = [cell for cell in self.cells if cell.key not in faults]
            Scheduler([functools.partial(job, CellJob, c) for c in going], pool).run()
            self._withdraw_broken(ledger)

    def _withdraw_broken(self, ledger: Ledger) -> None:
        """A user's optimizer that only ever raises is reported, and not ranked last."""
        users = [cell for cell in self.cells if not cell.entry.code.shipped]
        stopped = {name for _, name in self.stopped}
        for name in dict.fromkeys(c.entry.name for c in users if c.entry.name not in stopped):
            own = [cell for cell in users if cell.entry.name == name]
            if reason := why_broken(self._store, own):
                self._broken[name] = reason
                for cell in own:
                    ledger.withdraw(cell, reason)
            else:
                failures = [tuning_failures(self._store, cell) for cell in own]
                for remark in filter(None, (*failures, why_unscheduled(own[0].sample))):
                    _log.warning(f"{name} {remark}")

    def _to_sample(self) -> list[Cell]:
        """Optimizers of earlier commands stay in the ranking, so a task may be tried with them."""
        tasks = list({cell.task: None for cell in self.cells if not cell.task.code.shipped})
        named = {cell.entry.name for cell in self.cells}
        manifest = self._manifest().model_copy(update={"editions": self._editions.all})
        earlier = members.cells_of(
            manifest,
            self._planned[0].suite,
            tasks,
            [name for name in manifest.optimizers if name not in named],
            functools.partial(self._store.cell, manifest),
        )
        keyed = map(self._editions.keyed_cell, earlier)
        spare = (cell for cell in keyed if not members.is_outdated(cell, manifest))
        replaced = (cell for cell in self._replaced if cell.entry.code.shipped)
        return samples.worth_sampling(
            self._store, self.cells, tasks, itertools.chain(replaced, spare)
        )
