"""A suite's optimizers, each with its search space, checked before any work."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from optimizerbench import engine, field
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Entry, Run, Setting, as_setting
from optimizerbench.suite import Listing, Suite
from optimizerbench.task import get_task
from optimizerbench.tuning import Space, default_rules, is_value, space_of


@dataclass(frozen=True)
class Contestant:
    entry: Entry
    space: Space


def contestants_of(suite: Suite) -> list[Contestant]:
    """Expand the fields. An optimizer that is also listed by itself takes its place in them."""
    found: dict[str, Contestant] = {}
    listed: dict[str, Contestant] = {}
    for listing, from_field in _expanded(suite.optimizers):
        contestant = _contestant(listing, suite)
        name = contestant.entry.name
        if not from_field and listed.setdefault(name, contestant) != contestant:
            raise InputError(f"two optimizers are named {name!r}; give one another `name`")
        found.setdefault(name, contestant)
    contestants = list((found | listed).values())
    _check_shared_keywords(suite, contestants)
    return contestants


def _expanded(listings: Iterable[Listing]) -> Iterator[tuple[Listing, bool]]:
    for listing in listings:
        members = isinstance(listing.optimizer, str) and field.fields().get(listing.optimizer)
        if not members:
            yield listing, False
        elif listing.name or listing.fixed or listing.space:
            raise InputError(f"{listing.optimizer!r} is a field; change it in the suite's `space`")
        else:
            yield from ((Listing(optimizer=m), True) for m in members)


def _contestant(listing: Listing, suite: Suite) -> Contestant:
    known = field.get_entry(listing.optimizer, suite.base)
    field.check_keywords(known, [*listing.fixed, *listing.space])
    for keyword, value in as_setting(listing.fixed):
        if keyword in listing.space:
            raise InputError(f"{keyword} of {known.name} is both fixed and given a search space")
        if not is_value(value):
            raise InputError(f"{keyword} of {known.name} cannot be {value!r}")
    kept = {keyword: value for keyword, value in known.fixed if keyword not in listing.space}
    entry = dataclasses.replace(
        known,
        name=listing.name or known.name,
        fixed=as_setting(kept | listing.fixed),
        max_dim=known.max_dim and (suite.max_dim or known.max_dim),
    )
    contestant = Contestant(entry, space_of(entry, suite.space, listing.space))
    if listing.fixed or listing.space or suite.space:
        _check_values(contestant, Contestant(known, space_of(known)))
    return contestant


def _check_values(changed: Contestant, shipped: Contestant) -> None:
    """Construct the optimizer with each value that the suite gives it: it knows its ranges."""
    first = [0] * len(changed.space.axes)
    points = [first] + [
        [*first[:place], index, *first[place + 1 :]]
        for place, axis in enumerate(changed.space.axes)
        if axis not in shipped.space.axes
        for index in range(1, len(axis.values))
    ]
    for setting in map(changed.space.setting, points):
        message = _refusal(changed.entry, setting)
        unchanged = shipped.space.setting([0] * len(shipped.space.axes))
        if message and message != _refusal(shipped.entry, unchanged):
            given = ", ".join(f"{key}={value!r}" for key, value in changed.entry.fixed + setting)
            raise InputError(f"{changed.entry.name} refuses {given}: {message}")


def _refusal(entry: Entry, setting: Setting) -> str:
    run = Run(entry, setting, get_task("sphere-16"), seed=0, steps=1)
    return engine.compute([run], "eager", "cpu")[0].message


def _check_shared_keywords(suite: Suite, contestants: list[Contestant]) -> None:
    """Refuse a rule for all that fits no optimizer, counting those that a flag left out."""
    valid = set(default_rules()).union(*(c.entry.defaults for c in contestants))
    if not valid.issuperset(suite.space):
        for listing, _ in _expanded(suite.as_written):
            valid.update(field.get_entry(listing.optimizer, suite.base).defaults)
    for keyword in sorted(suite.space.keys() - valid):
        raise unknown("hyperparameter", keyword, valid)
