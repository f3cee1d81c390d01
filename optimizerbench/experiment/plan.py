"""From a suite to its cells, and to the manifest that describes them."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optimizerbench import field
from optimizerbench.errors import InputError
from optimizerbench.experiment.contestants import Contestant, contestants_of
from optimizerbench.records import PROTOCOL_VERSION, Code, Entry, Run, SameAs, Setting, Task, digest
from optimizerbench.store import Described, Manifest, Search
from optimizerbench.suite import Suite
from optimizerbench.task import get_task
from optimizerbench.tuning import Space, settings_offered

_LIBRARIES = ("optimizerbench", "torch", "pytorch-optimizer", "numpy", "optuna")


@dataclass(frozen=True, eq=False)
class Cell:
    """One optimizer on one task."""

    suite: Suite
    task: Task
    entry: Entry
    space: Space
    searches: Sequence[Search] = ()
    """The first repeats' outcomes, where they are known already. Those are not tuned again."""

    def run(self, setting: Setting, seed: int) -> Run:
        suite = self.suite
        return Run(self.entry, setting, self.task, seed, suite.steps, suite.dtype, suite.measure)

    @property
    def sample(self) -> Run:
        """A run that stands for all of them: the middle of the grid."""
        return self.run(self.space.setting([size // 2 for size in self.space.shape]), 0)

    @property
    def key(self) -> str:
        """Names its stored runs: a digest of all their inputs but the setting and the seed."""
        return self.sample.cell_key

    @property
    def skipped(self) -> str:
        return field.why_skipped(self.entry, self.task)

    def planned(self, known_searches: int = 0) -> int:
        """Return the number of its runs, leaving out the tuning of the known searches."""
        tuning = self.suite.tuning
        offered = settings_offered(self.space, tuning.method, tuning.budget)
        searches = max(0, self.suite.searches - known_searches) if self.space.size > 1 else 0
        return searches * offered * tuning.seeds + self.suite.seeds


def plan(suite: Suite, contestants: Sequence[Contestant] | None = None) -> list[Cell]:
    """Return the cells of a suite's optimizers, or of others under the same protocol."""
    tasks: dict[str, Task] = {}
    for name in suite.tasks:
        task = get_task(name, suite.box, suite.offset, suite.base)
        if tasks.setdefault(task.name, task) != task:
            raise InputError(f"two tasks are named {task.name!r}; rename one of their files")
    contestants = contestants_of(suite) if contestants is None else contestants
    return [Cell(suite, task, c.entry, c.space) for task in tasks.values() for c in contestants]


def manifest_of(cells: Sequence[Cell], device: str, earlier: Manifest | None) -> Manifest:
    """Describe the cells, and keep what a folder's earlier manifest says of other names."""
    suite = cells[0].suite
    tasks = {cell.task.name: cell.task for cell in cells}
    optimizers = {cell.entry.name: cell for cell in cells}
    resolved = suite.model_dump(exclude={"optimizers"})
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return Manifest(
        suite=resolved | {"tasks": list(tasks), "optimizers": list(optimizers), "space": {}},
        protocol=digest(PROTOCOL_VERSION, suite.protocol),
        device=device,
        versions={"python": platform.python_version(), **versions},
        tasks=(earlier.tasks if earlier else {}) | {n: _task(t) for n, t in tasks.items()},
        optimizers=(earlier.optimizers if earlier else {})
        | {name: _optimizer(cell.entry, cell.space) for name, cell in optimizers.items()},
    )


def _task(task: Task) -> Described:
    details = {"function": task.function, "dim": task.dim, "box": task.box, "offset": task.offset}
    return _described(digest(task), task.code, details)


def _optimizer(entry: Entry, space: Space) -> Described:
    details = {
        "fixed": {key: _shown(value) for key, value in entry.fixed},
        "space": {axis.name: axis.values for axis in space.axes},
        "protocol": dataclasses.asdict(entry.protocol),
    }
    return _described(digest(entry, space), entry.code, details)


def _shown(value: Any) -> Any:
    if isinstance(value, SameAs):
        return f"same as {value.keyword}"
    return value.origin if isinstance(value, Code) else value


def _described(identity: str, code: Code, details: dict[str, Any]) -> Described:
    return Described(
        id=identity, code=code.digest, origin=code.origin, version=code.version, details=details
    )
