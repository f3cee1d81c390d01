"""The frozen types that pass between the layers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from optimizerbench.records.keys import NOT_IN_KEY, digest, parts_of

PROTOCOL_VERSION = 1
"""Part of every key. It rises when the harness changes what a run computes."""

Dtype = Literal["float32", "float64"]
Measure = Literal["evaluated", "master"]
Offset = Literal["scalar", "vector"]
Status = Literal["completed", "diverged", "failed"]
Revised = Literal["", "everywhere", "on matrices"]
Role = Literal["hidden", "head", "embedding", "vector"]
Schedule = Literal["constant", "linear", "cosine", "wsd"]
Takes = Literal[
    "params",
    "params-by-name",
    "named-params",
    "two-lists",
    "module",
    "module-and-params",
    "optimizer",
]
EngineName = Literal["eager", "compiled"]

Shapes = tuple[tuple[int, ...], ...]
Setting = tuple[tuple[str, Any], ...]
"""Constructor keywords, sorted by name. Make one with `as_setting`."""


_VALIDATIONS = 10
STEP_SIZES = ("lr", "learning_rate", "step_size")
"""The usual names of the step size."""


def step_size_among(axes: Mapping[str, Sequence[Any]]) -> str:
    """Return the tuned keyword that is the step size: by its name, or else the longest axis."""
    tuned = [axis for axis, values in axes.items() if len(values) > 1 and not axis.endswith("]")]
    named = [axis for axis in STEP_SIZES if axis in tuned]
    return named[0] if named else max(tuned, key=lambda axis: len(axes[axis]), default="")


def validation_steps(steps: int) -> list[int]:
    """Return the numbers of evaluations after which a training run is validated."""
    count = min(steps, _VALIDATIONS)
    return [round(steps * point / count) for point in range(1, count + 1)]


def as_setting(keywords: Mapping[str, Any]) -> Setting:
    """Freeze keywords: lists become tuples and NumPy scalars Python ones."""
    return tuple(sorted((name, _frozen(value)) for name, value in keywords.items()))


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True)
class Code:
    """A class, function or module, known by what it says and not by where it lies."""

    digest: str
    origin: str = field(compare=False)
    """`module:name`, or `module` alone."""
    version: str = field(default="", compare=False)
    """Library and release, such as `torch 2.13.0`; empty for a user's own code."""
    modules: Mapping[str, tuple[str, str]] = field(default_factory=dict, compare=False, repr=False)
    """A user's files, as module name to (path, text), so that workers need no shared disk."""
    live: Any = field(default=None, compare=False, repr=False)
    """The object itself, where no file holds it. It travels through cloudpickle."""
    folder: str = field(default="", compare=False, repr=False)
    """Where a user's modules are looked for first."""
    copy: str = field(default="", repr=False, metadata=NOT_IN_KEY)
    """Names one execution of a user's code. An edit makes another, so no cache can outlive it."""
    shipped: bool = field(default=True, compare=False)
    """It comes with the benchmark, so its digest is all that its results depend on."""
    fingerprint: str = field(default="", compare=False, repr=False)
    """A digest of what the code says, without its inputs."""
    inputs: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Digests of the files, variables and data that it has read before any run."""
    released: str = field(default="", compare=False, repr=False)
    """The digest that format 1 gave a user's code."""


class Sketch(NamedTuple):
    """Sums over a task's data, and over its loss and gradient at one start in `dtype`."""

    dtype: str
    sums: Mapping[str, np.ndarray]


class Anatomy(NamedTuple):
    """What is the same for all seeds of a training task."""

    roles: tuple[Role, ...]
    seconds: float
    """An estimate for one evaluation from its operations, which is the same on every machine."""
    measured_seconds: float
    """What one evaluation took here, with the reading of its batch. Only limits depend on it."""
    validation_cost: float
    """The cost of measuring the validation loss once, in evaluations."""
    memory: int
    """The bytes of its data, and of what one backward pass needs."""


@dataclass(frozen=True)
class TaskRecord:
    """A function at one dimension and how its instances are drawn, or a network and its data."""

    function: str
    dim: int
    code: Code
    box: tuple[float, float] = (-10.0, 10.0)
    offset: Offset = "scalar"
    shapes: Shapes = field(default=(), compare=False, repr=False)
    noisy: bool = field(default=False, compare=False, repr=False)
    """A function whose loss takes `noise`."""
    anatomy: Anatomy | None = field(default=None, compare=False, repr=False)
    """Only a training task has one. Its `dim` counts the trained weights."""
    sketch: Sketch | None = field(default=None, compare=False, repr=False)
    """What a user's task was in the process that described it. Every other one must agree."""

    @property
    def name(self) -> str:
        if self.anatomy:
            return self.function
        return f"{self.function}-{self.dim if self.dim % 1000 else f'{self.dim // 1000}k'}"


@dataclass(frozen=True)
class Convention:
    """How an optimizer has to be driven."""

    call: Literal["step", "closure", "step-closure", "fused-backward", "ask-tell"] = "step"
    """`step-closure` is a backward pass, then `step(closure)`, as in SAM."""
    gradient: Literal["first", "create-graph", "none"] = "first"
    takes: Takes = "params"
    matrix_flag: str = ""
    """A parameter-group key that is true for matrices and false for the rest."""
    keeps_grad: bool = False
    """Its momentum lives in `.grad`, which must never be cleared."""
    lists: tuple[str, ...] = ()
    """With `two-lists`, the keywords for the matrices and for the other parameters."""
    matrices_only: bool = False
    """A trial has shown that it takes no vector."""
    in_groups: Setting = ()
    """Settings that only its parameter groups hold, with their defaults."""


@dataclass(frozen=True)
class Recipe:
    """How its authors have an optimizer train a network. configs/optimizers.toml has examples."""

    takes_schedule: Literal["all", "warmup", "none"] = "all"
    """This and `step_sizes` hold on functions too."""
    step_sizes: tuple[str, ...] = ()
    """Further keywords that a schedule scales."""
    hidden_only: bool = False
    """It gets the hidden matrices, and AdamW the other parameters."""
    hidden_keywords: tuple[str, ...] = ()
    """These go to the group of the hidden matrices, and not to the constructor."""
    groups: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Further keys of each role's parameter group."""
    spares_decay: bool = True
    fixed: Mapping[str, Any] = field(default_factory=dict, hash=False)
    from_task: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Keywords that take the `steps`, `examples`, `heads` or `width` of the task."""
    most_axes: int | None = None
    """It is skipped where a parameter has more."""


@dataclass(frozen=True)
class SameAs:
    """As the value of a fixed keyword: whatever the run gives to another keyword."""

    keyword: str


@dataclass(frozen=True)
class Entry:
    """An optimizer as the benchmark knows it. Its name has no bearing on its results."""

    name: str = field(compare=False)
    code: Code
    convention: Convention = Convention()
    fixed: Setting = ()
    """Keywords that every run gets. A `Code` among them stands for its class."""
    defaults: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Every keyword that the constructor names, with its default (None if it has none)."""
    space: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Changes to the search space, in the form of configs/space.toml."""
    max_dim: int | None = field(default=None, compare=False)
    matrices_only: bool = field(default=False, compare=False)
    skip: str = field(default="", compare=False)
    """Why it can run no task at all."""
    recipe: Recipe = field(default=Recipe(), repr=False, metadata=NOT_IN_KEY)
    """It is part of a run's key only where it has a bearing."""
    revised: Revised = field(default="", compare=False)
    """Where a fix to the engine has changed its numbers since format 1."""

    def takes(self, role: Role, shape: Sequence[int]) -> bool:
        """Tell whether it trains one of a network's parameters itself."""
        if not self.recipe.hidden_only:
            return True
        return role == "hidden" and (len(shape) == 2 or not self.matrices_only)


@dataclass(frozen=True)
class Run:
    """Every input of one run."""

    entry: Entry
    setting: Setting
    task: TaskRecord
    seed: int
    steps: int = 1000
    dtype: Dtype = "float32"
    measure: Measure = "evaluated"
    schedule: Schedule = "constant"
    warmup: float = 0.0
    """A share of the steps."""
    tuning: bool = field(default=False, metadata=NOT_IN_KEY)
    """It only ranks a setting, so a network is validated at the end alone, and has no metric."""

    @property
    def cell(self) -> "Run":
        """What runs must share to be computed together: all but the setting and the seed."""
        return replace(self, setting=(), seed=0, tuning=False)

    @property
    def revision(self) -> int:
        """Count the fixes that have changed these runs' numbers, so that no others go stale."""
        matrices = any(len(shape) > 1 for shape in self.task.shapes)
        fixed = self.entry.revised in ("everywhere", "on matrices" if matrices else None)
        return fixed + (self.task.noisy and _may_share_draws(self.entry))

    @property
    def cell_key(self) -> str:
        """With the setting and the seed, this is the run's key in the store."""
        parts = parts_of(self, but=("setting", "seed"))
        later: list[Any] = [self.revision] if self.revision else []
        if self.task.anatomy or (self.schedule, self.warmup) != ("constant", 0):
            later.append(self.entry.recipe)
        return digest(PROTOCOL_VERSION, parts, *later)


def _may_share_draws(entry: Entry) -> bool:
    """In format 1, each evaluation of an update or of an antithetic pair met noise of its own."""
    if "antithetic" in entry.defaults:
        return bool(dict(entry.fixed).get("antithetic", entry.defaults["antithetic"]))
    return entry.convention.call not in ("step", "fused-backward")


@dataclass(frozen=True, eq=False)
class Result:
    """What one run gave, and what computed it."""

    history: np.ndarray
    """The loss of each of `steps` evaluations, +inf from a divergence or failure on."""
    status: Status
    engine: EngineName
    device: str
    message: str = ""
    """What the optimizer raised, if it failed."""
    why_eager: str = ""
    """Why the compiled engine handed this run to the eager one."""
    validation: np.ndarray | None = None
    """On a training task, the validation loss at each of `validation_steps`."""
    metric: float = math.nan
    """The task's own metric after the last update, if it has one."""
