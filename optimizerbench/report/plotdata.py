"""What the figures and the report agree on: whom to draw, in which colours and with which marks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from optimizerbench.results import Results
from optimizerbench.results.views import Quantity

COLOURS = (
    *("#0f7fc4", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#9458b8", "#808080", "#9c7a38", "#9aab00", "#d62f5c", "#17a5a5"),
)
"""Each can be seen on white and on black."""
LEAST_LOG_SPAN = 3
"""Over a smaller ratio, a logarithmic axis has hardly a tick."""
_LEADERS = 3
_DECADES_ABOVE_START = 2
_TRAINING_ABOVE_START = 2  # times: the losses of training span far less than those of functions

Mark = Literal["diverged", "some", "high", "zero", "chosen"]


class Legend(NamedTuple):
    sign: str
    meaning: str


MARKS: dict[Mark, Legend] = {
    "diverged": Legend("✖", "diverged"),
    "some": Legend("×", "diverged on some seeds"),
    "high": Legend("▲", "far above the starting loss"),
    "zero": Legend("▽", "a loss of exactly 0"),
    "chosen": Legend("★", "the chosen setting"),
}


class Track(NamedTuple):
    """A line of losses. `marks` and `hidden` hold positions in it."""

    losses: np.ndarray
    marks: dict[int, Mark]
    hidden: list[int]


def baselines(training: bool) -> tuple[str, ...]:
    return ("sgd", "adamw") if training else ("sgd", "adam")


def drawn(results: Results, asked: Sequence[str] = ()) -> list[str]:
    """Return whose lines to draw: the user's own, then `asked` or the leaders, baselines and ESGD.

    If `asked` names some of the user's own, it is taken as a choice among them.
    """
    finished = {name for task in results.tasks for name in results.ranked(task)}
    own = [] if set(asked) & set(results.own) else results.own
    always = *baselines(results.is_training()), "esgd"
    ranked = results.standings().names
    featured = [name for place, name in enumerate(ranked) if place < _LEADERS or name in always]
    return [name for name in dict.fromkeys([*own, *(asked or featured)]) if name in finished]


def ceiling(results: Results, task: str) -> float:
    """Return the highest loss worth drawing, so that one blow-up does not flatten all the rest."""
    start = _first_loss(results.measure(task, Quantity("curves")))
    if results.is_training(task):
        return max(start, _first_loss(results.curves(task)[1])) * _TRAINING_ABOVE_START or np.inf
    return start * 10**_DECADES_ABOVE_START or np.inf


def _first_loss(curves: np.ndarray) -> float:
    return abs(float(np.quantile(curves[:, 1, 0], 0.5, method="lower")))


def _mark(loss: float, highest: float) -> Mark | None:
    if not np.isfinite(loss):
        return "diverged"
    if loss > highest:
        return "high"
    return "zero" if loss == 0 else None


def points(losses: np.ndarray, highest: float) -> Track:
    """Mark each loss that an axis up to `highest` cannot show as it is."""
    marks = {index: _mark(loss, highest) for index, loss in enumerate(losses.tolist())}
    return Track(losses, {index: mark for index, mark in marks.items() if mark}, [])


def curve(losses: np.ndarray, highest: float, outcomes: Sequence[Mark] = ()) -> Track:
    """Mark where a line leaves the scale and where it comes back, and hide it in between.

    A climb that ends in divergence is one departure, and is marked as that.
    """
    off = points(losses, highest).marks
    for index in reversed(off):
        if off[index] == "high" and off.get(index + 1) == "diverged":
            off[index] = "diverged"
    last = len(losses) - 1
    returns = {index for index in off if index < last and index + 1 not in off}
    marks = {i: mark for i, mark in off.items() if off.get(i - 1) != mark or i in returns}
    hidden = [index for index in off if index not in marks]
    if "some" in outcomes:
        end = max(set(range(last + 1)).difference(hidden))
        marks.setdefault(end, "some")
    return Track(losses, marks, hidden)


def outcomes(results: Results, only: str | None = None) -> dict[str, list[Mark]]:
    """Return how runs ended, on `only` one task or on all, for figures that show no loss.

    An optimizer has `diverged` or reached `zero` if its median run did on one of the tasks.
    """
    found: dict[str, set[Mark | None]] = {}
    for task in [only] if only else results.ranked_tasks():
        ends = zip(results.final_losses(task), results.curves(task)[1][:, 1, -1], strict=True)
        for name, (finals, median) in zip(results.ranked(task), ends, strict=True):
            own = found.setdefault(name, set())
            own.add(_mark(median, np.inf))
            if not np.isfinite(finals).all():
                own.add("some")
    for own in found.values():
        if "diverged" in own:
            own.discard("some")
    return {name: [mark for mark in MARKS if mark in own] for name, own in found.items()}


def where(results: Results) -> str:
    """Return what to add to the meaning of a mark among `outcomes`."""
    return ", on some task" if len(results.ranked_tasks()) > 1 else ""
