"""Tables of stored results. Only a cost that was never stored needs torch."""

from collections.abc import Sequence
from typing import Any

from optimizerbench import report, resources
from optimizerbench.results import Results
from optimizerbench.results.costs import Cost, write_cost


def table_of(results: Results, name: str = "ranks", **query: Any) -> report.Table:
    """Return one of `report.TABLES`. The keywords are `by`, `after`, `target` and `optimizers`."""
    table = report.table_of(results, name, **query)  # It checks the input before any work.
    if name != "cost":
        return table
    for part in results.by_kind().values():
        _complete_costs(part, query.get("optimizers", ()))
    return report.table_of(results, name, **query)


def _complete_costs(results: Results, names: Sequence[str]) -> None:
    """What is measured goes to the cache, since results are only read."""

    def keep(task: str, name: str, cost: Cost) -> None:
        write_cost(resources.cache(), results.cell(task, name), cost)

    lacking = [
        (task, name)
        for task in results.tasks
        for name in results.ranked(task)
        if (not names or name in names) and not results.cost(task, name)
    ]
    if lacking:
        from optimizerbench.tools.costs import measure_costs

        measure_costs(results, lacking, keep)
