"""Reasons to read a rank with care."""

from collections.abc import Iterator

from optimizerbench.results.folder import Folder
from optimizerbench.results.searches import by_axis, searched_step_size
from optimizerbench.results.views import Quantity

KINDS = {
    "diverged": "a loss was not finite on some seed",
    "failed": "it raised an error on some seed",
    "twin": "another optimizer has the same losses throughout",
    "edge": "a best setting is at the end of its range",
}
_LEAST_VALUES = 4  # on a shorter axis, such as a beta's, most values are at an edge


def flags(results: Folder, task: str) -> dict[str, dict[str, str]]:
    """Return {optimizer: {kind: sentence}}, for the optimizers that have a flag."""
    names = results.ranked(task)
    families = results.measure(task, Quantity("twins")).tolist() if names else []
    family = dict(zip(names, families, strict=True))
    found = {}
    for name in sorted(names):
        twins = sorted(other for other in names if other != name and family[other] == family[name])
        sentences = {
            **_outcomes(results, task, name),
            "twin": f"has the same losses as {', '.join(twins)}" if twins else "",
            "edge": "; ".join(_edges(results, task, name)),
        }
        if kept := {kind: text for kind, text in sentences.items() if text}:
            found[name] = kept
    return found


def _outcomes(results: Folder, task: str, name: str) -> dict[str, str]:
    statuses = results.statuses(task, name)
    found: dict[str, str] = {
        kind: f"{kind} on {statuses.count(kind)} of {len(statuses)} seeds"
        for kind in ("diverged", "failed")
        if kind in statuses
    }
    if "failed" in found:
        found["failed"] += f": {results.messages(task, name)[statuses.index('failed')]}"
    return found


def _edges(results: Folder, task: str, name: str) -> Iterator[str]:
    """Name each end of a range that half of the searches or more have chosen."""
    searches, details = results.searches(task, name), results.manifest.optimizers[name].details
    winners = [by_axis(search.winner) for search in searches]
    if step := searched_step_size(details):
        for side, end in (("lowest", min), ("highest", max)):
            ends = (end(by_axis(t.setting)[step] for t in search.trials) for search in searches)
            count = sum(winner[step] == at for winner, at in zip(winners, ends, strict=True))
            if 2 * count >= len(winners):
                yield f"the best {step} is the {side} that was tried{_share(count, len(winners))}"
    for axis, values in details["space"].items():
        if len(values) < _LEAST_VALUES or not all(isinstance(v, int | float) for v in values):
            continue
        for side, edge in (("lowest", min(values)), ("highest", max(values))):
            count = sum(winner.get(axis) == edge for winner in winners)
            if 2 * count >= len(winners):
                share = _share(count, len(winners))
                yield f"the best {axis} is the {side} of its range, {edge:.4g}{share}"


def _share(count: int, searches: int) -> str:
    return f" in {count} of {searches} searches" if searches > 1 else ""
