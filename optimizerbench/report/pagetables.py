"""Tables for the report: each cell's text to show, its key to sort by, and its values to save."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from optimizerbench.report import Amount, Table, Value, effects, table_of
from optimizerbench.results import Results


def amount(given: Amount | None) -> dict[str, Any] | None:
    return {"value": given.value, "text": str(given)} if given else None


def worded(table: Table) -> dict[str, Any]:
    saved = table.as_json()
    return {
        "title": table.title,
        "header": table.header,
        "saved": saved["columns"],
        "rows": [
            {
                "texts": [None if cell is None else str(cell) for cell in row],
                "keys": list(map(_key, row)),
                "saved": values,
            }
            for row, values in zip(table.rows, saved["rows"], strict=True)
        ],
        "notes": table.notes,
    }


def _key(cell: Value) -> str | float | None:
    """JSON has no infinity."""
    return min(cell.value, sys.float_info.max) if isinstance(cell, Amount) else cell


def effect_tables(results: Results) -> dict[str, dict[str, Any]]:
    """Return `losses`, `speedup` and `cost`. A note that two of them share is under the first."""
    tables = {name: _effect(results, name) for name in ("losses", "speedup", "cost")}
    said: set[str] = set()
    for name, table in tables.items():
        tables[name] = replace(table, notes=[note for note in table.notes if note not in said])
        said.update(table.notes)
    return {name: worded(table) for name, table in tables.items()}


def _effect(results: Results, name: str) -> Table:
    if name == "speedup" and not any(map(results.reference, results.ranked_tasks())):
        return Table("A speed-up is over adamw, or else adam, and neither has run.", [], [])
    if name == "cost" and not any(effects.costs(results, t) for t in results.ranked_tasks()):
        return Table("No cost has been measured for these runs.", [], [])
    with _unwarned():
        return table_of(results, name)


@contextmanager
def _unwarned() -> Iterator[None]:
    """A warning of too few seeds would read as if of the whole page. The title counts them."""
    logger = logging.getLogger("optimizerbench")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
