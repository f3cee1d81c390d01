"""Refuse work that cannot fit, before any of it is done."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from optimizerbench.errors import InputError

if TYPE_CHECKING:  # `minimize` should not wait for the libraries of optimizers.
    from optimizerbench.experiment.plan import Cell

_PROCESS = 0.4e9  # Python with torch
_VECTORS = 12  # the start, its float64 draw, the parameters, the gradient and the loss's terms
_COPIES = 3  # of histories, while they are read and compared
_RUN_RECORDS = 1000  # the Python objects that stand for one run


def worker_memory(cell: Cell) -> float:
    """Return the least that a worker needs for one run, in bytes."""
    numbers = _VECTORS * cell.task.dim + cell.squared_side**2 + _COPIES * cell.suite.steps
    network = cell.task.anatomy.memory if cell.task.anatomy else 0
    return _PROCESS + numbers * _size(cell) + network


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
    if need(lambda cell: cell.planned()) > free and (amount := need(left)) > free:
        raise InputError(
            f"the runs need up to {_shown(amount)} on disk, and {folder} has {_shown(free)} free"
        )


def check_memory(what: str, need: float, limit: float | None = None) -> None:
    total = psutil.virtual_memory().total
    if need > (room := min(total, limit or total)):
        holder = "this machine has" if room == total else "--memory allows"
        raise InputError(f"{what} needs about {_shown(need)} of memory; {holder} {_shown(room)}")


def _size(cell: Cell) -> int:
    return np.dtype(cell.suite.dtype).itemsize


def _shown(amount: float) -> str:
    return f"{amount / 1e9:,.1f} GB" if amount >= 1e9 else f"{amount / 1e6:,.1f} MB"
