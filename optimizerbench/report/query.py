"""What a table is asked to show, and the order of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizerbench.ranking import Standings
from optimizerbench.results import Results, views


@dataclass(frozen=True)
class Query:
    """What a table is to show. Ranks are among the whole field, whichever rows are shown."""

    by: views.By | None = None
    after: int | None = None
    target: str | float | None = None
    optimizers: Sequence[str] = ()

    def standings(self, results: Results, task: str | None = None) -> Standings:
        return results.standings(task, self.by, self.after, target=self.target)

    def shown(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not self.optimizers or name in self.optimizers]

    def rows(self, results: Results) -> list[str]:
        """Return the optimizers to show, the best first."""
        return self.shown(in_order(results, self.standings(results)))


def in_order(results: Results, overall: Standings) -> list[str]:
    """Return the overall order, and after it the optimizers that lack some task."""
    partial = {name for task in results.tasks for name in results.ranked(task)}
    return [*overall.names, *sorted(partial.difference(overall.names))]
