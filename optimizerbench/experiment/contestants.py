"""A suite's optimizers, each with its search space, checked before any work."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from optimizerbench import field
from optimizerbench.errors import InputError, unknown
from optimizerbench.experiment import calls
from optimizerbench.experiment.workers import Call, Fault, Here, Worker, memory_share
from optimizerbench.field.kinds import adaptive_space, with_length
from optimizerbench.field.space import Rules, Space, default_rules, is_value, space_of
from optimizerbench.records import Convention, Entry, Run, Setting, as_setting
from optimizerbench.suite import Listing, Suite
from optimizerbench.task import get_task
from optimizerbench.task.checks import check_name

_CONSTRUCTING_SECONDS = 30.0


@dataclass(frozen=True)
class Contestant:
    entry: Entry
    space: Space


def contestants_of(suite: Suite) -> list[Contestant]:
    """Expand the fields. An optimizer that is also listed by itself takes its place in them."""
    found: dict[str, Contestant] = {}
    listed: dict[str, Contestant] = {}
    with contextlib.closing(Worker(memory_share(1), calls.PRELOAD)) as worker:
        made = [(_contestant(one, suite, worker), of) for one, of in _expanded(suite.optimizers)]
    for contestant, from_field in made:
        name = contestant.entry.name
        if not from_field and listed.setdefault(name, contestant) != contestant:
            raise InputError(f"two optimizers are named {name!r}; give one another `name`")
        found.setdefault(name, contestant)
    contestants = list((found | listed).values())
    _check_shared_keywords(suite, contestants)
    return contestants


def _expanded(listings: Iterable[Listing]) -> Iterator[tuple[Listing, bool]]:
    for listing in listings:
        name = listing.optimizer
        members = isinstance(name, str) and field.fields().get(name.strip().lower())
        if not members:
            yield listing, False
        elif listing.name or listing.fixed or listing.space:
            raise InputError(f"{listing.optimizer!r} is a field; change it in the suite's `space`")
        else:
            yield from ((Listing(optimizer=m), True) for m in members)


def _contestant(listing: Listing, suite: Suite, worker: Worker) -> Contestant:
    if listing.name is not None:
        check_name("an optimizer", listing.name)
    isolate = functools.partial(_isolated, worker)
    known = field.get_entry(listing.optimizer, suite.base, listing.fixed, listing.space, isolate)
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
        max_dim=suite.max_dim_for(known.max_dim),
    )
    contestant = Contestant(entry, _space(entry, suite, suite.space, listing.space))
    if listing.fixed or listing.space or suite.space:
        _check_values(contestant, Contestant(known, _space(known, suite)), worker)
    return contestant


def _space(entry: Entry, suite: Suite, *changes: Rules) -> Space:
    if suite.tuning.method == "adaptive":
        space = adaptive_space(entry, suite.steps, *changes)
    else:
        space = space_of(entry, *changes)
    return with_length(entry, space, suite.steps)


def _isolated(worker: Worker, trial: Callable[[], Convention]) -> Convention | None:
    call = Call(lambda device, overdue: [trial()], _CONSTRUCTING_SECONDS)
    try:
        return worker.answer(call.packed(), "cpu")[0]
    except Fault:
        return None  # The sweep meets it again, and stops this optimizer alone.


def _check_values(changed: Contestant, shipped: Contestant, worker: Worker) -> None:
    """Construct the optimizer with each value of the suite, and report any that it refuses."""
    first = [0] * len(changed.space.axes)
    points = [first] + [
        [*first[:place], index, *first[place + 1 :]]
        for place, axis in enumerate(changed.space.axes)
        if axis not in shipped.space.axes
        for index in range(1, len(axis.values))
    ]
    settings = [changed.space.setting(point) for point in points]
    unchanged = shipped.entry, shipped.space.setting([0] * len(shipped.space.axes))
    try:
        usual, *messages = _refusals([unchanged, *((changed.entry, s) for s in settings)], worker)
    except Fault:
        return  # The sweep meets it again, and stops this optimizer alone.
    for setting, message in zip(settings, messages, strict=True):
        if message and message != usual:
            given = ", ".join(f"{key}={value!r}" for key, value in changed.entry.fixed + setting)
            raise InputError(f"{changed.entry.name} refuses {given}: {message}")


def _refusals(tries: Sequence[tuple[Entry, Setting]], worker: Worker) -> list[str]:
    task = get_task("sphere-16")
    runs = [Run(entry, setting, task, seed=0, steps=1) for entry, setting in tries]
    call = Call(functools.partial(calls.messages, runs), _CONSTRUCTING_SECONDS)
    if calls.is_shipped(runs[0]):
        return Here("cpu").submit(call).result()
    return worker.answer(call.packed(), "cpu")


def _check_shared_keywords(suite: Suite, contestants: list[Contestant]) -> None:
    """Refuse a keyword in the suite's `space` that no optimizer of the suite as written has."""
    valid = set(default_rules()).union(*(c.entry.defaults for c in contestants))
    if not valid.issuperset(suite.space):
        for listing, _ in _expanded(suite.as_written):
            valid.update(field.keywords_of(listing.optimizer, suite.base))
    for keyword in sorted(suite.space.keys() - valid):
        raise unknown("hyperparameter", keyword, valid)
