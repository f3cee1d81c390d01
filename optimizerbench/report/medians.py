"""Where each optimizer ends on a task, as a median over seeds."""

from collections.abc import Sequence

import numpy as np

from optimizerbench.report.table import Amount
from optimizerbench.results import Results, views


def final_losses(results: Results, task: str) -> dict[str, Amount | None]:
    return _medians(results.ranked(task), results.final_losses(task))


def metrics(results: Results, task: str) -> dict[str, Amount | None]:
    """A run that has diverged has no metric, and is left out."""
    return _medians(results.ranked(task), results.measure(task, views.Quantity("metrics")))


def _medians(names: Sequence[str], values: np.ndarray) -> dict[str, Amount | None]:
    """Return each one's median over the seeds that have a value, if it is finite."""
    medians: dict[str, Amount | None] = {}
    for name, row in zip(names, values.astype(np.float64), strict=True):
        known = row[~np.isnan(row)]
        median = float(np.median(known)) if known.size else np.nan
        medians[name] = Amount(median, "#.4g") if np.isfinite(median) else None
    return medians
