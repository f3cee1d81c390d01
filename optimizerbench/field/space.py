"""From rules in the form of configs/space.toml to one optimizer's search space."""

import contextlib
import functools
import math
import tomllib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from optimizerbench import resources
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Entry, Setting, as_setting

Rules = Mapping[str, Any]
Kind = Literal["", "step size", "rate", "momentum", "share", "scale", "weight decay"]
UNTUNED = {"tune": False}
_MAX_COUNT = 10_000
_FORMS = ("geomspace", "linspace", "like", "same_as", "tune", "kind", "decay", "roots")


@dataclass(frozen=True)
class Axis:
    """The values of a keyword, or of one entry of a keyword such as `betas`."""

    keyword: str
    values: tuple[Any, ...]
    entry: int | None = None
    kind: Kind = ""
    """With a kind, the adaptive search chooses the values, and `values` holds only a usual one."""

    @property
    def name(self) -> str:
        return self.keyword if self.entry is None else f"{self.keyword}[{self.entry}]"


@dataclass(frozen=True)
class Tie:
    """A keyword that is a multiple of a tuned one."""

    keyword: str
    same_as: str
    times: float = 1

    def value(self, other: Any) -> Any:
        return other if self.times == 1 else _rounded(self.times * other)


@dataclass(frozen=True)
class Space:
    """Every combination of its axes. A point of it is an index into each."""

    axes: tuple[Axis, ...]
    ties: tuple[Tie, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def size(self) -> float:
        return math.inf if any(axis.kind for axis in self.axes) else math.prod(self.shape)

    @property
    def keywords(self) -> set[str]:
        return {axis.keyword for axis in self.axes} | {tie.keyword for tie in self.ties}

    @property
    def middle(self) -> Setting:
        return self.setting([size // 2 for size in self.shape])

    def setting(self, point: Sequence[int]) -> Setting:
        return self.setting_of([a.values[i] for a, i in zip(self.axes, point, strict=True)])

    def setting_of(self, values: Sequence[Any]) -> Setting:
        """Return the setting with these values on its axes."""
        keywords: dict[str, Any] = {}
        for axis, value in zip(self.axes, values, strict=True):
            so_far = keywords.get(axis.keyword, ())
            keywords[axis.keyword] = value if axis.entry is None else (*so_far, value)
        return as_setting(keywords | {t.keyword: t.value(keywords[t.same_as]) for t in self.ties})

    def without_decay(self) -> "Space":
        """Hold weight decay at 0. Where that is its default, settings need not name it."""
        axes = [
            Axis(axis.keyword, (0.0,)) if axis.kind == "weight decay" else axis
            for axis in self.axes
            if axis.kind != "weight decay"
            or any(axis.values)
            or any(tie.same_as == axis.keyword for tie in self.ties)
        ]
        return Space(tuple(axes), self.ties)


@functools.cache
def default_rules() -> Rules:
    return tomllib.loads((resources.shipped("configs") / "space.toml").read_text("utf-8"))


def space_of(entry: Entry, for_all: Rules | None = None, own: Rules | None = None) -> Space:
    """Return an entry's grid, given a suite's changes for all optimizers and for this one.

    The more particular rule wins: `own`, then `entry.space`, `for_all` and the default.
    """
    return space_from(entry, [own or {}, entry.space, for_all or {}, default_rules()], listed_axes)


def space_from(
    entry: Entry, layers: Sequence[Rules], axes_of: Callable[[str, Any, Any], list[Axis]]
) -> Space:
    """Give each keyword its first rule. Only the first two layers may name further keywords."""
    named = {*entry.defaults, *layers[0], *layers[1]}
    axes: list[Axis] = []
    tied: dict[str, Rules] = {}
    for keyword in sorted(named - dict(entry.fixed).keys()):
        rule = next((layer[keyword] for layer in layers if keyword in layer), UNTUNED)
        with _blaming(entry, keyword):
            rule = _followed(rule, layers)
            if isinstance(rule, Mapping) and "same_as" in rule:
                tied[keyword] = rule
            else:
                axes += axes_of(keyword, rule, entry.defaults.get(keyword))
    ties, constants = [], {**entry.defaults, **dict(entry.fixed)}
    tuned = Space(tuple(axes)).middle
    for keyword, rule in tied.items():
        with _blaming(entry, keyword):
            tie = _tie(keyword, rule, constants | dict(tuned), tied)
            if tie.same_as in dict(tuned):
                ties.append(tie)
            else:
                axes.append(Axis(keyword, (tie.value(constants[tie.same_as]),)))
    return Space(tuple(axes), tuple(ties))


@contextlib.contextmanager
def _blaming(entry: Entry, keyword: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"the search space of {entry.name}, {keyword}: {error}") from error


def _tie(keyword: str, rule: Rules, values: Mapping[str, Any], tied: Container[str]) -> Tie:
    for key in set(rule) - {"same_as", "times"}:
        raise unknown("key of a tie", key, ["same_as", "times"])
    tie = Tie(keyword, **rule)
    if tie.same_as not in values:
        raise unknown("keyword", tie.same_as, values)
    other = values[tie.same_as]
    if tie.same_as in tied or not is_value(other):
        raise ValueError(f"it cannot follow {tie.same_as}, which is itself tied or no plain value")
    if tie.times != 1 and not (is_number(tie.times) and is_number(other)):
        raise ValueError(f"it cannot be {tie.times!r} times {other!r}")
    return tie


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_value(value: Any) -> bool:
    """Tell whether a hyperparameter's value can be stored and read back as it is."""
    if isinstance(value, list | tuple):
        return all(map(is_value, value))
    return value is None or (isinstance(value, int | float | str) and value == value)


def _followed(rule: Any, layers: Sequence[Rules]) -> Any:
    """Follow `like` to the values that another keyword has wherever it is tuned."""
    seen = []
    while isinstance(rule, Mapping) and set(rule) == {"like"}:
        other = rule["like"]
        found = [layer[other] for layer in layers if layer.get(other, UNTUNED) != UNTUNED]
        if not found:
            raise unknown("keyword", other, [keyword for layer in layers for keyword in layer])
        if other in seen:
            raise ValueError(f"`like` goes round in a circle through {other!r}")
        seen.append(other)
        rule = found[0]
    return rule


def listed_axes(keyword: str, rule: Any, default: Any) -> list[Axis]:
    several = isinstance(default, tuple | list)
    if rule == UNTUNED:
        return []
    if isinstance(rule, Mapping) and "kind" in rule:
        raise ValueError("only the adaptive search takes a `kind`; give values, or a range")
    if isinstance(rule, Mapping) and set(rule) == {"decay", "roots"}:
        if several:
            return [Axis(keyword, _decays(rule, part), i) for i, part in enumerate(default)]
        return [] if default is None else [Axis(keyword, _decays(rule, default))]
    values = _values(rule)
    if several and isinstance(rule, list | tuple) and not any(isinstance(v, tuple) for v in values):
        values = (tuple(rule),)  # `betas = [0.9, 0.99]` is one pair, not two candidates
    return [Axis(keyword, values)]


def _decays(rule: Rules, default: float | None) -> tuple[float | None, ...]:
    if default is None:  # it switches a moving average off
        return (None,)
    root = next((root for least, root in rule["roots"] if default >= least), rule["roots"][-1][1])
    return tuple(_rounded(1 - g ** (1 / root)) for g in _values(rule["decay"]))


def _values(rule: Any) -> tuple[Any, ...]:
    if isinstance(rule, Mapping):
        rule = _range(rule)
    ((_, frozen),) = as_setting({"": rule})
    values = frozen if isinstance(frozen, tuple) else (frozen,)
    if not values or not is_value(values):
        raise ValueError(f"expected numbers, text or booleans, or lists of them, not {rule!r}")
    return tuple(dict.fromkeys(values))


def _range(rule: Rules) -> list[float]:
    for form in set(rule).difference(_FORMS):
        raise unknown("rule", form, _FORMS)
    match list(rule.items()):
        case [("geomspace" | "linspace" as form, [low, high, int(count)])] if count >= 1:
            if count > _MAX_COUNT:
                raise ValueError(f"a range has at most {_MAX_COUNT:,} values, not {count:,}")
            if not (math.isfinite(low + high) and (form == "linspace" or low * high > 0)):
                raise ValueError(f"{form} cannot run from {low} to {high}")
            return [_rounded(value) for value in getattr(np, form)(low, high, count)]
    raise ValueError(f"expected a rule such as {{ geomspace = [LOW, HIGH, COUNT] }}, not {rule}")


def _rounded(value: float) -> float:
    """Drop the last digits, which differ between maths libraries and would change a run's key."""
    return float(f"{value:.12g}")
