"""Optimizers that take the same steps under different names."""

import functools
from collections.abc import Sequence

from optimizerbench import field
from optimizerbench.records import Entry, Run, as_setting
from optimizerbench.task import Task, get_task, instance
from optimizerbench.tools.check.subject import Subject
from optimizerbench.tools.check.walks import Walk, walk

# Noise makes every gradient differ, with none of the chaos that would part true twins.
VECTOR, MATRIX = "noisy-gradient-16", "matrix-quadratic-64"
_UPDATES = {VECTOR: (5, 200), MATRIX: (3, 200)}
"""A short walk parts most pairs. The long one parts those that change course late."""
_STEP_SIZE, _BETAS, _TOLERANCE = 0.03, (0.9, 0.99), 1e-4


def twins_among(
    entries: Sequence[Entry], others: Sequence[Entry], task: str = VECTOR
) -> dict[str, list[str]]:
    """Return for each entry the others that stay with it, at one step size and equal betas."""
    walked = functools.cache(functools.partial(_signature, get_task(task, offset="vector")))

    def same(a: Entry, b: Entry) -> bool:
        return all(walked(a, n).gap(walked(b, n)) < _TOLERANCE for n in _UPDATES[task])

    return {a.name: [b.name for b in others if b.name != a.name and same(a, b)] for a in entries}


def _signature(task: Task, entry: Entry, updates: int) -> Walk:
    problem = instance(task, 0)
    if reason := field.why_skipped(entry, task):
        return Walk(problem.start[None], reason)
    setting, fixed = Subject.of(entry).at(_STEP_SIZE), dict(entry.fixed)
    for keyword, value in {"betas": _BETAS, "beta1": _BETAS[0], "beta2": _BETAS[1]}.items():
        default = entry.defaults.get(keyword)
        pair = isinstance(default, tuple | list) and len(default) == 2
        if keyword not in fixed and (pair if keyword == "betas" else isinstance(default, float)):
            setting[keyword] = value
    return walk(Run(entry, as_setting(setting), task, 0, updates), problem)
