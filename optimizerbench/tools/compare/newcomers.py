"""The optimizers that are to be placed, each with a name of its own and a search space."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from optimizerbench import field
from optimizerbench.errors import unknown
from optimizerbench.experiment.contestants import Contestant, contestants_of
from optimizerbench.field.space import default_rules
from optimizerbench.results import Results
from optimizerbench.suite import read_suite


def member_named(optimizer: Any, stored: Results) -> str | None:
    """Return the name under which the field holds an optimizer, if it does."""
    spellings = (optimizer, optimizer.strip().lower()) if isinstance(optimizer, str) else ()
    return next((name for name in spellings if name in stored.optimizers), None)


def newcomers_of(
    optimizers: Sequence[Any], stored: Results, fixed: Mapping[str, Any], space: Mapping[str, Any]
) -> list[Contestant]:
    """Give each optimizer the field's search space, and those changes that it has a keyword for."""
    keywords = [field.keywords_of(optimizer) for optimizer in optimizers]
    valid = set().union(*keywords)
    for keyword in sorted({*fixed, *space} - valid):
        raise unknown("hyperparameter", keyword, valid)
    taken, found = set(stored.optimizers), []
    for optimizer, own in zip(optimizers, keywords, strict=True):
        listing = {
            "optimizer": optimizer,
            "fixed": _among(fixed, own),
            "space": _among(space, own),
        }
        shared = _among(stored.suite.space, {*own, *default_rules()})
        suite = read_suite(dict(stored.suite) | {"optimizers": [listing], "space": shared})
        (contestant,) = contestants_of(suite)
        field.check_required(contestant.entry, contestant.space.keywords)
        taken.add(name := _free_name(contestant.entry.name, taken))
        found.append(Contestant(dataclasses.replace(contestant.entry, name=name), contestant.space))
    return found


def untuned(contestant: Contestant) -> dict[str, Any]:
    """Return the numeric keywords that every run leaves at their defaults."""
    entry = contestant.entry
    set_somehow = contestant.space.keywords | dict(entry.fixed).keys()
    return {k: v for k, v in entry.defaults.items() if k not in set_somehow and _is_numeric(v)}


def _is_numeric(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def _among(changes: Mapping[str, Any], keywords: set[str]) -> dict[str, Any]:
    return {keyword: value for keyword, value in changes.items() if keyword in keywords}


def _free_name(name: str, taken: set[str]) -> str:
    names = itertools.chain([name, f"{name}-new"], (f"{name}-new{n}" for n in itertools.count(2)))
    return next(name for name in names if name not in taken)
