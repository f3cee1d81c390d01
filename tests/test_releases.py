"""A stored field, met by other releases of torch and pytorch-optimizer than it was run with."""

import numpy as np
import pytest
from sweeps import contents, installed, note_runs

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.experiment import releases
from optimizerbench.results.store import Store
from optimizerbench.usercode import libraries

HERE = {"jobs": 0, "device": "cpu"}
SUITE = {
    "tasks": ["sphere-6"],
    "optimizers": ["adam", "lion", "lookahead", "esgd"],
    "seeds": 2,
    "steps": 7,
    "tuning": {"budget": 2, "seeds": 1, "repeats": 1},
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def computed(monkeypatch):
    return note_runs(monkeypatch, SUITE["steps"])


def seeds_of(runs, name):
    return sorted(run.seed for run in runs if run.entry.name == name and run.seed < 100)


@pytest.mark.parametrize("library", ["torch", "pytorch-optimizer"])
@pytest.mark.parametrize("more", [{"seeds": 3}, {"tasks": ["ackley-5"]}])
def test_the_field_runs_on_the_installed_releases_and_says_so(library, more, computed, caplog):
    field = ob.run(SUITE, "field", **HERE)
    expected = ob.compare("sgd", against=field, out="same", **more, **HERE).standings()
    assert "was run with" not in caplog.text
    computed.clear()
    with installed(library, "99.0"):
        found = ob.compare("sgd", against=field, **more, **HERE).standings()
    assert found.average_rank == expected.average_rank
    for name in SUITE["optimizers"]:
        assert seeds_of(computed, name) == list(range(more.get("seeds", 2)))
    (line,) = [line for line in caplog.messages if "was run with" in line]
    top = library.replace("-", "_")
    assert line == (
        f"the field field was run with {libraries.release(top)}; whatever runs here uses {top} 99.0"
    )


def test_a_member_is_placed_without_running(computed):
    field = ob.run(SUITE, "field", **HERE)
    computed.clear()
    with installed("torch", "99.0"):
        assert ob.compare("adam", "lookahead", against=field, **HERE).newcomers == [
            "adam",
            "lookahead",
        ]
    assert computed == []


def test_a_cell_never_holds_runs_of_two_releases_of_torch(computed, caplog):
    def run(seeds):
        computed.clear()
        results = ob.run(SUITE, "out", optimizers=["lion"], seeds=seeds, **HERE)
        assert np.isfinite(results.histories("sphere-6", "lion")[:, 0]).sum() == seeds
        return results.cell("sphere-6", "lion").runs, seeds_of(computed, "lion")

    first, _ = run(2)
    before = contents(Store("out").folder / "runs")
    with installed("torch", "99.0"):
        assert run(2) == (first, [])
        second, seeds = run(3)
        assert (second != first, seeds) == (True, [0, 1, 2])
        assert run(4) == (second, [3])
    assert sum("lion come from another release" in line for line in caplog.messages) == 1
    assert before.items() < contents(Store("out").folder / "runs").items()
    assert run(5) == (first, [2, 3, 4])


def test_a_merge_mixes_no_releases_either(capsys):
    ob.run(SUITE, "old", optimizers=["lion"], **HERE)
    with installed("torch", "99.0"):
        for out in ("old", "new"):
            ob.run(SUITE, out, optimizers=["lion"], **HERE)
        assert main(["merge", "old", "new", "--out", "both"]) == 2
    assert "the torch of runs/" in capsys.readouterr().err


def tasks_of(runs, name):
    return {run.task.name for run in runs if run.entry.name == name}


BOTH = ["sphere-6", "ackley-5"]


@pytest.mark.parametrize("used_since", [False, True])
@pytest.mark.parametrize(
    ("library", "moved"), [("torch", {"adam", "lion", "esgd"}), ("pytorch-optimizer", {"lion"})]
)
def test_a_member_of_other_releases_runs_on_all_tasks_or_none(
    library, moved, used_since, computed, caplog
):
    names = ["adam", "lion", "esgd"]
    ob.run(SUITE, "field", optimizers=names, **HERE)
    with installed(library, "99.0"):
        if used_since:  # The manifest's `versions` are then the installed ones.
            ob.run(SUITE, "field", optimizers=["rmsprop"], **HERE)
        computed.clear()
        ob.compare("sgd", against="field", field=names, **HERE)
        assert {run.entry.name for run in computed} == {"sgd"}
        assert sum("was run with" in line for line in caplog.messages) == 1
        ob.compare("sgd", against="field", field=names, tasks=BOTH, **HERE)
    for name in names:
        assert tasks_of(computed, name) == set(BOTH if name in moved else ["ackley-5"])


def test_a_new_task_renews_an_optimizers_other_tasks(computed):
    def run(tasks):
        computed.clear()
        results = ob.run(SUITE, "out", optimizers=["lion"], tasks=tasks, **HERE)
        return {results.manifest.torch_of(results.cell(t, "lion").runs) for t in results.tasks}

    run(["sphere-6"])
    before = contents(Store("out").folder / "runs")
    with installed("torch", "99.0"):
        assert (run(BOTH), tasks_of(computed, "lion")) == ({"99.0"}, set(BOTH))
        assert (run(BOTH), computed) == ({"99.0"}, [])
    assert before.items() < contents(Store("out").folder / "runs").items()


def test_a_task_that_the_command_leaves_out_is_kept_and_named_until_it_is_renewed(computed, caplog):
    def run(task):
        computed.clear()
        caplog.clear()
        results = ob.run(SUITE, "out", optimizers=["lion"], tasks=[task], **HERE)
        said = "lion on sphere-6 come from another release" in caplog.text
        return len(results.ranked_tasks()), tasks_of(computed, "lion"), said

    run("sphere-6")
    with installed("torch", "99.0"):
        assert run("ackley-5") == (2, {"ackley-5"}, True)
        assert run("sphere-6") == (2, {"sphere-6"}, False)
        assert run("ackley-5") == (2, set(), False)


def test_a_merge_does_not_join_an_optimizers_tasks_of_two_releases(capsys):
    ob.run(SUITE, "old", optimizers=["lion"], **HERE)
    with installed("torch", "99.0"):
        ob.run(SUITE, "old", optimizers=["lion"], **HERE)
        ob.run(SUITE, "new", optimizers=["lion"], tasks=["ackley-5"], **HERE)
        assert main(["merge", "old", "new", "--out", "both"]) == 2
    assert "the torch of lion's runs" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["all", "paper"])
def test_a_published_field_differs_only_from_other_releases(name):
    field = ob.load(name)
    release = field.manifest.release
    with installed("pytorch-optimizer", release("pytorch-optimizer")):
        with installed("torch", release("torch")):
            assert releases.differences(field, field.optimizers) == {}
        with installed("torch", "99.0"):
            found = releases.differences(field, field.optimizers)
    assert found == {f"torch {release('torch')}": "torch 99.0"}
