"""Tell an optimizer that is broken from one that is merely worst."""

from collections.abc import Sequence

from optimizerbench.errors import advised
from optimizerbench.experiment.plan import Cell
from optimizerbench.results.store import Store
from optimizerbench.suite import FIRST_TUNING_SEED


def tuning_failures(store: Store, cell: Cell) -> str:
    """Say how often it raised while it was tuned, since each error made a setting lose."""
    runs = store.runs(cell.key)
    tuning = [pair for pair in runs.pairs() if pair[1] >= FIRST_TUNING_SEED]
    if not (messages := list(filter(None, runs.texts(tuning, "message")))):
        return ""
    return (
        f"raised in {len(messages)} of {len(tuning)} tuning runs on {cell.task.name}, so its best "
        f"setting may have lost: {max(messages, key=messages.count)}"
    )


def why_broken(store: Store, cells: Sequence[Cell]) -> str:
    """Return an optimizer's commonest error, if it raised and none of its runs got to the end."""
    messages: list[str] = []
    for cell in cells:
        runs = store.runs(cell.key)
        if "completed" in runs.texts(runs.pairs(), "status"):
            return ""
        messages += filter(None, runs.texts(runs.pairs(), "message"))
    return f"fails on every setting: {advised(messages)}" if messages else ""
