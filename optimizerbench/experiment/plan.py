"""From a suite to its cells, and to the manifest that describes them."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optimizerbench import field
from optimizerbench.errors import InputError
from optimizerbench.experiment.contestants import contestants_of
from optimizerbench.experiment.search import settings_offered
from optimizerbench.field.space import Space
from optimizerbench.records import (
    PROTOCOL_VERSION,
    Code,
    Entry,
    Run,
    SameAs,
    Setting,
    TaskRecord,
    digest,
)
from optimizerbench.results.store import Described, Manifest, Search
from optimizerbench.suite import FIRST_TUNING_SEED, STORED, Suite
from optimizerbench.task import distinct, get_task
from optimizerbench.usercode import source

LIBRARIES = ("optimizerbench", "torch", "pytorch-optimizer", "numpy", "optuna")
MAX_SETTINGS = 10_000
"""In one search. Every pair of them is compared."""


@dataclass(frozen=True, eq=False)
class Cell:
    """One optimizer on one task."""

    suite: Suite
    task: TaskRecord
    entry: Entry
    space: Space
    searches: Sequence[Search] = ()
    """The first repeats' outcomes, where they are known already. Those are not tuned again."""
    runs: str = ""
    """The key of its stored runs, where a record gives it. After a merge it may be another's."""

    def __post_init__(self) -> None:
        if self.offered > MAX_SETTINGS:
            raise InputError(
                f"a search of {self.entry.name} would try {self.offered:,} settings, and the limit "
                f"is {MAX_SETTINGS:,}; use a smaller space, or `adaptive` with a smaller budget"
            )

    def run(self, setting: Setting, seed: int) -> Run:
        suite = self.suite
        protocol = suite.steps, suite.dtype, suite.measure, suite.schedule, suite.warmup
        return Run(self.entry, setting, self.task, seed, *protocol, seed >= FIRST_TUNING_SEED)

    @functools.cached_property
    def searched(self) -> Space:
        """Its optimizer's space on this task. On a function, decay is only a pull toward 0."""
        return self.space if self.task.anatomy else self.space.without_decay()

    @property
    def by(self) -> str:
        """What it is ranked by, and so tuned by."""
        return "validation" if self.task.anatomy else self.suite.by

    @property
    def sample(self) -> Run:
        """A run that stands for all of them: the middle of the grid."""
        return self.run(self.searched.middle, 0)

    @property
    def nearby(self) -> Run | None:
        """A run beside the sample, where no two settings of a search need share any value."""
        axes = self.searched.axes
        if self.task.anatomy or not any(axis.kind for axis in axes):
            return None
        values = [a.values[len(a.values) // 2] for a in axes]
        moved = [v * (1 - 1e-6) if a.kind else v for a, v in zip(axes, values, strict=True)]
        return self.run(self.searched.setting_of(moved), 0)

    @property
    def key(self) -> str:
        """Names its stored runs: a digest of all their inputs but the setting and the seed."""
        return self.runs or self.sample.cell_key

    @property
    def skipped(self) -> str:
        return field.why_skipped(self.entry, self.task)

    @property
    def squared_side(self) -> int:
        return field.squared_side(self.entry, self.task)

    @property
    def offered(self) -> int:
        """The number of settings that one search tries."""
        return settings_offered(self.searched, self.suite.tuning.method, self.suite.tuning.budget)

    def planned(self, known_searches: int = 0) -> int:
        """Return the number of its runs, leaving out the tuning of the known searches."""
        searches = max(0, self.suite.repeats - known_searches) if self.searched.size > 1 else 0
        return searches * self.offered * self.suite.tuning.seeds + self.suite.seeds


def plan(suite: Suite) -> list[Cell]:
    """Return a cell for each of a suite's tasks and optimizers."""
    source.forget()
    with contextlib.redirect_stdout(sys.stderr):  # A user's file may print as it is imported.
        tasks = distinct(
            get_task(name, suite.box, suite.offset, suite.base, dtype=suite.dtype)
            for name in suite.tasks
        )
        contestants = contestants_of(suite)
    return [Cell(suite, task, c.entry, c.space) for task in tasks for c in contestants]


def manifest_of(cells: Sequence[Cell], device: str, earlier: Manifest | None) -> Manifest:
    """Describe the cells, and keep what a folder's earlier manifest says of other names."""
    suite = cells[0].suite
    tasks = {cell.task.name: cell.task for cell in cells}
    optimizers = {cell.entry.name: cell for cell in cells}
    resolved = suite.model_dump(exclude={"optimizers"})
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    return Manifest(
        suite=resolved | {"tasks": list(tasks), "optimizers": list(optimizers)},
        protocol=digest(PROTOCOL_VERSION, suite.protocol),
        device=device,
        versions={"python": platform.python_version(), **versions},
        tasks=_with_earlier({name: _task(task) for name, task in tasks.items()}, earlier),
        optimizers=(earlier.optimizers if earlier else {})
        | {name: _optimizer(cell.entry, cell.space) for name, cell in optimizers.items()},
    )


def changes(earlier: Manifest, manifest: Manifest, but: Container[str] = ()) -> Iterator[str]:
    """Yield a notice for each way in which a command takes stored runs out of the ranking."""
    kept = "the earlier runs stay on disk, and count again if you go back"
    if earlier.protocol != manifest.protocol:
        before, now = (Suite.model_validate(m.suite, context=STORED) for m in (earlier, manifest))
        keys = now.protocol_changes(before)
        yield f"the folder was last run with other {', '.join(keys) or 'rules'}; {kept}"
    elif (seeds := manifest.suite["seeds"]) < earlier.suite["seeds"]:
        yield f"the ranking now uses {seeds:,} of {earlier.suite['seeds']:,} seeds; {kept}"
    named = (earlier.tasks, manifest.tasks), (earlier.optimizers, manifest.optimizers)
    edited = [n for old, new in named for n in new if n in old and old[n].id != new[n].id]
    files = {task.details.get("file") for task in manifest.tasks.values()} - {None}
    left = earlier.tasks.keys() - manifest.tasks.keys()
    edited += sorted(name for name in left if earlier.tasks[name].details.get("file") in files)
    if names := [name for name in edited if name not in but]:
        yield f"the code, inputs or settings of {', '.join(names)} have changed; {kept}"


def _with_earlier(tasks: dict[str, Described], earlier: Manifest | None) -> dict[str, Described]:
    """Add the earlier tasks, but not the other dimensions of a file that has changed."""
    keys = {task.details["file"]: task.code for task in tasks.values() if "file" in task.details}
    return {
        name: task
        for name, task in (earlier.tasks if earlier else {}).items()
        if name in tasks or keys.get(task.details.get("file"), task.code) == task.code
    } | tasks


def _task(task: TaskRecord) -> Described:
    drawn = {"kind": "training"} if task.anatomy else {"box": task.box, "offset": task.offset}
    details = {"function": task.function, "dim": task.dim, **drawn}
    return _described(digest(task), task.code, details)


def _optimizer(entry: Entry, space: Space) -> Described:
    details: dict[str, Any] = {
        "fixed": {key: _shown(value) for key, value in entry.fixed},
        "space": {axis.name: axis.values for axis in space.axes},
        "protocol": dataclasses.asdict(entry.convention),
    }
    if kinds := {axis.name: axis.kind for axis in space.axes if axis.kind}:
        details["kinds"] = kinds
    if space.ties:
        details["ties"] = {tie.keyword: [tie.same_as, tie.times] for tie in space.ties}
    return _described(digest(entry, space), entry.code, details)


def _shown(value: Any) -> Any:
    if isinstance(value, SameAs):
        return f"same as {value.keyword}"
    return value.origin if isinstance(value, Code) else value


def _described(identity: str, code: Code, details: dict[str, Any]) -> Described:
    file, _ = code.modules.get(code.origin.partition(":")[0], ("", ""))
    if file and not code.shipped:
        details = details | {"file": file}  # so that `compare` finds a user's code again
    return Described(
        id=identity, code=code.digest, origin=code.origin, version=code.version, details=details
    )
