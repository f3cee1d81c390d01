"""Whether an optimizer follows the `lr` that a scheduler writes into its groups."""

from optimizerbench.engine.methods import Method
from optimizerbench.tools.check.bench import SAME, UPDATES, USUAL, Bench, Trial
from optimizerbench.tools.check.groups import groups_of
from optimizerbench.tools.check.verdicts import Judgement, failure
from optimizerbench.tools.check.walks import Walk

_FACTOR, _LATER = 0.25, 8
_IGNORED = 0.03  # of the change that the same lr makes in the constructor


def follows_scheduler(bench: Bench) -> Judgement:
    """One that reads `lr` only at its first update may mean to, as Rprop does."""
    groups = groups_of(bench.built())
    if not (bench.size and groups and all(group.get("lr") for group in groups)):
        return "note", "its groups hold no lr for a scheduler to change"
    if bench.entry.convention.call == "fused-backward":
        return "note", "it is given its lr at each update"
    if bench.entry.recipe.takes_schedule == "none":
        return "note", "it sets its own step sizes, and takes no schedule"
    lower = bench.trial(USUAL, bench.subject.at(bench.size * _FACTOR))
    due = _gaps(bench.usual, lower)
    if not lower.sound or max(due.values(), default=0) < SAME:
        return "note", "not judged: its steps do not depend on lr"

    def unchanged(trial: Trial, since: int) -> list[str]:
        gaps = _gaps(bench.usual, trial, since)
        return [name for name, gap in gaps.items() if gap < _IGNORED * due[name]]

    if not (later := _scheduled(bench, range(_LATER, UPDATES), _FACTOR)).sound:
        return "fault", f"once a scheduler lowers lr, {failure(later.message)}"
    if (deaf := unchanged(later, _LATER)) == list(due):
        if _writes_lr(bench):
            return "note", "it writes lr itself, over what a scheduler has set"
        if unchanged(_scheduled(bench, range(UPDATES), _FACTOR), 0) == deaf:
            return bench.ignoring_lr("it ignores the lr that a scheduler sets in its groups")
        return "note", "it reads lr only at first, so a scheduler changes nothing"
    if deaf:
        return "note", f"a scheduler's lr does not reach {', '.join(deaf)}"
    if not (warmed := _scheduled(bench, range(1), 0.0)).sound:
        return "note", f"if a warm-up starts at lr=0, {failure(warmed.message)}"
    return "ok", "it follows the lr that a scheduler sets"


def _writes_lr(bench: Bench) -> bool:
    seen = set()
    bench.trial(between=lambda method: seen.add(float(groups_of(method)[0]["lr"])))
    return len(seen) > 1


def _gaps(usual: Trial, other: Trial, since: int = 0) -> dict[str, float]:
    """Compare the tensors that move, from some update on."""
    return {
        name: Walk(each.points[since:]).gap(Walk(other.tensors[name].points[since:], other.message))
        for name, each in usual.tensors.items()
        if each.reach
    }


def _scheduled(bench: Bench, updates: range, factor: float) -> Trial:
    """Set each lr to a multiple of its first value for some updates, as `LambdaLR` does."""

    def schedule(method: Method) -> None:
        for group in groups_of(method):
            first = group.setdefault("initial_lr", group["lr"])
            if method.updates in updates:
                group["lr"] = first * factor
            elif method.updates == updates.stop:
                group["lr"] = first

    return bench.trial(between=schedule)
