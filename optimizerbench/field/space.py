"""From rules in the form of configs/space.toml to one optimizer's grid."""

import functools
import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optimizerbench import resources
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Entry, Setting, as_setting

Rules = Mapping[str, Any]
_UNTUNED = {"tune": False}
_MAX_COUNT = 10_000
_FORMS = ("geomspace", "linspace", "like", "tune", "decay", "roots")


@dataclass(frozen=True)
class Axis:
    """The values of a keyword, or of one entry of a keyword such as `betas`."""

    keyword: str
    values: tuple[Any, ...]
    entry: int | None = None

    @property
    def name(self) -> str:
        return self.keyword if self.entry is None else f"{self.keyword}[{self.entry}]"


@dataclass(frozen=True)
class Space:
    """Every combination of its axes. A point of it is an index into each."""

    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def middle(self) -> Setting:
        return self.setting([size // 2 for size in self.shape])

    def setting(self, point: Sequence[int]) -> Setting:
        keywords: dict[str, Any] = {}
        for axis, index in zip(self.axes, point, strict=True):
            value, so_far = axis.values[index], keywords.get(axis.keyword, ())
            keywords[axis.keyword] = value if axis.entry is None else (*so_far, value)
        return tuple(keywords.items())


@functools.cache
def default_rules() -> Rules:
    return tomllib.loads((resources.shipped("configs") / "space.toml").read_text("utf-8"))


def space_of(entry: Entry, for_all: Rules | None = None, own: Rules | None = None) -> Space:
    """Return an entry's grid, given a suite's changes for all optimizers and for this one.

    The more particular rule wins: `own`, then `entry.space`, `for_all` and the default.
    """
    layers = [own or {}, entry.space, for_all or {}, default_rules()]
    named = {*entry.defaults, *entry.space, *layers[0]}
    axes: list[Axis] = []
    for keyword in sorted(named - dict(entry.fixed).keys()):
        rule = next((layer[keyword] for layer in layers if keyword in layer), _UNTUNED)
        try:
            axes += _axes(keyword, _followed(rule, layers), entry.defaults.get(keyword))
        except (TypeError, ValueError) as error:
            raise InputError(f"the search space of {entry.name}, {keyword}: {error}") from error
    return Space(tuple(axes))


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
        found = [layer[other] for layer in layers if layer.get(other, _UNTUNED) != _UNTUNED]
        if not found:
            raise unknown("keyword", other, [keyword for layer in layers for keyword in layer])
        if other in seen:
            raise ValueError(f"`like` goes round in a circle through {other!r}")
        seen.append(other)
        rule = found[0]
    return rule


def _axes(keyword: str, rule: Any, default: Any) -> list[Axis]:
    several = isinstance(default, tuple | list)
    if rule == _UNTUNED:
        return []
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
