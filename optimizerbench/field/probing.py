"""Find how an unknown optimizer has to be driven, by trying it on a tiny problem."""

import contextlib
import dataclasses
import functools
import inspect
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from optimizerbench import engine
from optimizerbench.records import Convention, Entry, Result, Run, Setting
from optimizerbench.task import get_task
from optimizerbench.usercode import source

TRIAL_TASKS = ("sphere-16", "matrix-quadratic-16")
_STEPS = 24  # enough to reach a Hessian that is refreshed only now and then
_MODULE_NAMES = ("model", "module", "net", "network")
_MISSED_CLOSURE = ("closure", "'NoneType' object is not callable")
_UNUSUAL_WORDS = ("autograd", "backward", "use_muon")
_ASK_TELL = Convention("ask-tell", "none")


def candidates(entry: Entry, inherited: Convention | None) -> list[Convention]:
    """Return the conventions that reading the code leaves open, the likeliest first."""
    make = source.load(entry.code)
    if hasattr(make, "ask") and hasattr(make, "tell"):
        return [_ASK_TELL]
    plain = Convention(takes=_takes(make), keeps_grad=bool(inherited and inherited.keeps_grad))
    if hasattr(make, "fused_backward"):
        return [dataclasses.replace(plain, call="fused-backward")]
    first = inherited or plain
    if inherited and _is_known(make.step):
        return [
            dataclasses.replace(
                first, takes=first.takes if _is_known(make.__init__) else plain.takes
            )
        ]
    text = "".join(text for _, text in entry.code.modules.values())
    takes_closure = not hasattr(make, "step") or len(inspect.signature(make.step).parameters) > 1
    if text and not (takes_closure or any(word in text for word in _UNUSUAL_WORDS)):
        return [dataclasses.replace(first, call="step")]
    changes: list[dict[str, Any]] = [
        {},
        {"call": "closure"},
        {"call": "step-closure"},
        {"gradient": "create-graph"},
        {"call": "closure", "gradient": "create-graph"},
        {"call": "closure", "gradient": "none"},
        {"matrix_flag": "use_muon"},
    ]
    others = [dataclasses.replace(plain, **change) for change in changes]
    return list(dict.fromkeys([first, *others, *([] if inspect.isclass(make) else [_ASK_TELL])]))


def probe(entry: Entry, conventions: Sequence[Convention], setting: Setting) -> Convention:
    """Return the first convention that moves it, or else the ordinary one, whose error counts.

    An unusual convention may raise nothing only because it never reaches the update.
    """

    @functools.cache
    def trial(task: str, convention: Convention) -> Result:
        run = Run(
            dataclasses.replace(entry, convention=convention), setting, get_task(task), 0, _STEPS
        )
        with contextlib.redirect_stdout(io.StringIO()):
            return engine.compute([run], "eager", "cpu")[0]

    def misses_a_closure(convention: Convention) -> bool:
        message = trial(TRIAL_TASKS[0], convention).message.partition(" (/")[0]
        return any(hint in message for hint in _MISSED_CLOSURE)

    for task, convention in itertools.product(TRIAL_TASKS, conventions):
        result = trial(task, convention)
        if not result.message and (result.history != result.history[0]).any():
            return _with_first_gradient(convention, functools.partial(trial, task))
    return min(conventions, key=misses_a_closure)


def _with_first_gradient(
    convention: Convention, trial: Callable[[Convention], Result]
) -> Convention:
    """Tell SAM from L-BFGS: a gradient that is there already changes where it first evaluates.

    Without that gradient SAM would run too, but as its base optimizer.
    """
    primed = dataclasses.replace(convention, call="step-closure")
    if convention.call != "closure" or trial(primed).message:
        return convention
    return primed if trial(primed).history[1] != trial(convention).history[0] else convention


def _takes(make: Any) -> Any:
    parameters = inspect.signature(make).parameters.values()
    first, second, *_ = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD] + ["", ""]
    if first in _MODULE_NAMES:
        return "module-and-params" if second == "params" else "module"
    return "params" if first else "params-by-name"


def _is_known(method: Any) -> bool:
    return inspect.unwrap(method).__module__.partition(".")[0] in source.SHIPPED_PACKAGES
