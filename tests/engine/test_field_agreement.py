"""Both engines against the plain loop, over the article's field and the evolutionary optimizers."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from plain_loop import plain_run

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine.record.draws import Stream, keyed_draws
from optimizerbench.field.space import space_of
from optimizerbench.records import Code, Run, as_setting
from optimizerbench.task.generators import seeded
from optimizerbench.usercode import source

pytestmark = pytest.mark.usefixtures("compiler")

EVOLUTIONARY = ["esgd-antithetic", "esgd-loss-scaled", "es", "es-adam", "evo-adam", "es-esgd"]
NAMES = [*field.fields()["article"], *EVOLUTIONARY]
DIM, STEPS = 48, 520  # The last change of phase in the field, Apollo's, comes at step 500.

# These keep part of their state in float32 or bfloat16, whatever the parameter's dtype.
NARROW = {"adafactor": 1e-3, "asgd": 1e-2}


def runs_of(name, function):
    """A gentle setting first, then ones from all over the grid, many of which blow up."""
    entry, task = field.get_entry(name), ob.get_task(f"{function}-{DIM}")
    space = space_of(entry)
    rng = np.random.default_rng(0)
    points = [[0] * len(space.shape), [size - 1 for size in space.shape]]
    points += [rng.integers(space.shape).tolist() for _ in range(3)]
    settings = [dict(space.setting(point)) for point in points]
    settings[0] |= {"lr": 1e-3}
    return [
        Run(entry, as_setting(s), task, seed, STEPS, "float64") for seed, s in enumerate(settings)
    ]


def plain(run, steps, engine_name):
    """The plain loop, with the noise that the engine gives this run."""
    keywords = {
        key: source.load(value) if isinstance(value, Code) else value
        for key, value in run.entry.fixed + run.setting
    }
    key = run.task.instance(run.seed).key
    keyed = keyed_draws(Stream().manual_seed(key)) if engine_name == "compiled" else None
    with seeded(int(key)), keyed or contextlib.nullcontext():
        return plain_run(
            functools.partial(source.load(run.entry.code), **keywords),
            run.task.function,
            DIM,
            run.seed,
            steps,
            torch.float64,
            hessian=run.entry.convention.gradient == "create-graph",
            closure=run.entry.convention.call == "closure",
        )


@pytest.mark.parametrize("name", NAMES)
def test_engines_follow_the_plain_loop(name):
    tolerance = NARROW.get(name, 1e-5)
    for function in ("sphere", "ackley", "rastrigin", "rosenbrock"):
        runs = runs_of(name, function)
        # Large steps are chaotic, so only the gentle run on the bowl is followed to its end.
        lengths = [STEPS if function == "sphere" else 12, 3, 3, 3, 3]
        results = engine.compute(runs, "compiled", "cpu")
        assert results[0].engine == "compiled", results[0].why_eager
        for run, length, result in zip(runs, lengths, results, strict=True):
            short = Run(run.entry, run.setting, run.task, run.seed, length, "float64")
            for found in (result, *engine.compute([short], "eager", "cpu")):
                expected = plain(run, length, found.engine)
                history = found.history[: len(expected)]
                # One step of size 128 can grow a rounding error a million times.
                rtol = tolerance if run is runs[0] else max(tolerance, 1e-4)
                np.testing.assert_allclose(history, expected, rtol=rtol)
                assert np.isinf(found.history[len(expected) : length]).all()
                if run is runs[0]:  # A small step hides in the loss, but not in its change.
                    moved = expected - expected[0]
                    slack = tolerance * abs(moved).max() + 1e-13 * expected[0]
                    np.testing.assert_allclose(history - history[0], moved, rtol=0, atol=slack)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_does_not_depend_on_its_company(name):
    runs = runs_of(name, "rosenbrock")
    together = engine.compute(runs, "compiled", "cpu")
    backwards = engine.compute(runs[::-1], "compiled", "cpu")[::-1]
    np.testing.assert_array_equal([r.history for r in backwards], [r.history for r in together])
    (alone,) = engine.compute(runs[2:3], "compiled", "cpu")
    np.testing.assert_array_equal(alone.history, together[2].history)


def test_a_sweep_does_not_depend_on_workers_or_order(tmp_path):
    results = []
    for jobs, names in ((1, NAMES), (2, NAMES[::-1])):
        suite = tmp_path / f"{jobs}.toml"
        suite.write_text(
            f'tasks = ["rastrigin-{DIM}"]\noptimizers = {names}\nseeds = 2\nsteps = {STEPS}\n'
            'dtype = "float64"\n[tuning]\nmethod = "random"\nbudget = 2\nseeds = 1\nrepeats = 1\n'
        )
        out = tmp_path / f"out-{jobs}"
        ob.run(suite, out=out, jobs=jobs, engine="compiled", device="cpu")
        results.append([ob.load(out).histories(f"rastrigin-{DIM}", name) for name in NAMES])
    np.testing.assert_array_equal(*results)
