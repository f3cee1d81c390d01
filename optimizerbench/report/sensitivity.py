"""How the settings that tuning tried did, along the step size."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from optimizerbench.records import as_setting, step_size_among
from optimizerbench.report.tables import best_setting
from optimizerbench.results import Results
from optimizerbench.results.flags import by_axis, searched_step_size
from optimizerbench.results.store import Search, Trial

SHARE = "% of other settings beaten"
_BINS_A_DECADE = 3
_NEAR = 1e-4  # of a logarithm that was taken in float32


class Point(NamedTuple):
    value: float
    share: float
    """The percentage of its search's other settings that it beats, which is what tuning ranks."""
    loss: float
    """The geometric mean of the losses that were compared."""


class Sensitivity(NamedTuple):
    keyword: str
    points: list[Point]
    chosen: Point | None
    """The setting that won most searches."""


def is_tuned_by_loss(results: Results) -> bool:
    """Tell whether tuning compared one loss of each setting, so that this loss is its measure."""
    return results.suite.tuning.seeds == 1 and _is_final(results)


def _is_final(results: Results) -> bool:
    return results.is_training() or results.suite.by == "final"


def loss_name(results: Results) -> str:
    loss = "final validation loss" if results.is_training() else "final loss"
    if is_tuned_by_loss(results):
        return loss
    return f"geometric mean {loss if _is_final(results) else 'loss'}"


def explanation(results: Results) -> str:
    if is_tuned_by_loss(results):
        return f"Tuning chose the setting by its {loss_name(results)}, so lower is better."
    return "Tuning chose the setting by how many of the others it beats, so higher is better."


def sensitivity(results: Results, task: str, name: str) -> Sensitivity:
    """Return each search's best setting at each step size, as a median over the searches."""
    details, searches = results.manifest.optimizers[name].details, results.searches(task, name)
    adaptive = searched_step_size(details)
    keyword = adaptive or step_size_among(details["space"])
    winner, dtype = best_setting(searches)[0], results.suite.dtype
    at: dict[float, list[Point]] = {}
    chosen = []
    for search in searches:
        best: dict[float, Point] = {}
        for trial in sorted(search.trials, key=lambda trial: (-trial.rank, trial.mean_log_loss)):
            value = by_axis(trial.setting).get(keyword)
            if not isinstance(value, int | float) or value <= 0:
                continue
            point = Point(value, _share(trial, search), _loss(trial.mean_log_loss, dtype))
            best.setdefault(_binned(value) if adaptive else value, point)
            if as_setting(trial.setting) == winner == as_setting(search.winner):
                chosen.append(point)
        for value, point in best.items():
            at.setdefault(value, []).append(point._replace(value=value))
    points = [_median(at[value]) for value in sorted(at)]
    return Sensitivity(keyword, points, _median(chosen) if chosen else None)


def _binned(value: float) -> float:
    """No two adaptive searches try the same values."""
    return 10 ** (round(_BINS_A_DECADE * math.log10(value)) / _BINS_A_DECADE)


def _share(trial: Trial, search: Search) -> float:
    others = len(search.trials) - 1
    return 100 * trial.rank / others if others else 100


def _loss(score: float, dtype: str) -> float:
    """Undo `ranking.mean_log_loss`, which clips 0 and inf and mirrors what is negative."""
    limits = np.finfo(dtype)
    zero, diverged = math.log(limits.tiny), math.log(limits.max)
    if score > diverged - _NEAR:
        return math.inf
    if abs(score - zero) < _NEAR:
        return 0.0
    return math.exp(score) if score > zero else -math.exp(min(2 * zero - score, diverged - _NEAR))


def _median(points: Sequence[Point]) -> Point:
    return Point(*map(median_low, zip(*points, strict=True)))
