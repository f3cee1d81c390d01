"""Tell an optimizer that is broken from one that is merely worst."""

from collections.abc import Sequence

from optimizerbench.errors import advised
from optimizerbench.experiment.plan import Cell
from optimizerbench.results.store import Store


def why_broken(store: Store, cells: Sequence[Cell]) -> str:
    """Return an optimizer's commonest error, if it raised and none of its runs got to the end."""
    messages: list[str] = []
    for cell in cells:
        runs = store.runs(cell.key)
        if "completed" in runs.texts(runs.pairs(), "status"):
            return ""
        messages += filter(None, runs.texts(runs.pairs(), "message"))
    return f"fails on every setting: {advised(messages)}" if messages else ""
