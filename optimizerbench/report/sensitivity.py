"""How the settings that tuning tried did, along the step size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from optimizerbench.records import as_setting, step_size_among
from optimizerbench.results import Results
from optimizerbench.results.searches import best_setting, by_axis, searched_step_size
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
    for search in (search for search in searches if not search.left_out):
        best: dict[float, Point] = {}
        scored = [
            (trial, Point(value, share, _loss(trial.mean_log_loss, dtype)))
            for trial, share in _shares(search)
            if isinstance(value := by_axis(trial.setting).get(keyword), int | float) and value > 0
        ]
        for _, point in scored:
            best.setdefault(_binned(point.value) if adaptive else point.value, point)
        for value, point in best.items():
            at.setdefault(value, []).append(point._replace(value=value))
        if as_setting(search.winner) == winner:
            own = [point for trial, point in scored if trial.setting == search.winner]
            if adaptive:  # One that has stepped back from divergence has its origin's score.
                own += [
                    point._replace(value=by_axis(search.winner)[keyword])
                    for trial, point in scored
                    if _differ_in_step_size_alone(trial.setting, search.winner, details)
                ]
            chosen += own[:1]
    points = [_median(at[value]) for value in sorted(at)]
    return Sensitivity(keyword, points, _median(chosen) if chosen else None)


def _differ_in_step_size_alone(
    one: dict[str, Any], other: dict[str, Any], details: Mapping[str, Any]
) -> bool:
    """Keywords that follow the step size are no axes, so they do not count."""
    axes = details["space"].keys() - {searched_step_size(details)}
    one, other = by_axis(one), by_axis(other)
    return all(one.get(axis) == other.get(axis) for axis in axes)


def _binned(value: float) -> float:
    """No two adaptive searches try the same values."""
    return 10 ** (round(_BINS_A_DECADE * math.log10(value)) / _BINS_A_DECADE)


def _shares(search: Search) -> Iterator[tuple[Trial, float]]:
    """Yield the best first. A stored rank counts wins over checks, so then only its order does."""
    trials = search.trials[: len(search.trials) - search.checks]
    ranks, others = [trial.rank for trial in trials], len(trials) - 1
    for trial in sorted(trials, key=lambda trial: (-trial.rank, trial.mean_log_loss)):
        beaten = trial.rank
        if search.checks:
            beaten = sum(rank < trial.rank for rank in ranks) + (ranks.count(trial.rank) - 1) / 2
        yield trial, 100 * beaten / others if others else 100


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
