"""Whether an optimizer trains a small network, at its defaults and with its step size tuned."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from optimizerbench import engine, field
from optimizerbench.records import Result, Run, as_setting
from optimizerbench.task import Network, Task, get_task
from optimizerbench.tools.check.subject import Subject
from optimizerbench.tools.check.verdicts import DESCENT, Judgement, failure, is_refusal

_TRIAL, _TUNED, _LONG = 40, 400, 1000  # evaluations
_GROWN = 3  # times the first loss: a run that got there was diverging


def small_network() -> Task:
    return get_task(str(Path(__file__).with_name("small_network.py")))


def trains(subject: Subject) -> Judgement:
    """Too large a default is a choice. Breaking down while the loss is still low is not."""
    entry, task = subject.entry, small_network()
    if reason := field.why_skipped(entry, task):
        return "note", f"it cannot train the network: it {reason}"
    network = Network(task, 0, "float32", "cpu")
    first = network.validate(network.parameters())

    def train(setting: dict[str, Any], steps: int) -> Result:
        run = Run(entry, as_setting(setting | subject.lasting(steps)), task, 0, steps)
        return engine.compute([run], "eager", "cpu")[0]

    def ratio(result: Result) -> float:
        assert result.validation is not None
        return math.inf if result.message else float(result.validation[-1]) / first

    usual = train(subject.rest, _LONG)
    finite = usual.history[np.isfinite(usual.history)]
    if usual.status != "completed" and not (finite[-10:] > _GROWN * first).any():
        text = f"at its defaults {failure(usual.message)} after {len(finite)} evaluations"
        return "note" if is_refusal(usual.message, len(finite) > 1) else "fault", text

    trials = {size: ratio(train(subject.at(size), _TRIAL)) for size in subject.sizes[::2]}
    for size in sorted(trials, key=trials.__getitem__):
        if (tuned := ratio(train(subject.at(size), _TUNED))) < DESCENT:
            text = f"{_TUNED} evaluations {subject.named(size)} leave {tuned:.2g} of its loss"
            if ratio(usual) > _GROWN:
                return "note", f"it diverges at its defaults; {text}"
            return "ok", f"{text}, and {_LONG:,} at its defaults {ratio(usual):.2g}"
    if ratio(usual) < DESCENT:
        return "ok", f"{_LONG:,} evaluations at its defaults leave {ratio(usual):.2g} of its loss"
    text = f"no step size lowers the network's loss by 10% in {_TUNED} evaluations"
    return "note" if entry.convention.gradient == "none" else "fault", text
