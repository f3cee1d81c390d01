"""A bare `compare`, its gate and its folder, against small fields published as the real ones."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from made_up import PROVENANCE
from scipy.stats import ttest_rel
from test_compare_training import HERE, MODEL

import optimizerbench as ob
from optimizerbench import resources
from optimizerbench.cli import main
from optimizerbench.experiment import calls
from optimizerbench.report.pagedata import page_data
from optimizerbench.results import publish
from optimizerbench.tools.compare.contest import Contest

SHARED = {
    "optimizers": ["sgd", "adam", "adamw", "lion", "sparseadam"],
    "seeds": 8,
    "space": {"lr": [0.03, 0.1]},
    "tuning": {"method": "random", "budget": 2, "seeds": 1, "repeats": 1},
}
MINE = """import torch
class Same(torch.optim.AdamW):
    pass
class Idle(torch.optim.SGD):
    def step(self):
        pass
class IdleOnNetworks(torch.optim.AdamW):
    def step(self):
        if sum(len(group["params"]) for group in self.param_groups) == 1:
            super().step()
class Matrices(torch.optim.SGD):
    def step(self):
        if any(p.dim() != 2 for group in self.param_groups for p in group["params"]):
            raise ValueError("it takes matrices only")
        super().step()
class Flat(torch.optim.AdamW):
    def step(self):
        assert sum(p.numel() for group in self.param_groups for p in group["params"]) != 21
        super().step()
"""


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    root = tmp_path_factory.mktemp("shipped")
    (root / "net.py").write_text(MODEL)
    suites = {
        "all": {"tasks": ["sphere-4", "rosenbrock-4"], "steps": 10},
        "train": {"tasks": [str(root / "net.py")], "steps": 12, "seeds": 6, "schedule": "linear"},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("optimizerbench.experiment.pools.check_tasks", lambda *_: None)
        for name, keys in suites.items():
            results = ob.run(SHARED | keys, root / name, **HERE)
            publish(results, root / "published" / name, PROVENANCE)
    return root


@pytest.fixture(autouse=True)
def home(shipped, tmp_path, monkeypatch):
    shutil.copytree(shipped / "published", tmp_path / "results" / "published")
    usual = resources.shipped
    monkeypatch.setattr(
        resources, "shipped", lambda part: tmp_path / part if part == "results" else usual(part)
    )
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    # No worker takes seconds to start.
    monkeypatch.setattr(calls, "is_shipped", lambda run: True)
    monkeypatch.setattr("optimizerbench.experiment.pools.check_tasks", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)


def compare(name, *flags):
    target = f"mine.py:{name}" if name[0].isupper() else name
    return main(["compare", target, "--jobs=0", "--device=cpu", "--engine=eager", *flags])


def test_each_verdict_is_printed_when_it_is_ready_and_both_fit_a_screen(monkeypatch, capsys):
    printed, run = [], Contest.run
    monkeypatch.setattr(
        Contest, "run", lambda *a: printed.append(capsys.readouterr().out) or run(*a)
    )
    assert compare("Same") == 0
    before, first, second = *printed, capsys.readouterr().out
    assert (before, "sphere-4" in first, "validation" in first) == ("", True, False)
    assert "by final validation loss" in second
    assert len((first + second).splitlines()) <= 40
    for text in (first, second):
        header = text.strip().splitlines()[2].split()
        assert header[1:] == ["place", "of", "loss", "adamw", "leader", "speed-up", "time", "state"]


def test_the_first_verdict_keeps_its_keys_and_rows():
    both = ob.compare("mine.py:Same", **HERE)
    alone = ob.compare("mine.py:Same", against="all", **HERE)
    document = both.as_json()
    train = document.pop("train")
    assert (document, alone.train) == (alone.as_json(), None)
    assert both.render("csv").startswith(alone.render("csv"))
    rows = list(csv.DictReader(both.render("csv").splitlines()))
    assert [row["task"] for row in rows[-2:]] == ["net", "train"]
    mine, field = train["newcomers"]["Same"]["tasks"]["net"], ob.load("train")
    finals = {n: field.validation("net", n)[:, -1].astype(float) for n in field.ranked("net")}
    assert mine["loss"] == mine["reference_loss"]
    assert mine["loss"]["value"] == np.median(finals["adamw"])
    assert mine["leader_loss"]["value"] == np.median(finals[mine["leader"]])
    assert (mine["speedup"]["value"], mine["state"]["value"]) == (1, 1)
    assert mine["time"]["value"] > 0


@pytest.mark.parametrize(("task", "steps"), [("sphere-4", 10), ("sphere-5", 10), ("net.py", 12)])
def test_tasks_choose_the_verdict(task, steps, shipped):
    name = str(shipped / task) if task.endswith(".py") else task
    comparison = ob.compare("adam", tasks=name, field="sgd", **HERE)
    assert (comparison.suite.steps, comparison.train, comparison.no_training) == (steps, None, "")


def test_without_a_published_train_one_line_says_so(capsys):
    shutil.rmtree("results/published/train")
    assert compare("adam", "--fail-below=lion") == 0
    printed, message = capsys.readouterr()
    assert printed.endswith("\n\nNo training verdict: the field `train` is not published.\n")
    assert (printed.count("train"), message) == (2, "")


def test_an_optimizer_that_cannot_train_keeps_its_first_verdict_but_passes_no_gate(capsys):
    assert compare("Flat", "--format=json") == 0
    document = json.loads(capsys.readouterr().out)
    assert "train" not in document
    assert "No training verdict: Flat fails on every setting" in document["notes"][-1]
    assert compare("Flat", "--fail-below=adamw") == 2
    with pytest.raises(ob.InputError, match="fails on every setting"):
        ob.compare("mine.py:Flat", **HERE).below("adamw")


def test_an_optimizer_of_matrices_has_only_the_training_verdict(capsys, caplog):
    assert compare("Matrices", "--out=out", "--fail-below=sgd") == 0
    assert "Matrices is not tested against sgd on the functions" in caplog.text
    assert "Matrices: skipped, so it has no overall place" in capsys.readouterr().out
    results = ob.load("out")
    assert "Matrices" in set(results.train.standings().names) - set(results.standings().names)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("Same", []),
        ("IdleOnNetworks", ["training tasks"]),
        ("Idle", ["functions", "training tasks"]),
    ],
)
def test_the_gate(name, kinds, capsys):
    assert compare(name, "--fail-below=adamw", "--format=json") == bool(kinds)
    printed, message = capsys.readouterr()
    assert "train" in json.loads(printed)
    found = [line.partition(" (p")[0] for line in message.splitlines() if "below" in line]
    assert found == [f"optimizerbench: {name} is below adamw on the {kind}" for kind in kinds]


def test_the_gate_needs_a_sure_gap_in_the_right_direction():
    field = ob.compare(*SHARED["optimizers"][:4], against="all")
    standings, outcomes = field.standings(), set()
    for a, name in enumerate(standings.names):
        for b, rival in enumerate(standings.names):
            gaps = standings.per_seed[:, a] - standings.per_seed[:, b]
            below = any(line.startswith(f"{name} is") for line in field.below(rival))
            outcomes.add(below)
            if below and gaps.std():  # The test is never more eager than the textbook's.
                assert ttest_rel(*standings.per_seed[:, [a, b]].T).pvalue < 0.05
            assert not below or gaps.mean() < 0
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--fail-below=adamv"], "nearest valid name is 'adam"),
        (["--fail-below=adam", "--field=sgd"], "unknown member of the field: 'adam'"),
        (["--fail-below=sparseadam"], "has no overall place"),
        (["--fail-below=adam", "--seeds=1"], "at least 2 seeds"),
        (["--fail-below=Same"], "cannot be below itself"),
    ],
)
def test_a_gate_that_cannot_fail_is_refused_before_any_work(flags, cause, capsys):
    assert compare("Same", "--out=out", *flags) == 2
    assert (cause in capsys.readouterr().err, Path("out").exists()) == (True, False)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("Idle", ["--seeds=3"], "no result on the functions could put Idle below adamw"),
        ("Matrices", ["--tasks=sphere-4,matrix-quadratic-4"], "no overall place in the same"),
    ],
)
def test_a_gate_that_has_tested_nothing_does_not_pass(name, flags, cause, capsys):
    assert compare(name, "--against=all", "--field=adamw", "--fail-below=adamw", *flags) == 2
    assert cause in capsys.readouterr().err


def test_a_gate_on_mean_histories_has_no_sample():
    suite = SHARED | {"tasks": ["sphere-4"], "steps": 10, "aggregate": "mean-history"}
    ob.run(suite, "field", optimizers=["adamw", "sgd"], **HERE)
    with pytest.raises(ob.InputError, match="could put Idle below adamw"):
        ob.compare("mine.py:Idle", against="field", **HERE).below("adamw")


def test_frames_and_names_reach_the_training_verdict(capsys):
    ob.compare("mine.py:Same", tasks=["sphere-4"], field=["sgd"], out="out", **HERE)
    net = ob.load("train").manifest.tasks["net"].details["file"]
    ob.compare("mine.py:Same", tasks=[net], field=["lion"], out="out/train", **HERE)
    results = ob.load("out")
    for name in ("runs", "trials", "costs", "histories"):
        assert set(results.frame(name).task) == {"sphere-4", "net"}
    assert set(results.frame("ranks").task) == {"overall", "train", "sphere-4", "net"}
    assert len(results.frame("validation")) == 2 * 6 * 10
    assert main(["rank", "out", "--optimizers=lion", "--format=json"]) == 0
    assert "lion" in json.loads(capsys.readouterr().out)["train"]["rows"][0]
    assert main(["report", "out", "--optimizers=lion"]) == 0


def test_the_folder_shows_the_newcomer_in_both_fields(capsys):
    document = ob.compare("mine.py:Idle", out="out", **HERE).as_json()
    Path("out").rename("moved")
    assert main(["rank", "moved", "--format=json"]) == 0
    ranking = json.loads(capsys.readouterr().out)
    assert ranking == json.loads(Path("moved/ranking.json").read_text())
    assert list(ranking["tasks"]) == ["sphere-4", "rosenbrock-4", "net"]
    assert ranking["overall"]["average_rank"] == document["overall"]["average_rank"]
    assert ranking["train"]["average_rank"] == document["train"]["overall"]["average_rank"]
    results = ob.load("moved")
    assert results.own == results.train.own == ["Idle"]
    assert (results.select(["net"]).suite.steps, results.select(["sphere-4"]).train) == (12, None)
    assert "Your own: Idle (place 5)." in ob.table_of(results).train.notes
    for table in ("losses", "speedup", "cost"):
        assert len(ob.table_of(results, table).train.rows) == 5
    assert main(["report", "moved"]) == 0
    page = json.dumps(page_data(results, ()))
    assert all(name in page for name in ('"Idle"', '"lion"', '"net"', '"sphere-4"'))


def test_a_folder_gathers_newcomers_until_a_run_takes_it_over():
    options = {"against": "all", "field": ["sgd"], "out": "out", **HERE}
    for name in ("Same", "Idle"):
        ob.compare(f"mine.py:{name}", **options)
    with pytest.raises(ob.InputError, match="refuses"):
        ob.compare("mine.py:Flat", fixed={"lr": -1.0}, **options)
    assert set(ob.load("out").standings().names) == {"sgd", "Same", "Idle"}
    assert set(ob.compare("Same", against="out").standings().names) == {"Same", "Idle"}
    ran = ob.run(SHARED | {"tasks": ["sphere-4"]}, "out", steps=10, optimizers=["adam"], **HERE)
    assert ob.load("out").ranking() == ran.ranking()


def test_the_same_command_links_a_folder_that_was_left_without_its_field():
    for _ in range(2):
        Path("out/comparison.json").unlink(missing_ok=True)
        ob.compare("mine.py:Same", against="all", out="out", **HERE)
    assert len(ob.load("out").standings().names) == 5


def test_more_seeds_than_the_field_has_come_from_the_folder():
    comparison = ob.compare("mine.py:Same", against="all", seeds=9, out="out", **HERE)
    results = ob.load("out")
    assert results.standings().average_rank == comparison.standings().average_rank
    assert results.cell("sphere-4", "sparseadam").skipped


def test_a_field_of_yours_is_found_after_a_move_and_missed_when_it_is_gone(shipped, caplog):
    shutil.copytree(shipped / "all", "project/field")
    ob.compare("mine.py:Same", against="project/field", out="project/out", **HERE)
    Path("project").rename("moved")
    assert len(ob.load("moved/out").standings().names) == 5
    shutil.rmtree("moved/field")
    assert ob.load("moved/out").standings().names == ["Same"]
    assert "ranked alone; compare again" in caplog.text
