"""Refuse work that cannot fit, before any of it is done."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from optimizerbench.errors import InputError
from optimizerbench.experiment.plan import Cell
from optimizerbench.resources import as_size, check_memory

_PROCESS = 0.4e9  # Python with torch
_VECTORS = 12  # the start, its float64 draw, the parameters, the gradient and the loss's terms
_COPIES = 3  # of histories, while they are read and compared
_RUN_RECORDS = 1000  # the Python objects that stand for one run


def worker_memory(cell: Cell) -> float:
    """Return the least that a worker needs for one run, in bytes."""
    dim = cell.task.dim
    numbers = _VECTORS * dim + (dim**2 if cell.entry.max_dim else 0) + _COPIES * cell.suite.steps
    return _PROCESS + numbers * _size(cell)


def check_worker(cells: Sequence[Cell], limit: float | None) -> None:
    for cell in cells:
        what = f"one run of {cell.entry.name} on {cell.task.name}"
        check_memory(what, worker_memory(cell), limit)


def check_command(cells: Sequence[Cell]) -> None:
    """The command itself holds one cell's tuning runs at once, and one task's evaluation runs."""
    count = len({cell.entry.name for cell in cells})
    for cell in cells:
        suite = cell.suite
        run = _COPIES * suite.steps * _size(cell) + _RUN_RECORDS
        tuning = (cell.planned() - suite.seeds) * run + suite.tuning.seeds * cell.offered**2
        check_memory(f"tuning {cell.entry.name}", _PROCESS + tuning)
        ranking = suite.seeds * (count * run + count**2)
        check_memory(f"ranking {suite.seeds:,} seeds of {suite.steps:,} steps", _PROCESS + ranking)


def check_disk(cells: Sequence[Cell], folder: Path, left: Callable[[Cell], int]) -> None:
    """Count the histories as they are before compression, which may save little."""

    def need(runs: Callable[[Cell], int]) -> int:
        return sum(runs(cell) * cell.suite.steps * _size(cell) for cell in cells)

    place = folder.absolute()
    free = shutil.disk_usage(next(p for p in (place, *place.parents) if p.exists())).free
    if need(Cell.planned) > free and (amount := need(left)) > free:
        raise InputError(
            f"the runs need up to {as_size(amount)} on disk, and {folder} has {as_size(free)} free"
        )


def _size(cell: Cell) -> int:
    return np.dtype(cell.suite.dtype).itemsize
