"""Measure the costs that stored results lack."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence

from optimizerbench import resources
from optimizerbench.errors import InputError
from optimizerbench.experiment import costs, members, pools
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.plan import Cell
from optimizerbench.results import Results
from optimizerbench.task import registry
from optimizerbench.tools.compare.stored import contestant_of, tasks_of

_log = logging.getLogger("optimizerbench")


def measure_costs(results: Results, wanted: Sequence[tuple[str, str]], keep: costs.Keep) -> None:
    """Measure on the CPU each (task, optimizer) of which both come with the benchmark.

    A folder may be a stranger's, so no file or module that it names is imported.
    """
    shipped = [cell for cell in wanted if _is_shipped(results, *cell)]
    if others := len(wanted) - len(shipped):
        _log.warning(
            f"{results.folder} lacks the cost of {others} of its cells whose code is not shipped, "
            "and reading results runs no such code; repeat the `run` or `compare` that wrote it"
        )
    if not shipped:
        return
    _log.warning(
        f"{results.folder} lacks the cost of {len(shipped)} of its cells; measuring them here"
    )
    # The working directory may be that folder, and a module there would stand for a library.
    with contextlib.chdir(resources.shipped("tasks")):
        cells = list(_cells(results, shipped))
    with pools.local(cells, "cpu", 1, None, tiny=True) as pool:
        costs.measure(results, cells, pool, None, keep)


def _is_shipped(results: Results, task: str, name: str) -> bool:
    """Code is found by a task's name, by an optimizer's origin, and by the `file` of either."""
    optimizer = results.manifest.optimizers[name]
    return (
        "file" not in results.manifest.tasks[task].details | optimizer.details
        and registry._parts(task)["function"] in registry.functions()
        and not members.is_users(optimizer)
    )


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
