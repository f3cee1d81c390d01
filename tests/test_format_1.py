"""A folder that the first release wrote, with a library's optimizer, ESGD and a user's files."""

import importlib.metadata
import shutil
from pathlib import Path

import numpy as np
import pytest
from sweeps import contents, everything, installed, note_runs

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.experiment import pools

HERE = {"jobs": 0, "device": "cpu"}


@pytest.fixture(autouse=True)
def old(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "data" / "format-1-own", tmp_path, dirs_exist_ok=True)
    manifest = tmp_path / "results" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("PROJECT", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pools, "check_tasks", lambda *_: None)  # A worker takes seconds to start.
    results = ob.load("results")
    if not importlib.metadata.version("torch").startswith("2.13.0"):
        pytest.skip("another release of torch has another Adam")
    return everything(results)


@pytest.fixture
def computed(monkeypatch):
    return note_runs(monkeypatch, steps=6)


def cells(runs):
    return {(run.task.name, run.entry.name) for run in runs}


def test_it_resumes_with_nothing_computed_also_after_a_comment(old, computed, caplog):
    assert len(old) == 6
    for comment in ("", "# harmless\n"):
        for file in map(Path, ("mine.py", "helper.py", "bowl.py")):
            file.write_text(comment + file.read_text())
        assert everything(ob.run("suite.toml", "results", **HERE)) == old
    assert (computed, caplog.text) == ([], "")
    ob.run("suite.toml", "results", seeds=3, **HERE)
    assert [run.seed for run in computed] == [2] * 6


def test_another_torch_loses_none_of_its_runs_and_adds_to_none(old, computed, caplog):
    before = contents(Path("results/runs"))
    with installed("torch", "99.0"):
        results = ob.run("suite.toml", "results", seeds=3, **HERE)
    assert {results.manifest.torch_of(results.cell(*cell).runs) for cell in old} == {"99.0"}
    assert cells(run for run in computed if run.seed == 0) == set(old)
    assert before.items() < contents(Path("results/runs")).items()
    assert "stay on disk" in caplog.text
    computed.clear()
    assert everything(ob.run("suite.toml", "results", **HERE)).keys() == old.keys()
    assert computed == []


def test_a_task_that_no_run_can_vouch_for_is_said_to_start_anew(caplog):
    for file in Path("results/cells").glob("*.json"):
        if '"optimizer":"esgd"' in file.read_text():
            file.unlink()
    with installed("torch", "99.0"):
        ob.run("suite.toml", "results", optimizers=["adam"], **HERE)
    (line,) = [line for line in caplog.messages if "bowl-4" in line]
    assert line.startswith("no stored run of bowl-4 can be repeated here")


def test_noise_and_searches_are_drawn_as_they_were(old):
    for cell, (winners, histories) in everything(ob.run("suite.toml", "new", **HERE)).items():
        assert winners == old[cell][0]
        np.testing.assert_allclose(histories, old[cell][1], rtol=1e-4)


def test_runs_that_left_the_manifest_are_found_too(old, computed):
    ob.run("suite.toml", "results", tasks=["sphere-2"], optimizers=["sgd"], only=True, **HERE)
    computed.clear()
    assert everything(ob.run("suite.toml", "results", only=True, **HERE)) == old
    assert computed == []


def test_other_data_takes_the_earlier_names_out_of_the_ranking(computed, caplog):
    before = contents(Path("results/runs"))
    Path("weights.csv").write_text("1,2,3,5")
    results = ob.run("suite.toml", "results", optimizers=["sgd"], **HERE)
    assert results.ranked("bowl-4") == ["sgd"]
    assert results.ranked("noisy-gradient-4") == ["adam", "esgd", "Mine", "sgd"]
    assert [("bowl-4" in line) for line in caplog.messages] == [True]
    assert before.items() <= contents(Path("results/runs")).items()


def test_it_serves_as_a_field_with_more_seeds_and_tasks(old, computed):
    before = contents(Path("results"))
    ob.compare("sgd", against="results", **HERE)
    assert {name for _, name in cells(computed)} == {"sgd"}
    tasks = ["bowl-4", "noisy-gradient-4", "sphere-3"]
    more = ob.compare("sgd", against="results", seeds=3, tasks=tasks, **HERE)
    for cell, (_, histories) in old.items():
        np.testing.assert_allclose(more.histories(*cell)[:2], histories, rtol=1e-4)
    assert set(more.standings("sphere-3").names) == {"adam", "esgd", "Mine", "sgd"}
    assert contents(Path("results")) == before
    Path("weights.csv").write_text("1,2,3,5")
    with pytest.raises(ob.InputError, match="bowl-4 is not the task"):
        ob.compare("sgd", against="results", **HERE)


@pytest.mark.parametrize("order", [1, -1])
def test_it_merges_with_a_new_folder(old, computed, order):
    new = everything(ob.run("suite.toml", "new", tasks=["sphere-3"], **HERE))
    assert main(["merge", *["results", "new"][::order], "--out=both"]) == 0
    assert everything(ob.load("both")) == old | new
    computed.clear()
    tasks = ["bowl-4", "noisy-gradient-4", "sphere-3"]
    assert everything(ob.run("suite.toml", "both", tasks=tasks, **HERE)) == old | new
    assert computed == []


def test_a_task_with_data_merges_once_a_sample_has_vouched_for_it(capsys):
    ob.run("suite.toml", "new", optimizers=["sgd"], **HERE)
    assert main(["merge", "results", "new", "--out=both"]) == 2
    assert "the code of task bowl-4" in capsys.readouterr().err
    ob.run("suite.toml", "results", **HERE)
    assert main(["merge", "results", "new", "--out=both"]) == 0
    assert ob.load("both").ranked("bowl-4") == ["adam", "esgd", "Mine", "sgd"]
