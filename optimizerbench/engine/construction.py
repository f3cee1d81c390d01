"""Construct an optimizer on a problem's parameters: on a network, by their roles."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn

from optimizerbench.records import STEP_SIZES, Code, Entry, Role, Run, SameAs
from optimizerbench.task import Network, Problem
from optimizerbench.usercode import source

OwnStep = Callable[[Callable[[], Tensor]], Any]
"""One turn of a user's training loop. Each call of its argument is one evaluation."""

_WITH_NAMES = ("module", "module-and-params", "named-params")
_INNER_LR = 0.01
DECAYED = ("hidden", "head")
_HEAD_COUNTS = ("num_heads", "n_heads", "n_head", "nhead")


def keywords_of(run: Run, problem: Problem) -> dict[str, Any]:
    """Return a run's keywords, with classes loaded and ties followed."""
    entry = run.entry
    usual = _for_networks(run, problem) if isinstance(problem, Network) else {}
    keywords = {**usual, **dict(entry.fixed), **dict(run.setting)}
    for name, value in keywords.items():
        if isinstance(value, Code):
            keywords[name] = source.load(value)
        elif isinstance(value, SameAs):
            keywords[name] = keywords.get(value.keyword, entry.defaults[value.keyword])
    return keywords


def decay_of(entry: Entry, keywords: Mapping[str, Any]) -> Any:
    return keywords.get("weight_decay", entry.defaults.get("weight_decay"))


def construct(run: Run, problem: Problem, params: Sequence[Tensor]) -> tuple[Any, OwnStep | None]:
    """Return the optimizer, and the training step that a function of the model may give with it."""
    entry, keywords = run.entry, keywords_of(run, problem)
    if isinstance(problem, Network):
        return _on_network(entry, keywords, problem)
    flag = entry.convention.matrix_flag
    groups = [{"params": [p], flag: p.dim() > 1} if flag else p for p in params]
    module = nn.ParameterList(params) if entry.convention.takes in _WITH_NAMES else None
    roles: dict[Tensor, Role] = {p: "hidden" if p.dim() > 1 else "vector" for p in params}
    return _made(entry, _Given(module, roles, groups), keywords)


class _Given(NamedTuple):
    """The parameters, in each form that a constructor may ask for."""

    module: Any
    roles: Mapping[Any, Role]
    groups: list[Any]


class Together:
    """An optimizer of hidden matrices, and a second one for the other parameters."""

    def __init__(self, *parts: torch.optim.Optimizer) -> None:
        self.parts = parts
        self.param_groups = [g for part in parts for g in getattr(part, "param_groups", ())]

    def step(self, *closure: Any) -> None:
        first, second = self.parts
        first.step(*closure)
        second.step()


def _made(entry: Entry, given: _Given, keywords: Mapping[str, Any]) -> tuple[Any, OwnStep | None]:
    in_groups = dict(entry.convention.in_groups)
    made = _called(entry, given, {k: v for k, v in keywords.items() if k not in in_groups})
    optimizer, step = made if isinstance(made, tuple) else (made, None)
    for keyword in in_groups.keys() & keywords.keys():
        for group in optimizer.param_groups:
            if keyword in group:
                group[keyword] = keywords[keyword]
    return optimizer, step


def _called(entry: Entry, given: _Given, keywords: Mapping[str, Any]) -> Any:
    make = source.load(entry.code)
    match entry.convention.takes:
        case "params":
            return make(given.groups, **keywords)
        case "params-by-name":
            return make(params=given.groups, **keywords)
        case "named-params":
            named = given.module.named_parameters()
            return make([(name, p) for name, p in named if p in given.roles], **keywords)
        case "two-lists":
            matrices = [p for p, role in given.roles.items() if role == "hidden"]
            rest = [p for p, role in given.roles.items() if role != "hidden"]
            lists = dict(zip(entry.convention.lists, (matrices, rest), strict=True))
            return make(**lists, **keywords)
        case "module":
            return make(given.module, **keywords)
        case "module-and-params":
            return make(given.module, given.groups, **keywords)
        case "optimizer":
            inner = torch.optim.SGD(given.groups, keywords.get("lr", _INNER_LR))
            wrapper = make(inner, **keywords)
            if not isinstance(wrapper, tuple) and not hasattr(wrapper, "param_groups"):
                wrapper.param_groups = inner.param_groups  # for the step size and its schedule
            return wrapper


def _on_network(
    entry: Entry, keywords: dict[str, Any], network: Network
) -> tuple[Any, OwnStep | None]:
    roles = dict(zip(network.parameters(), network.roles, strict=True))
    decay = decay_of(entry, keywords)
    by_role = _group_settings(entry, keywords, decay)
    shaped = zip(roles.items(), network.shapes, strict=True)
    own = {p: role for (p, role), shape in shaped if entry.takes(role, shape)}
    optimizer, step = _made(entry, _Given(network.module, own, _groups(own, by_role)), keywords)
    if decay and entry.recipe.spares_decay:  # It may have made groups of its own.
        for group in getattr(optimizer, "param_groups", ()):
            if "weight_decay" in group and not any(
                roles.get(p) in DECAYED for p in group["params"]
            ):
                group["weight_decay"] = 0.0
    if rest := {p: role for p, role in roles.items() if p not in own}:
        decays = {role: {"weight_decay": (decay or 0.0) * (role in DECAYED)} for role in by_role}
        sizes = {**entry.defaults, **keywords}
        lr = next((sizes[name] for name in STEP_SIZES if sizes.get(name)), _INNER_LR)
        second = torch.optim.AdamW(_groups(rest, decays), lr)
        return Together(optimizer, second), None
    return optimizer, step


def _group_settings(entry: Entry, keywords: dict[str, Any], decay: Any) -> dict[Role, Any]:
    """Return each role's keys. Those that only the hidden matrices get leave `keywords`."""
    recipe, flag = entry.recipe, entry.convention.matrix_flag
    roles = get_args(Role)
    settings: dict[Role, dict[str, Any]] = {
        role: dict(recipe.groups.get(role, {})) for role in roles
    }
    settings["hidden"] |= {k: keywords.pop(k) for k in recipe.hidden_keywords if k in keywords}
    for role in roles:
        if flag:
            settings[role][flag] = role == "hidden"
        if decay and recipe.spares_decay:
            settings[role]["weight_decay"] = decay if role in DECAYED else 0.0
    return settings


def _groups(roles: Mapping[Any, Role], settings: Mapping[Role, dict[str, Any]]) -> list[Any]:
    """Put parameters with equal settings in one group. With no settings, give a plain list."""
    groups: dict[str, dict[str, Any]] = {}
    for role, setting in settings.items():
        if members := [p for p in roles if roles[p] == role]:
            groups.setdefault(repr(setting), setting | {"params": []})["params"] += members
    return list(groups.values()) if any(settings.values()) else list(roles)


def _for_networks(run: Run, network: Network) -> dict[str, Any]:
    """Return the keywords that a recipe fixes, or takes from the task."""
    recipe, facts = run.entry.recipe, {"steps": run.steps, "examples": network.training_set.count}
    if not facts.keys() >= set(recipe.from_task.values()):
        facts |= _attention(network)
    return {**recipe.fixed, **{k: facts[f] for k, f in recipe.from_task.items() if f in facts}}


def _attention(network: Network) -> dict[str, int]:
    """Return the `heads` and the `width` of the first attention layer, if there is one."""
    for layer in network.module.modules():
        heads = next((getattr(layer, name) for name in _HEAD_COUNTS if hasattr(layer, name)), None)
        widths = [p.shape[1] for p in layer.parameters() if p.dim() == 2]
        if isinstance(heads, int) and widths:
            return {"heads": heads, "width": widths[0]}
    return {}
