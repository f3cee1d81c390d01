"""Measure the costs that stored results lack."""

import contextlib
import functools
import logging
import sys
from collections.abc import Iterator, Sequence

from optimizerbench.errors import InputError
from optimizerbench.experiment import costs, pools
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.plan import Cell
from optimizerbench.results import Results
from optimizerbench.tools.compare.stored import contestant_of, tasks_of
from optimizerbench.usercode import source

_log = logging.getLogger("optimizerbench")


def measure_costs(results: Results, wanted: Sequence[tuple[str, str]], keep: costs.Keep) -> None:
    """Measure each (task, optimizer) on the CPU, if its code is here to run again."""
    source.forget()
    with contextlib.redirect_stdout(sys.stderr):  # A user's file may print as it is imported.
        cells = list(_cells(results, wanted))
    with pools.local(cells, "cpu", 1, None, tiny=True) as pool:
        costs.measure(results, cells, pool, None, keep)


def _cells(results: Results, wanted: Sequence[tuple[str, str]]) -> Iterator[Cell]:
    @functools.cache
    def member(name: str) -> Contestant | None:
        with contextlib.suppress(InputError):
            return contestant_of(results, name)
        return None

    for name in dict.fromkeys(task for task, _ in wanted):
        try:
            (task,) = tasks_of(results, [name])
        except InputError as error:
            _log.warning(f"no cost can be measured on {name}: {error}")
            continue
        found = filter(None, (member(optimizer) for on, optimizer in wanted if on == name))
        yield from (Cell(results.suite, task, each.entry, each.space) for each in found)
    if gone := [name for name in dict.fromkeys(name for _, name in wanted) if not member(name)]:
        _log.warning(
            f"no cost can be measured for {', '.join(gone)}: the code is not as it was run"
        )
