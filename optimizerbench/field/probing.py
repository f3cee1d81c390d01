"""Find how an unknown optimizer has to be driven, by trying it on tiny problems."""

import contextlib
import inspect
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optimizerbench.engine import schedules
from optimizerbench.engine.loop import Loop
from optimizerbench.errors import OWN_STEP
from optimizerbench.field import reading
from optimizerbench.records import STEP_SIZES, Convention, Entry, Run, Setting, Takes, as_setting
from optimizerbench.task import get_task, instance
from optimizerbench.task.instance import one_thread
from optimizerbench.usercode import source

TRIAL_TASKS = VECTOR, MATRIX = "sphere-16", "matrix-quadratic-16"
_BOTH = "spirals"  # It has matrices and vectors.
_STEPS = 24  # enough to reach a Hessian that is refreshed only now and then
_LONG_STEPS = (0.05, 1.0)
_MISSED_CLOSURE = ("closure", "'NoneType' object is not callable")
_UNUSUAL = re.compile(r"autograd|backward|momentum|beta|ndim|\.(dim|shape|size|m?T|t)\b| @ |use_")
"""A file with none of these, and a plain `step()`, is not tried out."""
_CALLS: list[dict[str, Any]] = [
    {},
    {"call": "closure"},
    {"call": "step-closure"},
    {"gradient": "create-graph"},
    {"call": "closure", "gradient": "create-graph"},
    {"call": "closure", "gradient": "none"},
]
_OTHER_ARGUMENTS: list[Takes] = ["named-params", "optimizer", "module"]
_ASK_TELL = Convention("ask-tell", "none")


def candidates(entry: Entry, inherited: Convention | None) -> list[Convention]:
    """Return the conventions that reading the code leaves open, the likeliest first."""
    make = source.load(entry.code)
    if hasattr(make, "ask") and hasattr(make, "tell"):
        return [_ASK_TELL]
    plain = replace(
        reading.convention_of(make), keeps_grad=bool(inherited and inherited.keeps_grad)
    )
    if hasattr(make, "fused_backward"):
        return [replace(plain, call="fused-backward")]
    first = inherited or plain
    if inherited and not reading.is_known(make.__init__):
        first = replace(first, takes=plain.takes, lists=plain.lists)
    if inherited and reading.is_known(make.step):
        return [first]
    if _is_plain(entry, make) and plain == Convention():
        return [replace(first, call="step")]
    flag = reading.matrix_flag(make) if plain.takes == "params" else ""
    bases = [replace(plain, matrix_flag=flag), plain]
    calls = [replace(base, **change) for base in bases for change in _CALLS]
    others = [replace(plain, takes=each) for each in _OTHER_ARGUMENTS]
    found = [first] if inherited else []
    found += [*calls, *others, replace(plain, matrix_flag="use_muon")]
    if not inspect.isclass(make):
        found.append(_ASK_TELL)
    return list(dict.fromkeys(found))


def probe(entry: Entry, conventions: Sequence[Convention], setting: Setting) -> Convention | str:
    """Return the first convention that moves it, or why it needs a training step of its own.

    If none moves it, the ordinary one is returned, so that its error counts. An unusual one may
    raise nothing only because it never reaches the update.
    """
    for task, convention in itertools.product(TRIAL_TASKS, conventions):
        trial = _Trial(replace(entry, convention=convention), setting, task)
        if trial.moves:
            refined = _with_kept_gradient(_with_first_gradient(trial))
            found = replace(refined.convention, matrices_only=task == MATRIX)
            return _why_not_driven(refined) or replace(found, in_groups=_in_groups(refined))
    return min(conventions, key=lambda each: _misses_a_closure(entry, each, setting))


def has_matrix_rule(entry: Entry, setting: Setting) -> bool:
    """Tell whether it takes other steps on a matrix than on the same numbers as a vector."""
    flat, square = (_Trial(entry, setting, VECTOR, shape=s) for s in ((16,), (4, 4)))
    if not (flat.moves and square.moves):
        return False
    shared = min(len(flat.losses), len(square.losses))
    return not np.allclose(flat.losses[:shared], square.losses[:shared], rtol=1e-4)


def why_unscheduled(run: Run) -> str:
    """Say so if a user's optimizer takes the same steps with the run's schedule as without."""
    if run.entry.code.shipped or not schedules.factor_of(run):
        return ""
    task = MATRIX if run.entry.matrices_only else VECTOR
    plain, warming = (_Trial(run.entry, run.setting, task, warmup=share) for share in (0.0, 1.0))
    if not plain.moves or warming.message or plain.differs(warming):
        return ""
    return "gets no schedule, unlike its rivals: it reads no step size from its `param_groups`"


class _Trial(Loop):
    """A short run, which may call one more method of the optimizer before each step."""

    def __init__(
        self,
        entry: Entry,
        setting: Setting,
        task: str,
        calling: str = "",
        shape: Any = (),
        warmup: float = 0.0,
    ) -> None:
        run = Run(entry, setting, get_task(task), 0, _STEPS, warmup=warmup)
        problem = instance(run.task, 0)
        super().__init__(run, replace(problem, shapes=(shape,)) if shape else problem)
        self.convention, self._task, self._calling = entry.convention, task, calling
        with one_thread(), contextlib.redirect_stdout(io.StringIO()):
            self.drive()

    @property
    def moves(self) -> bool:
        return not self.message and (self.diverged or len(set(self.losses)) > 1)

    def goes_on(self) -> bool:
        if self._calling and not self.losses:
            optimizer, step = self.method.optimizer, self.method.optimizer.step
            more = getattr(optimizer, self._calling)
            optimizer.step = lambda *closure: (more(), step(*closure))[1]
        return True

    def varied(
        self, task: str = "", calling: str = "", setting: Any = (), **changes: Any
    ) -> "_Trial":
        entry = replace(self.run.entry, convention=replace(self.convention, **changes))
        keywords = as_setting(dict(self.run.setting) | dict(setting))
        return _Trial(entry, keywords, task or self._task, calling)

    def differs(self, other: "_Trial") -> bool:
        return not other.message and not np.array_equal(self.losses, other.losses)


def _is_plain(entry: Entry, make: Any) -> bool:
    text = "".join(text for _, text in entry.code.modules.values())
    if not text or not hasattr(make, "step") or len(inspect.signature(make.step).parameters) > 1:
        return False
    return has_step_size(entry) and not _UNUSUAL.search(text) and not reading.uncalled_methods(make)


def has_step_size(entry: Entry) -> bool:
    return any(name in keyword for keyword in entry.defaults for name in STEP_SIZES)


def _misses_a_closure(entry: Entry, convention: Convention, setting: Setting) -> bool:
    message = _Trial(replace(entry, convention=convention), setting, VECTOR).message
    return any(hint in message.partition(" (/")[0] for hint in _MISSED_CLOSURE)


def _with_first_gradient(trial: _Trial) -> _Trial:
    """Tell SAM from L-BFGS: a gradient that is there already changes where it first evaluates.

    Without that gradient SAM would run too, but as its base optimizer.
    """
    if trial.convention.call != "closure":
        return trial
    primed = trial.varied(call="step-closure")
    return primed if not primed.message and primed.losses[1:2] != trial.losses[:1] else trial


def _with_kept_gradient(trial: _Trial) -> _Trial:
    """A momentum that acts only if `.grad` is never cleared lives in `.grad`."""
    if trial.convention.gradient != "first":
        return trial
    given = {**trial.run.entry.defaults, **dict(trial.run.setting)}
    # Under a sign, momentum shows only once a coordinate has passed its optimum.
    sizes: list[Any] = [{}, *({"lr": lr} for lr in _LONG_STEPS if "lr" in given)]

    def acts(other: dict[str, float], kept: bool) -> bool:
        usual = (trial.varied(setting=size, keeps_grad=kept) for size in sizes)
        return any(each.moves and each.differs(each.varied(setting=other)) for each in usual)

    for keyword, value in given.items():
        if re.fullmatch(r"momentum|beta1?", keyword) and isinstance(value, float):
            other = {keyword: 0.7 if value < 0.5 else 0.3}
            if not acts(other, kept=False) and acts(other, kept=True):
                return trial.varied(keeps_grad=True)
    return trial


def _why_not_driven(trial: _Trial) -> str:
    """Find a method that is meant for the training loop: calling it changes the run."""
    if trial.convention.call == "ask-tell" or trial.method.own_step:
        return ""
    for name in reading.uncalled_methods(type(trial.method.optimizer)):
        called = trial.varied(calling=name)
        needs_arguments = name.startswith("update") and "required" in called.message
        if needs_arguments or trial.differs(called):
            return (
                f"has a method {name}() that changes its steps and that nothing calls. Say when "
                f"to call it: {OWN_STEP}"
            )
    return ""


def _in_groups(trial: _Trial) -> Setting:
    """Return the settings of an optimizer whose constructor takes no step size, from its groups."""
    entry = trial.run.entry
    if has_step_size(entry) or trial.convention.call == "ask-tell":
        return ()
    on_both = trial.varied(task=_BOTH)
    optimizer = (trial if on_both.message else on_both).method.optimizer
    groups = getattr(optimizer, "param_groups", [])[::-1]
    found = {
        key: value for group in groups for key, value in group.items() if _is_setting(key, value)
    }
    return as_setting(
        {k: found[k] for k in found.keys() - entry.defaults.keys()} if "lr" in found else {}
    )


def _is_setting(key: str, value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(part, float) for part in value)
    return isinstance(value, float) or (
        key in ("lr", "momentum", "weight_decay") and type(value) is int
    )
