"""Questions about what an optimizer's averages and its weight decay do."""

from collections.abc import Mapping
from typing import Any

import torch

from optimizerbench.engine.methods import Method
from optimizerbench.field.space import is_number
from optimizerbench.records import Entry
from optimizerbench.tools.check.bench import MANY_UPDATES, TALL, USUAL, VECTOR, Bench, Trial, takes
from optimizerbench.tools.check.verdicts import Judgement, failure
from optimizerbench.tools.check.walks import Walk

_RATES = ("betas", "beta", "beta1", "beta2", "momentum")
_DECAY = 0.5
_PAIR = {"matrix": TALL, "vector": VECTOR}
_SWITCHES = ("amsgrad", "maximize")
_EXPLODED, _STALLED = 10, 1e-5
_HISTORY = 8  # updates


def other_values(entry: Entry) -> dict[str, Any]:
    """Return a shorter memory for each moving average, and a strong weight decay."""
    free = {k: v for k, v in entry.defaults.items() if k not in dict(entry.fixed)}
    other = {k: _shorter(free[k]) for k in _RATES if k in free}
    if is_number(free.get("weight_decay")):
        other["weight_decay"] = free["weight_decay"] + _DECAY
    return {k: v for k, v in other.items() if v != free[k]}


def uses_keywords(bench: Bench) -> Judgement:
    """A keyword may act only late in a run, or only once a switch has been thrown."""
    flipped = bench.subject.flipped
    other = other_values(bench.entry)
    other |= {k: flipped[k] for k in _SWITCHES if k in flipped}
    switches = [{k: v} for k, v in flipped.items()]
    notes = []
    for keyword, value in other.items():
        changed = bench.trial(USUAL, {keyword: value})
        if keyword == "weight_decay" and _pushes_outward(bench.usual, changed):
            return "fault", "weight_decay pushes the weights away from 0"
        if bench.usual.gap(changed) or _matters(bench, {}, {keyword: value}, MANY_UPDATES):
            continue
        needed = next((s for s in switches if _matters(bench, s, {keyword: value})), None)
        if needed is None:
            return "fault", f"it ignores {keyword}: {value} gives the same steps as the default"
        notes += [f"{keyword} acts only with {k}={v}" for k, v in needed.items()]
    if notes:
        return "note", "; ".join(notes)
    for keyword in filter(other.__contains__, ("betas", "beta1", "momentum")):
        first = other[keyword][0] if isinstance(other[keyword], tuple) else other[keyword]
        if first and _forgets(bench, {keyword: other[keyword]}):
            return "fault", f"it has {keyword}, and no memory of the direction of past gradients"
    return "ok", f"its steps depend on {', '.join(other)}" if other else "it has none to try"


def stays_steady(bench: Bench) -> Judgement:
    """At a tiny step size the gradients barely change, so the steps must not explode or vanish.

    A factor such as β^t takes thousands of updates to show at β = 0.999, and 100 at β = 0.8.
    """
    subject = bench.subject
    if not subject.knob:
        return "note", "not judged: it has no step size to make small"
    size = min(subject.sizes[0], bench.entry.defaults.get(subject.knob) or subject.sizes[0])
    rates = {k: v for k, v in other_values(bench.entry).items() if k in _RATES}
    stalled = []
    for changed in ({}, rates) if rates else ({},):
        trial = bench.trial(_PAIR, subject.at(size) | changed, MANY_UPDATES, dtype="float64")
        where = ", ".join([subject.named(size), *(f"{k}={v}" for k, v in changed.items())])
        if trial.message and len(trial.points) <= 2:
            return "note", f"not judged: in float64 {where} {failure(trial.message)}"
        ratios = {name: _PAIR[name].ratios(each.points) for name, each in trial.tensors.items()}
        if (peak := max(map(_peak, ratios.values()))) > _EXPLODED:
            return (
                "fault",
                f"its steps explode: {where} the loss reaches {peak:.2g} times its first",
            )
        if any(_vanish(trial.tensors[name].steps) and r[-1] > 0.5 for name, r in ratios.items()):
            stalled.append(f"its steps vanish far from the minimum {where}")
    if stalled:  # A schedule of its own would end whatever the rates are.
        return "fault" if rates and len(stalled) == 1 else "note", stalled[0]
    return "ok", f"its steps neither explode nor vanish in {MANY_UPDATES} small updates"


def _shorter(rate: Any) -> Any:
    if isinstance(rate, tuple | list):
        return tuple(map(_shorter, rate))
    if not is_number(rate) or not 0 <= rate < 1:
        return rate
    return 0.8 if rate > 0.95 else 0.7 if rate > 0.7 else 0.4 if rate >= 0.5 else rate + 0.2


def _matters(bench: Bench, given: Mapping[str, Any], change: dict[str, Any], *updates: Any) -> bool:
    before, after = (bench.trial(USUAL, {**given, **more}, *updates) for more in ({}, change))
    return not before.equals(after)


def _forgets(bench: Bench, setting: Mapping[str, Any]) -> bool:
    """Give it a history and the mirror image of it, and then go on from one point with both."""

    def restart(method: Method) -> None:
        if method.updates == _HISTORY:
            for p, bowl in zip(method.params, taken, strict=True):
                p.detach().copy_(bowl.start)

    taken = [bowl for bowl in USUAL.values() if takes(bench.entry, bowl)]
    mirrored = {name: bowl.mirrored(_HISTORY) for name, bowl in USUAL.items()}
    trials = [bench.trial(bowls, setting, between=restart) for bowls in (USUAL, mirrored)]
    if not all(each.sound for each in trials):
        return False
    went, came = (each.points[_HISTORY] - each.points[0] for each in trials)
    one, other = (Walk(each.points[_HISTORY + 1 :]) for each in trials)
    return bool(went @ came < 0) and one.gap(other) == 0


def _peak(ratios: torch.Tensor) -> float:
    """The first update may be a projection, of any length."""
    return float(ratios.max() / ratios[:2].nan_to_num(posinf=1.0).max())


def _pushes_outward(usual: Trial, decayed: Trial) -> bool:
    if not decayed.sound:
        return False
    shift = decayed.points[-1] - usual.points[-1]
    return bool(torch.cosine_similarity(shift, usual.points.mean(0), dim=0) > 0.5)


def _vanish(steps: torch.Tensor) -> bool:
    early, late = steps[1:10], steps[-len(steps) // 4 :]
    return len(steps) == MANY_UPDATES and bool(late.max() < _STALLED * early.median())
