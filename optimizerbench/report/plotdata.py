"""The series that the figures and the report both draw."""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from optimizerbench.records import step_size_among
from optimizerbench.results import Results
from optimizerbench.results.flags import by_axis, searched_step_size
from optimizerbench.results.store import Search
from optimizerbench.results.views import Quantity

COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#7b3294", "#555555", "#8c6d31", "#9aab00", "#c51b4a", "#17a5a5"),
)
_LEADERS = 3
_BINS_A_DECADE = 3
_DECADES_ABOVE_START = 2
_TRAINING_ABOVE_START = 2  # times: the losses of training span far less than those of functions


def baselines(training: bool) -> tuple[str, ...]:
    return ("sgd", "adamw") if training else ("sgd", "adam")


def featured(ranked: Sequence[str], training: bool) -> list[str]:
    """Return whom to draw when the reader has not chosen: the leaders, the baselines and ESGD."""
    always = *baselines(training), "esgd"
    return [name for index, name in enumerate(ranked) if index < _LEADERS or name in always]


def ceiling(results: Results, task: str) -> float:
    """Return the highest loss worth drawing, so that one blow-up does not flatten all the rest."""
    start = _first_loss(results.measure(task, Quantity("curves")))
    if results.is_training(task):
        return max(start, _first_loss(results.curves(task)[1])) * _TRAINING_ABOVE_START
    return start * 10**_DECADES_ABOVE_START


def _first_loss(curves: np.ndarray) -> float:
    return abs(float(np.quantile(curves[:, 1, 0], 0.5, method="lower")))


def sensitivity(results: Results, task: str, name: str) -> tuple[str, list[float], list[float]]:
    """Return the step size's keyword, the values that were tried, and the lowest loss at each.

    The loss is the tuning score, a geometric mean, at the best of the other keywords.
    """
    details, searches = results.manifest.optimizers[name].details, results.searches(task, name)
    if keyword := searched_step_size(details):
        lowest = _in_bins(searches, keyword)
    else:
        lowest = _on_grid(searches, keyword := step_size_among(details["space"]))
    values = sorted(lowest)
    with np.errstate(over="ignore"):
        return keyword, values, np.exp([lowest[value] for value in values]).tolist()


def _on_grid(searches: Sequence[Search], keyword: str) -> dict[float, float]:
    scores: dict[float, dict[str, list[float]]] = {}
    for search in searches:
        for trial in search.trials:
            value = by_axis(trial.setting).get(keyword)
            if isinstance(value, int | float) and value > 0:
                of_value = scores.setdefault(value, {})
                of_value.setdefault(str(trial.setting), []).append(trial.mean_log_loss)
    return {value: min(sum(s) / len(s) for s in own.values()) for value, own in scores.items()}


def _in_bins(searches: Sequence[Search], keyword: str) -> dict[float, float]:
    """No two searches try the same values, so take the median of their best in each bin."""
    scores: dict[int, list[float]] = {}
    for search in searches:
        best: dict[int, float] = {}
        for trial in search.trials:
            index = round(_BINS_A_DECADE * math.log10(by_axis(trial.setting)[keyword]))
            best[index] = min(trial.mean_log_loss, best.get(index, math.inf))
        for index, score in best.items():
            scores.setdefault(index, []).append(score)
    return {10 ** (index / _BINS_A_DECADE): median_low(own) for index, own in scores.items()}
