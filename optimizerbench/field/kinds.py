"""From an optimizer's keywords to the space of the adaptive search, by configs/adaptive.toml."""

import fnmatch
import functools
import math
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from optimizerbench import resources
from optimizerbench.errors import unknown
from optimizerbench.field import keywords
from optimizerbench.field.catalogue import inherited, known
from optimizerbench.field.space import (
    UNTUNED,
    Axis,
    Kind,
    Rules,
    Space,
    is_number,
    listed_axes,
    space_from,
)
from optimizerbench.records import Entry
from optimizerbench.usercode import source

_USUAL = 0.1
"""Stands for a step size before its search, and for a scale that has no default."""
_FOLLOWING = ("second step size", "end of a step size")
_KINDS = [*filter(None, get_args(Kind)), "length"]


def adaptive_space(
    entry: Entry, steps: int, for_all: Rules | None = None, own: Rules | None = None
) -> Space:
    """Return what the adaptive search tunes. A suite's rules win, as they do in a grid."""
    shipped = _shipped_rules(entry)
    quirks = {keyword: rule for keyword, rule in entry.space.items() if keyword not in shipped}
    layers = [own or {}, quirks, for_all or {}, shipped, _rules_by_name(entry, shipped)]
    return space_from(entry, layers, functools.partial(_axes, steps))


def with_length(entry: Entry, space: Space, steps: int) -> Space:
    """Give the run's length to a keyword that needs it, has no default, and was left untuned."""
    lengths = [keyword for keyword, fact in entry.recipe.from_task.items() if fact == "steps"]
    left = set(lengths) - space.keywords - dict(entry.fixed).keys()
    needed = sorted(left.intersection(keywords.required(source.load(entry.code))))
    return Space((*space.axes, *(Axis(keyword, (steps,)) for keyword in needed)), space.ties)


@functools.cache
def _config() -> dict[str, Any]:
    return tomllib.loads((resources.shipped("configs") / "adaptive.toml").read_text("utf-8"))


def _shipped_rules(entry: Entry) -> Rules:
    parent = inherited(source.load(entry.code))
    tables = _config()["optimizers"].items()
    return next((rules for name, rules in tables if parent and known().get(name) == parent), {})


def _rules_by_name(entry: Entry, shipped: Rules) -> Rules:
    kinds = kinds_of(entry.defaults)
    first = {kind: keyword for keyword, kind in reversed(kinds.items()) if keyword not in shipped}
    step = next((first[kind] for kind in ("step size", *_FOLLOWING, "scale") if kind in first), "")
    rules: dict[str, Any] = {"lr": {"kind": "step size"}}  # for `like`, also where there is none
    for keyword, kind in kinds.items():
        if keyword == step:
            rules[keyword] = {"kind": "step size"}
        elif kind in _FOLLOWING and step:
            usual = entry.defaults[step]
            ratio = entry.defaults[keyword] / usual if usual and kind != "second step size" else 1
            rules[keyword] = {"same_as": step, "times": float(f"{ratio:.12g}")}
        elif kind == "weight decay" and keyword != first.get(kind):
            rules[keyword] = 0.0 if entry.defaults[keyword] else UNTUNED
        elif kind in _KINDS and kind != "step size":
            rules[keyword] = {"kind": kind}
    return rules


def kinds_of(defaults: Mapping[str, Any]) -> dict[str, str]:
    """Return what each keyword is, as far as its name and its default tell."""
    kinds: dict[str, str] = {}
    for keyword, kind in _matches(defaults):
        kinds.setdefault(keyword, kind)
    return kinds


def _matches(defaults: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield keywords with a kind, in the order of the file's names."""
    for table in _config()["keywords"]:
        for name in table["names"]:
            for keyword, default in defaults.items():
                if fnmatch.fnmatchcase(keyword, name) and _fits(default, table):
                    yield keyword, table["kind"]


def _fits(default: Any, table: Mapping[str, Any]) -> bool:
    if default is None:
        return table.get("or_none", False)
    least, below = table.get("defaults", (-math.inf, math.inf))
    parts = default if isinstance(default, tuple | list) else [default]
    return any(is_number(part) and least <= part < below for part in parts)


def _axes(steps: int, keyword: str, rule: Any, default: Any) -> list[Axis]:
    if not isinstance(rule, Mapping) or "kind" not in rule:
        return listed_axes(keyword, rule, default)
    if len(rule) > 1:
        raise ValueError(f"a rule with a `kind` has no other key, unlike {rule}")
    if (kind := rule["kind"]) not in _KINDS:
        raise unknown("kind", str(kind), _KINDS)
    if kind == "length":
        return [Axis(keyword, (steps,))]
    if isinstance(default, tuple | list):  # An entry such as a weight of 1, or None, stays.
        return [
            Axis(keyword, (part,), index, kind if _can_start(kind, part) else "")
            for index, part in enumerate(default)
        ]
    if kind == "step size" or (kind == "scale" and not default):
        default = _USUAL
    if not _can_start(kind, default):
        raise ValueError(f"a {kind} cannot be searched around its default, {default!r}")
    return [Axis(keyword, (float(default),), kind=kind)]


def _can_start(kind: str, value: Any) -> bool:
    if not is_number(value):
        return False
    if kind in ("rate", "momentum"):
        return 0 <= value < 1
    if kind == "weight decay":
        return value >= 0
    return 0 < value <= (1 if kind == "share" else math.inf)
