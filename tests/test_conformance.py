"""Every optimizer of the field descends, and its step size matters. Each exception is named."""

import numpy as np
import pytest

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.records import Run, as_setting
from optimizerbench.tools.check.subject import Subject

SKIPPED = {
    "demo": "distributed process group",
    "distributedmuon": "distributed process group",
    "gsam": "schedule for rho",
    "lorarite": "LoRA factors",
    "pcgrad": "several losses",
    "safefp16optimizer": "no update rule of its own",
    "sara": "fine-tunes only",
    "sparseadam": "sparse gradients only",
}
"""Words of the reason that a user is given."""
NO_DESCENT = {
    "bsam": "its descent is scaled by weight_decay, and the ascent before it is never undone",
    "gravity": "a step is below lr / max|g|, so the steps are too short until they overshoot",
    "orthograd": "it keeps only the part of the gradient that is orthogonal to the parameters",
    "ranger": "its first five steps go uphill, and the rest of a short run barely makes that up",
}
IGNORES_LR = {
    "a2grad": "`beta` and `lips` set its step, and the `all` suite tunes those",
    "adafactor": "`relative_step` replaces lr, and the `all` suite turns that off",
}
NAMES = [name for name in field.fields()["all"] if name not in SKIPPED]


def task_for(entry):
    return ob.get_task("matrix-quadratic-4" if entry.matrices_only else "sphere-8")


def history(subject, size, steps):
    run = Run(subject.entry, as_setting(subject.at(size)), task_for(subject.entry), 0, steps)
    (result,) = engine.compute([run], "eager", "cpu")
    assert result.message == ""
    return result.history


def test_every_exception_is_in_the_field():
    assert {*SKIPPED, *NO_DESCENT, *IGNORES_LR} <= set(field.fields()["all"])


@pytest.mark.parametrize("name", field.fields()["all"])
def test_only_the_named_optimizers_are_skipped(name):
    entry = field.get_entry(name)
    why = field.why_skipped(entry, task_for(entry))
    assert SKIPPED[name] in why if name in SKIPPED else why == ""


@pytest.mark.parametrize("name", NAMES)
def test_some_step_size_cuts_the_loss_to_a_tenth(name):
    subject = Subject.of(field.get_entry(name))
    sizes = dict.fromkeys([subject.near(0.5), *reversed(subject.sizes)])  # the likeliest first
    histories = (history(subject, size, 300) for size in sizes)
    descends = any(losses[-1] < losses[0] / 10 for losses in histories)
    assert descends == (name not in NO_DESCENT)


@pytest.mark.parametrize("name", NAMES)
def test_a_small_step_size_is_stable_and_another_changes_the_run(name):
    subject = Subject.of(field.get_entry(name))
    small, large = (history(subject, subject.near(size), 60) for size in (1e-3, 0.5))
    assert np.isfinite(small).all()
    assert np.array_equal(small, large) == (name in IGNORES_LR)
