"""A suite: what to run and by which protocol. docs/suites.md lists the keys."""

import re
import tomllib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from optimizerbench import resources
from optimizerbench.errors import InputError, unknown
from optimizerbench.ranking import TIE_TOLERANCE, Aggregate
from optimizerbench.records import Dtype, Measure, Offset, Schedule, digest
from optimizerbench.records.keys import split

FIRST_TUNING_SEED = 1_000_000
_SEEDS_PER_REPEAT = 1000
_ADAPTIVE = {"budget": 32, "seeds": 1, "repeats": 5}
_MAX_STEPS = 10_000_000
_NOT_PROTOCOL = ("description", "tasks", "optimizers", "seeds", "max_dim", "space")
"""Cells must share all of a suite's other keys to be ranked together."""
STORED = "stored"
"""The context in which a manifest's suite is read: a later release may have added keys."""

Count = Annotated[int, Field(strict=True, ge=1)]
_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any, info: ValidationInfo) -> Any:
        for key in given if isinstance(given, Mapping) and info.context != STORED else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return given

    def _hashed(self, but: Container[str] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
        fields = {name: f for name, f in type(self).model_fields.items() if name not in but}
        defaults = {name: f.get_default(call_default_factory=True) for name, f in fields.items()}
        values = {name: getattr(self, name) for name in fields}
        return split(type(self), values, defaults)


class Tuning(_Table):
    method: Literal["adaptive", "grid", "random", "tpe"] = "adaptive"
    budget: Count = 8
    seeds: Annotated[Count, Field(le=_SEEDS_PER_REPEAT)] = 2
    repeats: Count = 1

    def model_post_init(self, context: Any) -> None:
        """Fill in the adaptive search's own defaults. They still count as not given."""
        if self.method == "adaptive":
            vars(self).update(_ADAPTIVE | self.given)

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def seeds_of(self, repeat: int, number: int = 0) -> list[int]:
        """Return a search's seeds, or with a `number` a further set, which no other search has.

        Asking for more of them keeps the ones that were run.
        """
        first = FIRST_TUNING_SEED + repeat * _SEEDS_PER_REPEAT
        places = range(number * self.seeds, (number + 1) * self.seeds)
        return [first + place % _SEEDS_PER_REPEAT for place in places]


class Listing(_Table):
    """One item of `optimizers`."""

    optimizer: Any
    """A known name, a field, `FILE.py:CLASS`, `MODULE:CLASS`, or from Python a class."""
    name: str | None = None
    fixed: dict[str, Any] = {}
    space: dict[str, Any] = {}

    @field_validator("optimizer")
    @classmethod
    def _name_or_class(cls, optimizer: Any) -> Any:
        if not isinstance(optimizer, str) and not callable(optimizer):
            raise ValueError(f"{optimizer!r} is neither a name nor a class")
        return optimizer


def _listing(item: Any) -> Any:
    return item if isinstance(item, Mapping | Listing) else {"optimizer": item}


class Suite(_Table):
    description: str = ""
    tasks: Annotated[list[str], Field(min_length=1), _Listed]
    optimizers: Annotated[
        list[Annotated[Listing, BeforeValidator(_listing)]], Field(min_length=1), _Listed
    ]
    seeds: Annotated[Count, Field(le=FIRST_TUNING_SEED)] = 100
    steps: Annotated[Count, Field(le=_MAX_STEPS)] = 1000
    box: tuple[FiniteFloat, FiniteFloat] | None = None
    offset: Offset = "scalar"
    dtype: Dtype = "float32"
    measure: Measure = "evaluated"
    schedule: Schedule = "constant"
    warmup: Annotated[float, Field(ge=0, le=1, strict=True)] = 0.0
    tie_tolerance: Annotated[float, Field(ge=0, lt=1)] = TIE_TOLERANCE
    by: Literal["history", "final"] = "history"
    aggregate: Aggregate = "per-seed"
    max_dim: Count | None = None
    tuning: Tuning = Tuning()
    space: dict[str, Any] = {}

    _base: Path = Path()
    _as_written: list[Listing] | None = None

    @field_validator("box")
    @classmethod
    def _ordered(cls, box: tuple[float, float] | None) -> tuple[float, float] | None:
        if box and box[0] >= box[1]:
            raise ValueError(f"the lower bound must be below the upper one, not {list(box)}")
        return box

    @field_validator("aggregate")
    @classmethod
    def _of_histories(cls, aggregate: Aggregate, info: ValidationInfo) -> Aggregate:
        if aggregate != "per-seed" and info.data.get("by") == "final":
            raise ValueError(f"{aggregate!r} compares whole histories, so `by` cannot be 'final'")
        return aggregate

    @property
    def base(self) -> Path:
        """Where relative paths start."""
        return self._base

    @property
    def as_written(self) -> list[Listing]:
        """The optimizers before any override."""
        return self._as_written or self.optimizers

    @property
    def repeats(self) -> int:
        """The number of searches whose winners are evaluated: no more than there are seeds."""
        return min(self.tuning.repeats, self.seeds)

    def max_dim_for(self, own: int | None) -> int | None:
        """Return the suite's `max_dim` in place of an optimizer's own, if it has one."""
        return own and (self.max_dim or own)

    @property
    def protocol(self) -> str:
        first, later = self._hashed(but=_NOT_PROTOCOL)
        tuning_first, tuning_later = self.tuning._hashed()
        first["tuning"] = tuning_first | tuning_later
        return digest(*first.values(), *([later] if later else []))

    def protocol_changes(self, earlier: "Suite") -> list[str]:
        """Return the keys by which another suite has another protocol."""
        return [k for k, value in self if k not in _NOT_PROTOCOL and value != getattr(earlier, k)]


def built_in() -> dict[str, Path]:
    return {p.stem: p for p in sorted((resources.shipped("configs") / "suites").glob("*.toml"))}


def read_suite(source: str | Path | Mapping[str, Any] | Suite, **overrides: Any) -> Suite:
    """Return a built-in suite, a TOML file's or a mapping's, with some keys replaced.

    An override of None changes nothing, and `tuning` is merged key by key.
    """
    suite = source if isinstance(source, Suite) else _validated(*_keys(source))
    given = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(given.get("tuning"), Mapping):
        given["tuning"] = suite.tuning.given | dict(given["tuning"])
    changed = _validated(dict(suite) | given, suite.base)
    selected: dict[str, Any] = {}
    if "tasks" in given:
        selected["tasks"] = [_selected_task(task, suite) for task in changed.tasks]
    if "optimizers" in given:
        selected["optimizers"] = [_selected(item, suite) for item in changed.optimizers]
    changed._as_written = suite.as_written
    return changed.model_copy(update=selected)


def _selected_task(name: str, suite: Suite) -> str:
    """Return the suite's own file for a bare function's name, at whatever dimension."""
    for listed in suite.tasks:
        path, is_file, _ = listed.rpartition(".py")
        found = re.fullmatch(rf"{re.escape(Path(path).name)}(-\d+[kKmM]?)?", name.strip())
        if is_file and found:
            return f"{path}.py{found[1]}" if found[1] else listed
    return _from_here(name)


def _selected(item: Listing, suite: Suite) -> Listing:
    """Return the suite's own listing of a bare name, which carries its keywords and space."""
    if not isinstance(item.optimizer, str):
        return item
    for listed in reversed(suite.optimizers) if item.model_fields_set == {"optimizer"} else ():
        target = getattr(listed.optimizer, "__name__", str(listed.optimizer))
        name = listed.name or target.rpartition(":")[2]
        if name.lower() == item.optimizer.lower():
            return listed
    return item.model_copy(update={"optimizer": _from_here(item.optimizer)})


def _from_here(name: str) -> str:
    """Make a path in an override start at the working directory, not at the suite's file."""
    is_path = name.endswith(".py") or ".py:" in name or ".py-" in name
    return str(Path(name).expanduser().absolute()) if is_path else name


def _keys(source: str | Path | Mapping[str, Any]) -> tuple[Mapping[str, Any], Path]:
    if isinstance(source, Mapping):
        return source, Path()
    shipped = built_in().get(str(source).lower())
    path = shipped or Path(source).expanduser()
    if not path.is_file() and not path.suffix:
        raise unknown("suite", str(source), built_in())
    try:
        return tomllib.loads(path.read_text("utf-8-sig")), Path() if shipped else path.parent
    except UnicodeError as error:
        raise InputError(f"cannot read {path}: save it as UTF-8 ({error})") from error
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def _validated(keys: Mapping[str, Any], base: Path) -> Suite:
    try:
        suite = Suite.model_validate(keys)
    except ValidationError as error:
        raise InputError("; ".join(map(_complaint, error.errors()))) from error
    suite._base = base
    return suite


def _complaint(fault: Mapping[str, Any]) -> str:
    where = ".".join(["suite", *map(str, fault["loc"])])
    if fault["type"] == "value_error":
        return f"{where}: {fault['ctx']['error']}"
    given = "" if fault["type"] == "missing" else f" (got {fault['input']!r})"
    return f"{where}: {fault['msg']}{given}"
