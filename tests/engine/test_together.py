"""Runs of the CMA family advance as one batch."""

import dataclasses
import random

import numpy as np
import pytest

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import losses
from optimizerbench.experiment import units
from optimizerbench.optim.strategy import Strategy
from optimizerbench.records import Run, as_setting

pytestmark = pytest.mark.usefixtures("compiler")
FAMILY = ["cma-es", "sep-cma-es", "lm-ma-es"]


def runs_of(name, task, settings, seeds, dtype="float32", steps=150):
    entry, task = field.get_entry(name), ob.get_task(task)
    return [Run(entry, as_setting(s), task, seed, steps, dtype) for s in settings for seed in seeds]


def together(runs):
    return engine.compute(runs, "eager", "cpu", "it is not recorded")


@pytest.mark.parametrize("name", FAMILY)
def test_each_run_is_the_eager_engines(name, monkeypatch):
    settings = [{"sigma": 0.1}, {"sigma": 8.0}, {"sigma": None}, {"sigma": 1.0, "population": 7}]
    runs = runs_of(name, "noisy-parameters-20", settings[:3], range(3), "float64", 50)
    runs += runs_of(name, "noisy-parameters-20", settings[3:], [0], "float64", 50)
    expected = engine.compute(runs, "eager", "cpu")
    monkeypatch.setattr(losses, "_alone", None)
    for found, alone in zip(together(runs), expected, strict=True):
        np.testing.assert_allclose(found.history, alone.history, rtol=1e-9)


@pytest.mark.parametrize("name", FAMILY)
def test_no_history_depends_on_its_company(name):
    runs = runs_of(name, "rosenbrock-37", [{"sigma": s} for s in (1e-3, 0.3, 9.0)], range(6))
    found = dict(zip(runs, together(runs), strict=True))
    for some in (runs[:1], runs[4:7], random.Random(0).sample(runs, 9)):
        for run, result in zip(some, together(some), strict=True):
            np.testing.assert_array_equal(result.history, found[run].history)


def test_sixteen_seeds_take_one_call_a_generation(monkeypatch):
    shapes, real = [], Strategy.tell
    monkeypatch.setattr(Strategy, "tell", lambda s, x: shapes.append(x.shape) or real(s, x))
    together(runs_of("sep-cma-es", "rosenbrock-37", [{"sigma": 1.0}], range(16), steps=42))
    assert shapes == [(16, 14)] * 3


def test_a_large_population_is_not_padded_and_a_unit_gets_the_time_of_all_its_runs(monkeypatch):
    shapes, real = [], Strategy.tell
    monkeypatch.setattr(Strategy, "tell", lambda s, x: shapes.append(x.shape) or real(s, x))
    runs = runs_of("sep-cma-es", "rosenbrock-37", [{"population": 2000}], range(2))
    together(runs)
    assert shapes == [(1, 2000)] * 2
    assert units.unit_limit(runs, "eager", "cpu", 5.0) == 10


def test_a_run_that_raises_or_diverges_takes_no_other_along():
    good, bad = (runs_of("cma-es", "rosenbrock-37", [{"sigma": s}], range(4)) for s in (1.0, -1.0))
    far = dataclasses.replace(good[0].task, box=(-1e15, 1e15))
    found = together([*bad, *good])
    assert [result.status for result in found] == ["failed"] * 4 + ["completed"] * 4
    for result, alone in zip(found[4:], together(good), strict=True):
        np.testing.assert_array_equal(result.history, alone.history)
    (lost,) = together([dataclasses.replace(good[0], task=far)])
    assert lost.status == "diverged"
    assert np.isposinf(lost.history).all()
