"""The wording that tables, figures and the report share."""

from typing import Any

from optimizerbench.ranking import Standings
from optimizerbench.ranking.effects import ENOUGH_SAMPLES
from optimizerbench.ranking.measures import MEDIAN, REFERENCE
from optimizerbench.records import STEP_SIZES, Setting
from optimizerbench.results import Results, views
from optimizerbench.results.flags import KINDS

VIEWS: dict[views.By, str] = {
    "history": "whole history",
    "final": "final loss",
    "best": "best loss",
    "mean-history": "mean history",
    "evaluations": "evaluations to a target",
}
TRAINING_VIEWS: dict[views.By, str] = {
    "validation": "validation loss",
    "history": "whole training history",
    "final": "final training loss",
    "best": "best training loss",
    "mean-history": "mean training history",
    "evaluations": "evaluations to a target",
}
_CORRECTIONS = {"Holm": "Holm's", "Benjamini-Hochberg": "Benjamini and Hochberg's"}


def level_with(standings: Standings) -> str:
    return f"Level with: the places that cannot be told apart from it ({_test(standings)})."


def groups(standings: Standings) -> str:
    return f"No two members of a group differ ({_test(standings)}). Groups can overlap."


def _test(standings: Standings) -> str:
    return f"paired t tests at 5%, with {_CORRECTIONS[standings.correction]} correction"


def views_of(training: bool) -> dict[views.By, str]:
    """Return the views that apply to one kind of task, with their names."""
    return TRAINING_VIEWS if training else VIEWS


def loss(training: bool) -> str:
    """Name the loss that is ranked."""
    return "validation loss" if training else "loss"


def uncertainty(results: Results, standings: Standings) -> str:
    """Say what the intervals are taken over, and what they leave out."""
    if len(standings.per_seed) < 2:
        return "There is a single comparison, so there are no intervals and nothing is told apart."
    return f"± is a 95% t interval over {_sample(results, len(standings.per_seed))}"


def median_uncertainty(results: Results, seeds: int) -> str:
    if seeds < 2:
        return "There is a single seed, so there are no intervals."
    count = min(results.suite.repeats, seeds) if results.suite.repeats > 1 else seeds
    text = f"In brackets is a 95% interval of the median over {_sample(results, seeds)}"
    if count >= ENOUGH_SAMPLES:
        return text
    cover = f"{1 - 2 ** (1 - count):.0%}"
    return f"{text} With so few, even their whole range may hold it only {cover} of the time."


def brackets(results: Results) -> str:
    """Say what the intervals of places and of medians side by side are taken over."""
    if results.suite.seeds < 2:
        return median_uncertainty(results, results.suite.seeds)
    return f"In brackets: 95% intervals over {_sample(results, results.suite.seeds)}"


def _sample(results: Results, seeds: int) -> str:
    searches = min(results.suite.repeats, seeds)
    sample = f"{searches} searches" if searches > 1 else f"{seeds} seeds"
    scope = "" if searches > 1 else " It holds for this one search alone, and leaves out its luck."
    if results.suite.tuning.method == "grid":
        scope = " It holds for this grid alone: other values can move a place much farther."
    return f"{sample}.{scope}"


def speedup(reference: str, given: str | float, training: bool) -> str:
    goal = f"its own final {loss(training)}" if given == REFERENCE else target(given, training)
    return f"Speed-up: the evaluations that tuned {reference} needs for {goal}, over the row's."


def flag(kind: str) -> str:
    return f"{kind[0].upper()}: {KINDS[kind]}."


def target(given: str | float, training: bool) -> str:
    text = views.spelled(given)
    if text == MEDIAN:
        return f"the field's median final {loss(training)}"
    if text == REFERENCE:
        return f"the reference's final {loss(training)}"
    if not text.endswith("%"):
        return f"a {loss(training)} of {text}"
    share = f"{text} of the starting loss"
    return f"a validation loss of {share}" if training else share


def setting(keywords: Setting) -> str:
    ordered = sorted(keywords, key=lambda item: item[0] not in STEP_SIZES)
    return ", ".join(f"{keyword}={_value(value)}" for keyword, value in ordered) or "defaults"


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_value, value))})"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.6g}" if 0.999 < value < 1 else f"{value:.4g}"  # A rate must not read as 1.
