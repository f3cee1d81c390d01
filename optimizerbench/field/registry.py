"""From the names that users type to entries."""

import dataclasses
import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from optimizerbench.errors import OWN_STEP, InputError, unknown
from optimizerbench.field import keywords, kinds, probing, reading
from optimizerbench.field.catalogue import fields, inherited, known
from optimizerbench.field.space import space_of
from optimizerbench.records import (
    STEP_SIZES,
    Code,
    Convention,
    Entry,
    Recipe,
    SameAs,
    Shapes,
    TaskRecord,
    as_setting,
)
from optimizerbench.task.checks import check_name
from optimizerbench.usercode import source

_HEADS, _WIDTHS = ("n_head", "n_heads", "num_heads"), ("dim", "n_embd", "num_embeds", "d_model")
_USUAL_STEPS = 1000
Isolate = Callable[[Callable[[], Any]], Convention | str | None]
"""Calls a function where it can do no harm, and gives None if it does not come back."""


def get_entry(
    optimizer: Any,
    base: Path = Path(),
    fixed: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    isolate: Isolate | None = None,
) -> Entry:
    """Return the entry of a known name, `FILE.py:CLASS`, `MODULE:CLASS`, a class or a function.

    An unknown optimizer may be tried out to find its convention. `fixed` and `space` serve only
    that trial, since its constructor may require them.
    """
    if isinstance(optimizer, str) and ":" not in optimizer:
        return _known_entry(optimizer)
    entry, convention = _new_entry(*_named_code(optimizer, base))
    first, *others = conventions = probing.candidates(entry, convention)
    if not others:
        return dataclasses.replace(entry, convention=first)
    given = _usual_keywords(entry, space or {}) | dict(fixed or {})
    in_groups = not probing.has_step_size(entry) and not keywords.is_open(source.load(entry.code))
    setting = as_setting({k: v for k, v in given.items() if k in entry.defaults or not in_groups})
    trial = functools.partial(probing.probe, entry, conventions, setting)
    found = isolate(trial) if isolate and entry.code.live is None else trial()
    if isinstance(found, str):
        raise InputError(f"{entry.name} {found}")
    return _with_convention(entry, found or first)


def _with_convention(entry: Entry, convention: Convention) -> Entry:
    """Add what a trial has found to an entry."""
    recipe = entry.recipe
    return dataclasses.replace(
        entry,
        convention=convention,
        defaults={**entry.defaults, **dict(convention.in_groups)},
        matrices_only=entry.matrices_only or convention.matrices_only,
        recipe=dataclasses.replace(
            recipe, hidden_only=recipe.hidden_only or convention.matrices_only
        ),
    )


def _usual_keywords(entry: Entry, own: Mapping[str, Any]) -> dict[str, Any]:
    """Return the middle of the grid, and whatever else of the adaptive space is required."""
    by_kind = {k: rule for k, rule in own.items() if isinstance(rule, Mapping) and "kind" in rule}
    listed = {keyword: rule for keyword, rule in own.items() if keyword not in by_kind}
    required = keywords.required(source.load(entry.code))
    usual = kinds.adaptive_space(entry, _USUAL_STEPS, own=by_kind).middle
    return {k: v for k, v in usual if k in required} | dict(space_of(entry, own=listed).middle)


def _known_entry(typed: str) -> Entry:
    name = typed.strip().lower()
    if name.endswith(".py"):
        raise InputError(f"name the optimizer in the file too, as in {typed.strip()}:MyOptimizer")
    if name not in known():
        raise unknown("optimizer", typed, [*known(), *fields()])
    code = source.describe(known()[name]["target"])
    return _entry(name, code, known()[name], keywords.named(source.load(code)))


def _named_code(optimizer: Any, base: Path) -> tuple[str, Code]:
    if isinstance(optimizer, str):
        code = source.describe(optimizer.strip(), base)
        return optimizer.strip().rpartition(":")[2], code
    if not callable(optimizer):
        raise InputError(f"give an optimizer's class or its name, not a {type(optimizer).__name__}")
    name = getattr(getattr(optimizer, "func", optimizer), "__name__", type(optimizer).__name__)
    return name, source.describe_live(optimizer)


def _new_entry(name: str, code: Code) -> tuple[Entry, Convention | None]:
    """Return an entry without its convention, and that of the known optimizer it derives from."""
    check_name("an optimizer", name)
    make = source.load(code)
    if not _may_be_optimizer(make):
        raise InputError(
            f"{name} is not an optimizer: expected a class with step(), one with ask() and tell(), "
            f"or a function that makes either from parameters{source.defined_at(make)}. If it "
            f"has another form, {OWN_STEP}"
        )
    accepted, parent = keywords.accepted(make), inherited(make)
    quirks = _fitted(parent or {}, make, accepted)
    second = [k for k, kind in kinds.kinds_of(accepted).items() if kind == "second step size"]
    if "lr" not in accepted:
        quirks["space"] = {k: {"like": "lr"} for k in STEP_SIZES if k in accepted} | quirks["space"]
    elif parent is None:
        quirks["space"] = {keyword: {"same_as": "lr"} for keyword in second}
    if "base_optimizer" in keywords.required(make):
        quirks["classes"] = {"base_optimizer": "torch.optim:SGD"}
    usual = _usual_recipe(make, accepted) | {"step_sizes": second}
    quirks["recipe"] = usual | quirks.get("recipe", {})
    entry = _entry(name, code, quirks, accepted)
    return entry, None if parent is None else entry.convention


def _usual_recipe(make: Any, accepted: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the names in a user's optimizer say about networks and schedules."""
    recipe: dict[str, Any] = {"takes_schedule": "warmup"} if reading.is_schedule_free(make) else {}
    if heads := [keyword for keyword in _HEADS if keyword in accepted]:
        widths = [keyword for keyword in _WIDTHS if keyword in accepted]
        recipe["from_task"] = dict.fromkeys(heads, "heads") | dict.fromkeys(widths, "width")
    return recipe


def _may_be_optimizer(make: Any) -> bool:
    if inspect.isclass(make) and not hasattr(make, "step") and not hasattr(make, "ask"):
        return False
    return callable(make) and bool(inspect.signature(make).parameters)


def _fitted(quirks: Mapping[str, Any], make: Any, accepted: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the quirks of a parent that a subclass's constructor has no keyword for."""
    kept: dict[str, Any] = {"space": {}} | dict(quirks) | {"skip": ""}
    if not keywords.is_open(make):
        for kind in ("fixed", "classes", "same_as", "space"):
            kept[kind] = {k: v for k, v in quirks.get(kind, {}).items() if k in accepted}
        recipe = kept["recipe"] = dict(quirks.get("recipe", {}))
        for kind in ("fixed", "from_task"):
            recipe[kind] = {k: v for k, v in recipe.get(kind, {}).items() if k in accepted}
        kept["unset"] = [keyword for keyword in quirks.get("unset", ()) if keyword in accepted]
    return kept


def _entry(name: str, code: Code, quirks: Mapping[str, Any], defaults: dict[str, Any]) -> Entry:
    classes = {key: source.describe(value) for key, value in quirks.get("classes", {}).items()}
    tied = {key: SameAs(other) for key, other in quirks.get("same_as", {}).items()}
    unset = dict.fromkeys(quirks.get("unset", ()))
    inner = [keywords.named(source.load(inner)) for inner in classes.values()]
    return Entry(
        name=name,
        code=code,
        convention=Convention(**quirks.get("convention", {})),
        fixed=as_setting(quirks.get("fixed", {}) | unset | classes | tied),
        defaults=dict(ChainMap(defaults, *inner)),
        space=quirks.get("space", {}),
        max_dim=quirks.get("max_dim"),
        matrices_only=quirks.get("matrices_only", False),
        skip=quirks.get("skip", ""),
        recipe=Recipe(**dict(as_setting(quirks.get("recipe", {})))),
        revised=quirks.get("revised", ""),
    )


def check_keywords(entry: Entry, given: Iterable[str]) -> None:
    """Refuse a keyword that the constructor does not name: most would swallow it in silence."""
    valid = [*entry.defaults, *dict(entry.fixed)]
    for keyword in given:
        if keyword not in valid:
            raise unknown(f"hyperparameter of {entry.name}:", keyword, valid)


def keywords_of(optimizer: Any, base: Path = Path()) -> set[str]:
    """Return the hyperparameters that an optimizer can be given.

    It is tried out only if its settings may lie in its parameter groups.
    """
    if isinstance(optimizer, str) and optimizer.strip().lower() in fields():
        raise InputError(f"{optimizer!r} is a field, not one optimizer")
    named = isinstance(optimizer, str) and ":" not in optimizer
    entry = _known_entry(optimizer) if named else _new_entry(*_named_code(optimizer, base))[0]
    if not named and not probing.has_step_size(entry):
        entry = get_entry(optimizer, base)
    return {*entry.defaults, *dict(entry.fixed)}


def check_required(entry: Entry, given: Iterable[str]) -> None:
    """Refuse a constructor with an argument that has no default, and that nothing supplies."""
    make, supplied = source.load(entry.code), {*given, *dict(entry.fixed), "bounds"}
    for keyword in keywords.required(make):
        if keyword not in supplied:
            raise InputError(
                f"{entry.name} needs a value for {keyword}{source.defined_at(make)}; "
                f"give one, as in --fix {keyword}=VALUE"
            )


def why_skipped(entry: Entry, task: TaskRecord) -> str:
    """Return why an optimizer cannot run a task, or an empty string if it can."""
    shapes = _shapes_given(entry, task)
    if not shapes:
        return f"takes hidden matrices{' with two axes' * entry.matrices_only}, and there are none"
    if entry.matrices_only and any(len(shape) != 2 for shape in shapes):
        return "takes matrices only"
    if (most := entry.recipe.most_axes) and any(len(shape) > most for shape in shapes):
        return f"takes no parameter with more than {most} axes"
    if entry.max_dim is not None and squared_side(entry, task) > entry.max_dim:
        return f"keeps a d×d matrix or blocks of one, so it stops at d = {entry.max_dim:,}"
    return entry.skip


def squared_side(entry: Entry, task: TaskRecord) -> int:
    """Return the side of the largest square matrix that an optimizer keeps, or 0."""
    sides = (side for shape in _shapes_given(entry, task) for side in shape)
    return max(sides, default=0) if entry.max_dim else 0


def _shapes_given(entry: Entry, task: TaskRecord) -> Shapes:
    if entry.convention.call == "ask-tell":
        return ((task.dim,),)
    if not task.anatomy:
        return task.shapes
    pairs = zip(task.shapes, task.anatomy.roles, strict=True)
    return tuple(shape for shape, role in pairs if entry.takes(role, shape))
