"""What `ob.load` returns: a folder with its flags, its ranking document and its frames."""

from typing import TYPE_CHECKING, Any, Self

from optimizerbench.results import flags
from optimizerbench.results.folder import Folder
from optimizerbench.results.views import By

if TYPE_CHECKING:
    import pandas as pd


class Results(Folder):
    @property
    def train(self) -> Self | None:
        """The training tasks alone, where there are functions too."""
        return self.by_kind().get("train")

    def flags(self, task: str) -> dict[str, dict[str, str]]:
        """Return what a reader should know beside a rank, by optimizer and kind of flag."""
        return flags.flags(self, task)

    def ranking(
        self, by: By | None = None, after: int | None = None, target: str | float | None = None
    ) -> dict[str, Any]:
        """Return what ranking.json holds, or the same for another view."""
        view = {"by": by, "after": after, "target": target}
        parts = self.by_kind()
        holders = {task: part for part in parts.values() for task in part.tasks}
        tasks = dict.fromkeys([*self.tasks, *holders])
        return {
            "tasks": {task: holders[task]._task_ranking(task, **view) for task in tasks},
            **{k: p.standings(None, by, after, target=target).as_json() for k, p in parts.items()},
        }

    def frame(self, name: str) -> "pd.DataFrame":
        """Return `ranks`, `runs`, `histories`, `validation`, `trials`, `wins` or `costs`."""
        from optimizerbench.results import frames  # here, since it imports pandas

        return frames.frame(self, name)

    def _task_ranking(self, task: str, **view: Any) -> dict[str, Any]:
        cells, names = self.cells(task), self.ranked(task)
        return self.standings(task, **view).as_json() | {
            "settings_tried": {name: cells[name].settings_tried for name in sorted(names)},
            "flags": self.flags(task),
            "skipped": {name: cell.skipped for name, cell in cells.items() if cell.skipped},
            "missing": [name for name in self.optimizers if name not in cells],
            "stopped": self.stopped(task),
        }
