"""Reading a cell's searches: its best setting, its axes, and what a published suite keeps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from optimizerbench.records import Setting, as_setting
from optimizerbench.results.store import Search


def best_setting(searches: Sequence[Search]) -> tuple[Setting, int]:
    """Return the setting that won most searches, and how many. A tie goes to the lower loss.

    A winner that has stepped back from divergence was never scored, and loses a tie.
    """
    wins = Counter(as_setting(search.winner) for search in searches)
    scores: dict[Setting, list[float]] = {}
    for search in searches:
        for trial in search.trials:
            if trial.setting == search.winner:
                scores.setdefault(as_setting(trial.setting), []).append(trial.mean_log_loss)
    best = min(wins, key=lambda setting: (-wins[setting], np.mean(scores.get(setting, np.inf))))
    return best, wins[best]


def searched_step_size(details: Mapping[str, Any]) -> str:
    """Return the step size whose values the adaptive search chose, or an empty string."""
    kinds = details.get("kinds", {})
    return next((axis for axis, kind in kinds.items() if kind == "step size"), "")


def by_axis(setting: dict[str, Any]) -> dict[str, Any]:
    """Return a setting with a key for each entry of a pair: `betas[0]`, `betas[1]`."""
    flat: dict[str, Any] = {}
    for keyword, value in setting.items():
        if isinstance(value, list | tuple):
            flat |= {f"{keyword}[{index}]": entry for index, entry in enumerate(value)}
        else:
            flat[keyword] = value
    return flat


def thinned(searches: Sequence[Search], whole: int, step_size: str) -> tuple[Search, ...]:
    """Keep the trials of the first `whole` searches, and of the first with the best setting.

    The rest keep their winner's trial and the ends of their range, which the tables need.
    """
    winners = [as_setting(search.winner) for search in searches]
    kept = {*range(whole), winners.index(best_setting(searches)[0])}
    return tuple(s if index in kept else _cut(s, step_size) for index, s in enumerate(searches))


def _cut(search: Search, step_size: str) -> Search:
    sizes = [by_axis(trial.setting).get(step_size, 0) for trial in search.trials]
    ends = {sizes.index(end(sizes)) for end in (min, max) if sizes and step_size}
    numbered = enumerate(search.trials)
    trials = tuple(t for index, t in numbered if index in ends or t.setting == search.winner)
    return Search(winner=search.winner, trials=trials, left_out=len(sizes) - len(trials))
