"""Which run of a batch is audited, and the cache of the audits that were passed."""

import contextlib
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optimizerbench import resources
from optimizerbench.engine.audit.retrace import retrace
from optimizerbench.engine.record import Itinerary
from optimizerbench.engine.replay import Block
from optimizerbench.engine.replay.inductor import toolchain
from optimizerbench.records import Run, digest
from optimizerbench.task import Problem

_LIVELY = 1e-3
"""A relative change of the loss at which an error in the update is surely visible."""
_MOST_TRIES = 4
_LIVELIER = 4
"""A run that moves this many times as much as the audited one may show what that one hid."""


class Reach(NamedTuple):
    """How much the audit of a run can show."""

    length: int
    """Its finite losses."""
    movement: float
    """Its lively steps. A smaller change of the loss counts in proportion."""

    @classmethod
    def of(cls, history: np.ndarray) -> "Reach":
        losses = history[np.isfinite(history)].astype(np.float64)
        with np.errstate(all="ignore"):
            changes = np.nan_to_num(abs(np.diff(losses) / losses[1:]))
        return cls(len(losses), float(changes.clip(max=_LIVELY).sum() / _LIVELY))

    def covers(self, other: "Reach") -> bool:
        return other.length <= self.length and other.movement <= _LIVELIER * self.movement


def audit(
    block: Block,
    computed: Sequence[tuple[Run, Itinerary, np.ndarray]],
    problem_of: Callable[[Run], Problem],
) -> None:
    """Retrace the most telling of the runs that a block computed. Raises `Refuted`."""
    ranked = sorted(computed, key=lambda each: Reach.of(each[2]), reverse=True)
    for run, itinerary, history in ranked[:_MOST_TRIES]:
        path, reach = _verdict_file(block, run), Reach.of(history)
        if passed(path, reach):
            return
        if retrace(block, run, problem_of(run), itinerary, history):
            keep(path, reach)
            return


def keep(path: Path, reach: Reach) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(reach), "utf-8")


def passed(path: Path, reach: Reach) -> bool:
    try:
        return Reach(*json.loads(path.read_bytes())).covers(reach)
    except (OSError, TypeError, ValueError):  # A verdict that is lost or damaged is made again.
        return False


def _verdict_file(block: Block, run: Run) -> Path:
    """A library's verdict holds for all settings with the same graphs, a user's for one."""
    setting = () if run.entry.code.shipped else run.setting
    return file_of(digest(run.cell_key, repr(setting), block.identity, block.size), block.device)


def file_of(key: str, device: str) -> Path:
    return resources.cache() / "audits" / f"{digest(key, _engine(), toolchain(device))}.json"


@functools.cache
def _engine() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([path.read_text("utf-8") for path in files])
