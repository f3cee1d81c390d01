"""Each optimizer's figures on a task: its final loss, its speed-up and its cost."""

import math
from statistics import fmean

import numpy as np

from optimizerbench.ranking import effects
from optimizerbench.ranking.measures import REFERENCE
from optimizerbench.report.table import Amount
from optimizerbench.results import Results, views
from optimizerbench.results.costs import Cost

NEVER, ONLY_IT, DIVERGED = "never", "only it", "diverged"
_LOSS_WORDS = ((math.inf, DIVERGED),)
_SPEEDUP_WORDS = ((0.0, NEVER), (math.inf, ONLY_IT))


def losses(results: Results, task: str) -> dict[str, Amount]:
    """Return the median of the final loss, which on a training task is the validation loss."""
    finals = results.final_losses(task).astype(np.float64)
    return {
        name: _median(row, results.suite.repeats)
        for name, row in zip(results.ranked(task), finals, strict=True)
    }


def metrics(results: Results, task: str) -> dict[str, Amount]:
    """A run that has diverged has no metric, and is left out."""
    scores = results.measure(task, views.Quantity("metrics")).astype(np.float64)
    found = {}
    for name, row in zip(results.ranked(task), scores, strict=True):
        known = row[np.isfinite(row)]
        if known.size:  # With seeds missing, a seed's position no longer tells its search.
            found[name] = _median(known, results.suite.repeats if known.size == row.size else 1)
    return found


def _median(values: np.ndarray, repeats: int) -> Amount:
    interval = effects.median_interval(values, repeats)
    return Amount(float(np.median(values)), "#.4g", interval=interval, words=_LOSS_WORDS)


def speedups(results: Results, task: str, target: str | float | None = None) -> dict[str, Amount]:
    """Return the median speed-up to a target, by default the reference's own final loss."""
    if results.reference(task) is None:
        return {}
    ratios = results.speedups(task, REFERENCE if target is None else target)
    found = {}
    for name, row in zip(results.ranked(task), ratios, strict=True):
        median = float(np.median(row)) if np.mean(row > 0) > 0.5 else 0.0
        interval = effects.median_interval(row, results.suite.repeats)
        found[name] = Amount(median, "#.3g", interval=interval, unit="×", words=_SPEEDUP_WORDS)
    return found


def costs(results: Results, task: str) -> dict[str, Cost]:
    """Return the costs that are stored and have figures."""
    stored = {name: results.cost(task, name) for name in results.ranked(task)}
    return {name: cost for name, cost in stored.items() if cost and not cost.why}


def times(results: Results, task: str) -> dict[str, Amount]:
    """Return the time of an update, as a multiple of AdamW's."""
    return {name: _time([cost]) for name, cost in costs(results, task).items()}


def states(results: Results, task: str) -> dict[str, Amount]:
    """Return the bytes of state, as a multiple of AdamW's."""
    return {name: _state([cost]) for name, cost in costs(results, task).items()}


def measured_costs(results: Results, name: str) -> list[Cost]:
    """Return an optimizer's cost on each task on which it has figures."""
    stored = [results.cost(task, name) for task in results.tasks if name in results.ranked(task)]
    return [cost for cost in stored if cost and not cost.why]


def overall_cost(results: Results, name: str) -> tuple[Amount, Amount] | None:
    """Return the time and the state, as means over the tasks on which they were measured."""
    measured = measured_costs(results, name)
    return (_time(measured), _state(measured)) if measured else None


def _time(measured: list[Cost]) -> Amount:
    ratio = fmean(cost.seconds / cost.adamw_seconds for cost in measured)
    margins = [cost.margin for cost in measured if cost.margin is not None]
    margin = math.hypot(*margins) / len(measured)
    interval = (max(0.0, ratio - margin), ratio + margin) if len(margins) == len(measured) else None
    return Amount(ratio, interval=interval, unit="×")


def _state(measured: list[Cost]) -> Amount:
    return Amount(fmean(cost.state_bytes / cost.adamw_state_bytes for cost in measured), unit="×")
