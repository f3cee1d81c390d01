"""Measure what finished cells cost, in workers, so that no optimizer can hang the command."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from optimizerbench import field
from optimizerbench.engine.timing import Timing, timing
from optimizerbench.experiment import calls, units
from optimizerbench.experiment.plan import Cell
from optimizerbench.experiment.scheduler import Scheduler, Unit
from optimizerbench.experiment.workers import Call, Fault, Pool
from optimizerbench.ranking import statistics
from optimizerbench.records import Entry, Run
from optimizerbench.results import Results
from optimizerbench.results.costs import Cost, read_cost, write_cost

Keep = Callable[[str, str, Cost], None]
"""Takes a task, an optimizer and its cost."""

_PARTS = 5  # of the timed updates, for the interval
_log = logging.getLogger("optimizerbench")


def add_costs(results: Results, cells: Sequence[Cell], pool: Pool, timeout: float | None) -> None:
    """Store in a folder the cost of each of these cells that has finished and has none."""

    def keep(task: str, name: str, cost: Cost) -> None:
        write_cost(results.folder, results.cell(task, name), cost)

    finished = (cell for cell in cells if cell.entry.name in results.ranked(cell.task.name))
    lacking = [
        cell
        for cell in finished
        if not read_cost(results.folder, results.cell(cell.task.name, cell.entry.name))
    ]
    measure(results, lacking, pool, timeout, keep)


def measure(
    results: Results, cells: Sequence[Cell], pool: Pool, timeout: float | None, keep: Keep
) -> None:
    """Time the start of each cell's run on seed 0."""
    if not cells:
        return
    adamw = field.get_entry("adamw")
    with tqdm(total=len(cells), desc="timing updates", disable=None, leave=False, delay=1) as bar:

        def job(cell: Cell) -> _Measuring:
            bar.update()
            setting = results.winners(cell.task.name, cell.entry.name)[0]
            return _Measuring(cell.run(setting, 0), adamw, timeout, keep)

        Scheduler([functools.partial(job, cell) for cell in cells], pool).run()


class _Measuring:
    """A job of one call. A fault may be the machine's, so it is reported and not stored."""

    def __init__(self, run: Run, adamw: Entry, timeout: float | None, keep: Keep) -> None:
        self._task, self._name, self._keep = run.task.name, run.entry.name, keep
        limit = 2 * (timeout or units.run_limit(run))  # AdamW runs too.
        placed = functools.partial(calls.placed, run, functools.partial(_timed, run, adamw))
        self._units = [Unit(Call(placed, limit), self._answered)]

    def next_round(self, least: int) -> list[Unit]:
        taken, self._units = self._units, []
        return taken

    def stop(self, fault: Fault) -> None:
        _log.warning(f"the cost of {self._name} on {self._task} is not measured: it {fault}")

    def _answered(self, answer: list[Any]) -> None:
        ((found, device),) = answer
        cost = Cost(why=found) if isinstance(found, str) else cost_of(found, device)
        self._keep(self._task, self._name, cost)


def _timed(
    run: Run, adamw: Entry, device: str, overdue: bool
) -> Iterator[tuple[Timing | str, str]]:
    yield timing(run, adamw, device), device.partition(":")[0]


def cost_of(timed: Timing, device: str) -> Cost:
    """Times are means, so that work that comes only every few updates is counted."""
    own, adamw = timed.seconds.mean(0).tolist()
    if not adamw:
        return Cost(why="is too quick for this system's clock")
    parts = np.array_split(timed.seconds, min(_PARTS, len(timed.seconds)))
    gaps = np.array([part.mean(0) @ [1, -own / adamw] for part in parts]) / adamw
    (margin,) = statistics.margins(gaps[:, None]).tolist()
    return Cost(
        seconds=own,
        adamw_seconds=adamw,
        margin=None if np.isnan(margin) else margin,
        state_bytes=timed.state_bytes[0],
        adamw_state_bytes=timed.state_bytes[1],
        device=device,
    )
