"""From the names that users type to tasks. Shipped files and a user's are loaded alike."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from optimizerbench import records, resources
from optimizerbench.errors import InputError, unknown
from optimizerbench.task import identity, network_checks
from optimizerbench.task.checks import check_loss, check_name, check_shapes, checked_box
from optimizerbench.task.instance import check_box, holds_box, is_noisy, one_thread, shapes
from optimizerbench.task.network import problem_of
from optimizerbench.task.problem import Problem
from optimizerbench.usercode import source

MAX_DIM = 100_000_000
FILE_NAMES = (
    "loss",
    "shapes",
    "data",
    "DIM",
    "BOX",
    "SHIFTED",
    "model",
    "datasets",
    "metric",
    "BATCH_SIZE",
    "ROLES",
)
"""All that is read from a task's file. Its key covers these, and what they lead to."""
_LARGEST_TRIED = 100  # dimensions of a shipped task in its usual box; it is sound in any more
_NAME = re.compile(r"(?P<function>.+?)(?:-(?P<count>\d+)(?P<unit>[kKmM]?))?")
_UNITS = {"": 1, "k": 10**3, "m": 10**6}


@dataclass(frozen=True)
class Task(records.TaskRecord):
    """A task that can draw its instances."""

    @property
    def file(self) -> str:
        """The user's file that defines it, or an empty string if it is shipped."""
        return "" if self.code.shipped else self.code.modules[self.code.origin][0]

    def instance(self, seed: int = 0, dtype: str = "float32", device: str = "cpu") -> Problem:
        return problem_of(self, seed, dtype, device)


def functions() -> dict[str, Path]:
    """Return the shipped tasks' files by name."""
    files = sorted(resources.shipped("tasks").glob("*.py"))
    return {path.stem.replace("_", "-"): path for path in files}


def get_task(
    name: str,
    box: tuple[float, float] | None = None,
    offset: records.Offset = "scalar",
    base: Path = Path(),
    *,
    default_dim: int | None = None,
    default_box: tuple[float, float] = records.TaskRecord.box,
    dtype: str | None = None,
) -> Task:
    """Return the task named `FUNCTION-DIM` or `FILE.py-DIM`, with paths starting at `base`.

    A dimension or `box` that is left out is the file's `DIM` or `BOX`, and else the default. A
    training task has neither, nor an offset.
    The task is tried out in `dtype`: by default float32, unless the box needs float64.
    """
    parts = _parts(name)
    function, path = _function(parts["function"])
    # Each dimension has a copy of the file, so that `data` is the first thing to run after it.
    code = source.describe(path, base, FILE_NAMES, use=_dim(parts))
    module = source.load(code)
    if _is_training(module, parts):
        if parts["count"] or default_dim:
            raise InputError(f"{function} is a training task, not a function of any dimension")
        unknown_yet = Task(function, 0, code, anatomy=network_checks.UNKNOWN)
        return source.once(code, _examined_network, unknown_yet, dtype or "float32")
    if not callable(getattr(module, "loss", None)):
        raise InputError(f"{module.__file__} defines no function named `loss`")
    dim = _dim(parts) if parts["count"] else getattr(module, "DIM", default_dim)
    if dim is None:
        raise InputError(f"task {name!r} needs a dimension, as in '{parts['function']}-10k'")
    if not isinstance(dim, int) or not 1 <= dim <= MAX_DIM:
        raise InputError(
            f"the dimension of task {name!r} must be a whole number from 1 to {MAX_DIM:,}"
        )
    box = checked_box(box or getattr(module, "BOX", default_box), module.__file__)
    if dtype is None:
        dtype = "float32" if holds_box(box, "float32") else "float64"
    return source.once(code, _examined, Task(function, dim, code, box, offset), dtype)


def _examined(task: Task, dtype: str) -> Task:
    check_box(task, dtype)
    check_shapes(task)
    task = dataclasses.replace(task, shapes=shapes(task), noisy=is_noisy(task))
    usual = task.code.shipped and task.box == records.TaskRecord.box
    if not usual or task.dim <= _LARGEST_TRIED:
        check_loss(task, dtype)
    return task if task.code.shipped else identity.identified(task, dtype)


def _is_training(module: ModuleType, parts: re.Match[str]) -> bool:
    """A function's file may keep a module in a variable named `model`, too."""
    if hasattr(module, "datasets") and hasattr(module, "BATCH_SIZE"):
        return hasattr(module, "model") or not (parts["count"] or hasattr(module, "DIM"))
    return hasattr(module, "model") and not (parts["count"] or hasattr(module, "DIM"))


def _examined_network(task: Task, dtype: str) -> Task:
    with one_thread():
        task = network_checks.examined(task, dtype)
    return (
        identity.with_shipped_data(task) if task.code.shipped else identity.identified(task, dtype)
    )


def at_dim(name: str, dim: int | None) -> str:
    """Give a task's name a dimension, which one that it has already must equal."""
    parts = _parts(name)
    if dim is not None and _dim(parts) not in (None, dim):
        raise InputError(f"task {name!r} has {_dim(parts)} dimensions, not {dim}")
    return name if dim is None else f"{parts['function']}-{dim}"


def distinct(tasks: Iterable[Task]) -> list[Task]:
    """Keep each task once, and refuse two that share a name."""
    named: dict[str, Task] = {}
    for task in tasks:
        if records.digest(named.setdefault(task.name, task)) != records.digest(task):
            raise InputError(f"two tasks are named {task.name!r}; rename one of their files")
    return list(named.values())


def _parts(name: str) -> re.Match[str]:
    parts = _NAME.fullmatch(name.strip())
    if parts is None:
        raise InputError("a task's name is empty")
    return parts


def _dim(parts: re.Match[str]) -> int | None:
    return int(parts["count"]) * _UNITS[parts["unit"].lower()] if parts["count"] else None


def _function(name: str) -> tuple[str, str]:
    """Return a function's name and its file."""
    if name.endswith(".py"):
        check_name("a task", function := Path(name).name.removesuffix(".py"))
        return function, name
    shipped = functions()
    if name.lower() not in shipped:
        raise unknown("task", name, shipped)
    return name.lower(), str(shipped[name.lower()])
