"""From the names that users type to tasks. Shipped files and a user's are loaded alike."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from optimizerbench import records, resources
from optimizerbench.errors import InputError, unknown
from optimizerbench.task.instance import Instance, instance
from optimizerbench.task.validation import check_loss, check_shapes, checked_box
from optimizerbench.usercode import source

MAX_DIM = 100_000_000
_NAME = re.compile(r"(?P<function>.+?)(?:-(?P<count>\d+)(?P<unit>[kKmM]?))?")
_UNITS = {"": 1, "k": 10**3, "m": 10**6}


@dataclass(frozen=True)
class Task(records.TaskRecord):
    """A task that can draw its instances."""

    @property
    def file(self) -> str:
        """The user's file that defines it, or an empty string if it is shipped."""
        path = Path(self.code.modules[self.code.origin][0])
        return "" if path in functions().values() else str(path)

    def instance(self, seed: int = 0, dtype: str = "float32", device: str = "cpu") -> Instance:
        return instance(self, seed, dtype, device)


def functions() -> dict[str, Path]:
    """Return the shipped functions' files by name."""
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
) -> Task:
    """Return the task named `FUNCTION-DIM` or `FILE.py-DIM`, with paths starting at `base`.

    A dimension or `box` that is left out is the file's `DIM` or `BOX`, and else the default.
    """
    parts = _parts(name)
    function, code = _function(parts["function"], base)
    module = source.load(code)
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
    task = Task(function, dim, code, box, offset)
    check_shapes(task)
    if task.file:
        check_loss(task)
    return task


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
        if named.setdefault(task.name, task) != task:
            raise InputError(f"two tasks are named {task.name!r}; rename one of their files")
    return list(named.values())


def _parts(name: str) -> re.Match[str]:
    parts = _NAME.fullmatch(name.strip())
    if parts is None:
        raise InputError("a task's name is empty")
    return parts


def _dim(parts: re.Match[str]) -> int | None:
    return int(parts["count"]) * _UNITS[parts["unit"].lower()] if parts["count"] else None


def _function(name: str, base: Path) -> tuple[str, records.Code]:
    if name.endswith(".py"):
        # Any release of torch computes the same loss, so a stored field outlives an upgrade.
        return Path(name).stem, source.with_libraries(source.describe(name, base), but=["torch"])
    shipped = functions()
    if name.lower() not in shipped:
        raise unknown("function", name, shipped)
    return name.lower(), source.describe(str(shipped[name.lower()]))
