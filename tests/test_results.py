"""What is published in results/ is whole, and is what the code computes."""

import findings
import numpy as np
import pytest
from study import RESULTS

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench.records import Run
from optimizerbench.suite import read_suite
from optimizerbench.tools.compare.stored import contestant_of, tasks_of

SUITES = ["paper", "grid", "all", "transfer"]
FROM_THE_GRID = {"transfer": 1}
"""Published before the built-in suite took the adaptive search, with this many tuning seeds."""
DRAWING = {
    *("es", "es-adam", "es-esgd", "esgd", "esgd-antithetic", "esgd-loss-scaled", "evo-adam"),
    *("adahessian", "sophiah", "bsam", "magma"),
}
"""They draw noise, which differs between the engines, so they run on the published one."""
AMPLIFYING = {"all": {"lbfgs", "sm3"}}
"""At their tuned settings the second step is a difference of two close numbers, so the third loss
shows an engine's rounding. They run as they were published, to the end."""


def rerun(results, task, name, seed, engine_name, steps, why=""):
    winners = results.winners(task.name, name)
    entry = contestant_of(results, name).entry
    run = Run(entry, winners[seed % len(winners)], task, seed, steps)
    return engine.compute([run], engine_name, "cpu", why)[0].history


@pytest.mark.parametrize("suite", SUITES)
def test_a_published_suite_is_the_built_in_one_in_full(suite):
    results, wanted = ob.load(RESULTS / "published" / suite), read_suite(suite)
    if suite in FROM_THE_GRID:
        assert (results.suite.protocol_changes(wanted), wanted.tuning.method) == (
            ["tuning"],
            "adaptive",
        )
        grid = {"method": "grid", "budget": 8, "seeds": FROM_THE_GRID[suite], "repeats": 1}
        wanted = read_suite(suite, tuning=grid)
    assert (results.suite.protocol, results.suite.seeds) == (wanted.protocol, wanted.seeds)
    assert results.tasks == [ob.get_task(task).name for task in wanted.tasks]
    for task in results.tasks:
        assert list(results.cells(task)) == results.optimizers


@pytest.mark.parametrize("suite", SUITES)
def test_published_runs_start_as_they_do_when_run_again(suite):
    """Every optimizer runs one task and seed. Later losses can be chaotic."""
    results, rng = ob.load(RESULTS / "published" / suite), np.random.default_rng(0)
    tasks = tasks_of(results, None)
    for name in sorted(results.standings().names):
        task, seed = tasks[rng.integers(len(tasks))], int(rng.integers(results.history_seeds))
        expected = results.histories(task.name, name)[seed, :3]
        cell = results.cell(task.name, name)
        way = cell.engine if name in DRAWING else "eager", 3
        if name in AMPLIFYING.get(suite, ()):
            way = cell.engine, results.suite.steps, cell.why_eager
        found = rerun(results, task, name, seed, *way)[:3]
        np.testing.assert_allclose(found, expected, rtol=1e-3, err_msg=f"{name} on {task.name}")


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("name", ["esgd", "adam"])
def test_published_runs_repeat_on_the_compiled_engine(name):
    results = ob.load(RESULTS / "published" / "paper")
    (task,) = tasks_of(results, ["ackley-10k"])
    found = rerun(results, task, name, 3, "compiled", results.suite.steps)
    np.testing.assert_allclose(found[:5], results.histories(task.name, name)[3, :5], rtol=1e-4)


def test_the_tables_in_the_manual_follow_from_the_published_data():
    for page, text in findings.pages():
        assert page.read_text("utf-8") == text


def test_the_results_are_small_enough_to_clone():
    kept = [RESULTS / part for part in ("published", "tables", "figures", "study")]
    assert sum(path.stat().st_size for folder in kept for path in folder.rglob("*")) < 40e6
