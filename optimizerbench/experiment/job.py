"""One cell's sweep joined to its stored runs, so that only what is new is computed."""

from collections.abc import Callable, Sequence

from optimizerbench.experiment import units
from optimizerbench.experiment.plan import Cell
from optimizerbench.experiment.scheduler import Unit
from optimizerbench.experiment.sweep import sweep
from optimizerbench.records import Result
from optimizerbench.store import CellRecord, Choice, Runs


class CellJob:
    """Tells `progress` how many runs were computed and how many were found, and `finish` once."""

    def __init__(
        self,
        cell: Cell,
        runs: Runs,
        choice: Choice,
        device: str,
        progress: Callable[[int, int], None],
        finish: Callable[[CellRecord], None],
    ) -> None:
        self.engine = choice.engine
        self._cell, self._runs, self._choice, self._device = cell, runs, choice, device
        self._progress, self._finish = progress, finish
        self._sweep = sweep(cell, runs.histories)

    def next_round(self, least: int) -> list[Unit]:
        cell = self._cell
        try:
            while not (missing := self._runs.missing(wanted := next(self._sweep))):
                self._progress(0, len(wanted))
        except StopIteration as end:
            self._finish(
                CellRecord(
                    task=cell.task.name,
                    optimizer=cell.entry.name,
                    runs=cell.key,
                    seeds=cell.suite.seeds,
                    searches=end.value,
                    **self._choice._asdict(),
                )
            )
            return []
        self._progress(0, len(wanted) - len(missing))
        parts = units.split(missing, cell.sample, self.engine, self._device, least)
        return [[cell.run(*pair) for pair in part] for part in parts]

    def keep(self, unit: Unit, results: Sequence[Result]) -> None:
        self._runs.add([(run.setting, run.seed) for run in unit], results, self._choice)
        self._progress(len(unit), 0)
