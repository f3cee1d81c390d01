"""Whether an optimizer honours its parameter groups."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from optimizerbench.engine.methods import Method
from optimizerbench.records import Entry
from optimizerbench.tools.check.bench import HEAD, SAME, TALL, Bench, Trial, takes
from optimizerbench.tools.check.settings import other_values
from optimizerbench.tools.check.verdicts import Judgement, failure

_TWO = {"first": TALL, "second": HEAD}
_FACTOR = 0.25
_IGNORED = 0.03  # of the change that the same value makes in the constructor


class _Watched(list[dict[str, Any]]):
    """Parameter groups that know whether they were looped over."""

    looped = False

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.looped = True
        return super().__iter__()


def honours_groups(bench: Bench) -> Judgement:
    """A setting of the second group must act on it as the constructor's does."""
    if bench.entry.recipe.hidden_only or not takes(bench.entry, HEAD):
        return "note", "not judged: its matrices are given to it in one group"
    entry = _in_groups(bench.entry)
    if not (plain := bench.trial(_TWO, entry=entry)).sound:
        return "note", f"it takes no second group: {failure(plain.message)}"
    second = _second_group(bench.built(_TWO, entry))
    if not second or _mark(entry) not in second:
        return "note", "not judged: it makes its own groups"
    if still := [name for name, each in plain.tensors.items() if not each.reach]:
        if not all(each.reach for each in bench.usual.tensors.values()):
            return "note", "not judged: it leaves a tensor unmoved in one group too"
        if _loops_over_groups(bench):
            return "fault", f"it loops over two groups, and never moves the {still[0]}"
        return "note", f"it reads one group only, and never moves the {still[0]} of two"
    changes = [{k: v} for k, v in other_values(bench.entry).items()]
    if bench.size:
        changes.insert(0, bench.subject.step_sizes(bench.size * _FACTOR))
    for change in changes:
        if (keyword := next(iter(change))) not in second:
            continue
        own, shared = _with_second(bench, change), bench.trial(_TWO, change, entry=entry)
        if own.message:
            return "note", f"its groups cannot differ in {keyword}: {failure(own.message)}"
        gap, due = (plain.tensors["second"].gap(each.tensors["second"]) for each in (own, shared))
        # A weight decay may follow the group's step size while the update does not.
        slack = _IGNORED * due if keyword == bench.subject.knob else 0
        if shared.sound and due > SAME and gap <= slack:
            text = f"it ignores the {keyword} of a second group"
            return bench.ignoring_lr(text) if keyword == bench.subject.knob else ("fault", text)
    if not bench.is_random and _counts_groups(bench):
        return "fault", "a group's steps change with the number of groups"
    return "ok", "a second group is moved by its own settings"


def groups_of(method: Method) -> list[dict[str, Any]]:
    return getattr(method.optimizer, "param_groups", [])


def _second_group(method: Method) -> dict[str, Any]:
    alone = [id(method.params[-1])]
    return next((g for g in groups_of(method) if list(map(id, g["params"])) == alone), {})


def _mark(entry: Entry) -> str:
    """Return the key that tells the groups apart. One with a flag may refuse any other key."""
    return entry.convention.matrix_flag or "group_name"


def _in_groups(entry: Entry, second: Mapping[str, Any] | None = None) -> Entry:
    """Have the hidden matrices and the head given in two groups."""
    recipe = entry.recipe
    groups = {
        role: {**recipe.groups.get(role, {}), _mark(entry): role} for role in ("hidden", "head")
    }
    groups["head"] |= second or {}
    return dataclasses.replace(entry, recipe=dataclasses.replace(recipe, groups=groups))


def _with_second(bench: Bench, change: Mapping[str, Any]) -> Trial:
    """The change is made again after construction, which may have filled the groups in."""

    def again(method: Method) -> None:
        if not method.updates:
            _second_group(method).update(change)

    given = {k: v for k, v in change.items() if not bench.entry.convention.matrix_flag}
    return bench.trial(_TWO, between=again, entry=_in_groups(bench.entry, given))


def _loops_over_groups(bench: Bench) -> bool:
    watched = _Watched()

    def watch(method: Method) -> None:
        if not method.updates:
            watched.extend(groups_of(method))
            vars(method.optimizer)["param_groups"] = watched

    bench.trial(_TWO, updates=1, between=watch, entry=_in_groups(bench.entry))
    return watched.looped


def _counts_groups(bench: Bench) -> bool:
    """An inert tensor's group must be as good as no tensor, or as good as no group."""
    inert, entry = TALL.inert(), _in_groups(bench.entry)
    apart, *others = (
        bench.trial(first | {"second": HEAD}, entry=entry).tensors["second"]
        for first in ({"first": inert}, {"first": inert.but(role="head")}, {})
    )
    return all(other.sound and SAME < apart.gap(other) < math.inf for other in others)
