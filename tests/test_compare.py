import csv
import json
import types

import numpy as np
import pytest
import torch

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench.cli import main
from optimizerbench.experiment import calls, execute
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.plan import manifest_of, plan
from optimizerbench.results import publish
from optimizerbench.results.published.archive import Provenance
from optimizerbench.results.store import Manifest
from optimizerbench.suite import read_suite
from optimizerbench.tools.compare.stored import contestant_of

HERE = {"jobs": 0, "device": "cpu"}
SUITE = {
    "tasks": ["sphere-6", "ackley-6"],
    "optimizers": [
        "sgd",
        "adam",
        "muon",
        {"optimizer": "sgd", "name": "heavy", "fixed": {"momentum": 0.9}},
    ],
    "seeds": 4,
    "steps": 8,
    "offset": "vector",
    "tuning": {"budget": 3, "seeds": 1, "repeats": 2},
    "space": {"lr": [0.01, 0.1, 1.0]},
}
MINE = """import torch
from helper import SCALE
class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, power=1.0, floor=1e-3):
        super().__init__(params, {"lr": lr})
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= SCALE * self.param_groups[0]["lr"] * p.grad.tanh()
class Broken(Mine):
    def step(self):
        return 1 / 0
class Needy(Mine):
    def __init__(self, params, size):
        super().__init__(params, size)
class Other:
    pass
"""


class Empty(torch.optim.Adam):
    pass


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return ob.run(SUITE, tmp_path_factory.mktemp("field"), **HERE).folder


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(calls, "is_shipped", lambda run: True)  # no worker takes seconds to start
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "helper.py").write_text("SCALE = 1")


@pytest.fixture
def computed(monkeypatch):
    """The runs of sweeps, without those that only try an optimizer out."""
    runs, compute = [], engine.compute

    def noting(unit, *rest):
        runs.extend(run for run in unit if run.steps == SUITE["steps"])
        return compute(unit, *rest)

    monkeypatch.setattr(engine, "compute", noting)
    return runs


def command(stored, *arguments):
    return main(["compare", *arguments, f"--against={stored}", "--jobs=0", "--device=cpu"])


@pytest.mark.parametrize("method", ["adaptive", "grid", "random"])
def test_an_empty_subclass_of_adam_ties_with_adam(tmp_path, method):
    tuning = SUITE["tuning"] | {"method": method}
    field = ob.run(SUITE, "field", optimizers=["sgd", "adam"], tuning=tuning, **HERE)
    comparison = ob.compare(Empty, against="field", **HERE)
    assert comparison.record("Empty", "adam") == (0, 8, 0)
    for task in field.tasks:
        assert np.array_equal(comparison.histories(task, "Empty"), field.histories(task, "adam"))


def test_the_places_are_those_of_one_joint_run(stored, computed):
    document = ob.compare("mine.py:Mine", Empty, against=stored, **HERE).as_json()
    assert {run.entry.name for run in computed} == {"Mine", "Empty"}
    joint = ob.run(SUITE, "joint", optimizers=[*SUITE["optimizers"], "mine.py:Mine", Empty], **HERE)
    expected = joint.ranking()
    for task in joint.tasks:
        assert document["tasks"][task]["average_rank"] == expected["tasks"][task]["average_rank"]
    ranks, mine = expected["overall"]["average_rank"], document["newcomers"]["Mine"]
    assert document["overall"]["average_rank"] == ranks
    assert mine["overall"]["place"] == 1 + sum(rank > ranks["Mine"] for rank in ranks.values())
    best, worst = mine["overall"]["place_interval"]
    assert best <= mine["overall"]["place"] <= worst
    assert mine["untuned"] == {"power": 1.0, "floor": 1e-3}
    assert mine["overall"]["record"].keys() == {"sgd", "adam", "leader"}


def test_only_an_edit_reruns_it(stored, computed, tmp_path):
    counts = []
    for helper in ("SCALE = 1", "SCALE = 1", "SCALE = 2"):
        (tmp_path / "helper.py").write_text(helper)
        ob.compare("mine.py:Mine", against=stored, **HERE)
        counts.append(len(computed))
    # 2 tasks × (2 searches × 3 settings + 4 seeds), and in between a sample of 2 runs on each.
    assert counts == [20, 24, 44]


def test_a_member_is_looked_up_unless_it_is_changed(stored, computed):
    assert ob.compare("adam", against=stored).standings().names == ob.load(stored).standings().names
    assert not computed
    assert ob.compare("Adam", against=stored).newcomers == ["adam"]
    changed = ob.compare("sgd", against=stored, fixed={"momentum": 0.9}, **HERE)
    assert changed.record("sgd-new", "heavy") == (0, 8, 0)


def test_more_seeds_of_a_published_field_run_at_its_settings(stored, computed):
    whole = ob.load(stored)
    publish(whole, "published", Provenance(command="", commit="", hardware="", time=""), seeds=2)
    assert ob.compare("adam", against="published").suite.seeds == 2
    more = ob.compare("adam", against="published", seeds=4, **HERE)
    assert {run.seed for run in computed} == {0, 1, 2, 3}
    for name in whole.optimizers:
        assert np.array_equal(more.histories("ackley-6", name), whole.histories("ackley-6", name))


def test_the_field_follows_to_a_task_of_yours(stored, tmp_path):
    (tmp_path / "bowl.py").write_text("def loss(z):\n    return (z**4).mean().sqrt()")
    options = {"tasks": "bowl.py-5", "field": ["adam", "heavy"], **HERE}
    comparison = ob.compare(Empty, against=stored, out="out", **options)
    assert set(comparison.standings("bowl-5").names) == {"Empty", "adam", "heavy"}
    assert comparison.record("Empty", "adam") == (0, 4, 0)
    assert ob.compare("adam", against="out", seeds=5, field=["heavy"], **HERE).tasks == ["bowl-5"]
    (tmp_path / "bowl.py").write_text("def loss(z):\n    return (z**2).mean()")
    with pytest.raises(ob.InputError, match="bowl-5 is not the task"):
        ob.compare("adam", against="out")


def test_a_folder_given_as_out_keeps_its_ranking(stored):
    ob.run(SUITE, "out", optimizers=["lion"], **HERE)
    comparison = ob.compare(Empty, against=stored, out="out", **HERE)
    assert "lion" not in comparison.standings().names
    assert set(ob.load("out").standings().names) == {"lion", "Empty"}


def test_a_newcomer_runs_on_the_cpu_if_the_field_did(stored, monkeypatch):
    monkeypatch.setattr(execute, "resolve_device", lambda device: {"cpu": "cpu"}[device])
    assert ob.compare(Empty, against=stored, jobs=0).record("Empty", "adam") == (0, 8, 0)


def test_the_limit_on_settings_holds():
    field = ob.run(SUITE, "field", optimizers=["sgd"], tuning={"method": "grid"}, **HERE)
    with pytest.raises(ob.InputError, match="would try 27,000 settings"):
        ob.compare(Empty, against=field, space={"eps": {"geomspace": [1e-9, 1, 1000]}})


def test_the_best_setting_is_the_one_that_rank_shows(stored):
    for row in ob.table_of(ob.load(stored), "settings").rows:
        assert row[2] in ob.compare(row[0], against=stored, tasks=row[1]).render("csv")


def test_flags_fix_and_tune_and_every_format_prints(stored, capsys):
    flags = ["mine.py:Mine", "--fix=lr=0.5", "--range=power=1:4:2", "--tasks=sphere-6"]
    printed = {}
    for form in ("json", "csv", "table", "markdown", "latex"):
        assert command(stored, *flags, f"--format={form}") == 0
        printed[form] = capsys.readouterr().out
    mine = json.loads(printed["json"])["newcomers"]["Mine"]
    assert (mine["overall"]["settings_tried"], mine["untuned"]) == (2, {"floor": 1e-3})
    rows = list(csv.DictReader(printed["csv"].splitlines()))
    assert [row["task"] for row in rows] == ["sphere-6", "overall"]
    assert int(rows[1]["place"]) == mine["overall"]["place"]
    for form in ("table", "markdown", "latex"):
        assert all(text in printed[form] for text in ("seeds: 4", "fixed: lr=0.5", "floor=0.001"))


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        (["absent.py:Mine"], ["cannot read", "absent.py"]),
        (["mine.py"], ["mine.py:MyOptimizer"]),
        (["mine.py:Mien"], ["'Mine'"]),
        (["mine.py:Other"], ["not an optimizer", "mine.py, line 15"]),
        (["typo.py:Mine"], ["SyntaxError", "typo.py, line 2"]),
        (["mine.py:Broken"], ["fails on every setting", "ZeroDivisionError", "mine.py, line 11"]),
        (["mine.py:Needy"], ["--fix size=VALUE", "mine.py, line 12"]),
        (["mine.py:Mine", "--fix=flor=1"], ["'floor'"]),
        (["mine.py:Mine", "--field=adma"], ["'adam'"]),
        (["sparseadam"], ["sparse gradients only"]),
    ],
)
def test_bad_input_is_a_short_message(stored, capsys, tmp_path, arguments, texts):
    (tmp_path / "typo.py").write_text("import torch\nclass Mine(:\n")
    assert command(stored, *arguments) == 2
    printed, message = capsys.readouterr()
    assert (printed, message.count("\n")) == ("", 1)
    assert all(text in message for text in texts)


def test_a_field_must_exist_and_is_never_written_to_or_mixed(stored, monkeypatch):
    with pytest.raises(ob.InputError, match="'quick' is not published"):
        ob.compare(Empty, against="quick")
    with pytest.raises(ob.InputError, match="only reads"):
        ob.compare(Empty, against=stored, out=stored)
    monkeypatch.setattr("optimizerbench.tools.compare.stored.PROTOCOL_VERSION", -1)
    with pytest.raises(ob.InputError, match="another release's protocol"):
        ob.compare(Empty, against=stored)


def test_every_member_of_the_all_suite_is_found_again_from_its_manifest():
    cells = plan(suite := read_suite("all", tasks=["sphere-4"]))
    manifest = Manifest.model_validate_json(manifest_of(cells, "cpu", None).model_dump_json())
    field = types.SimpleNamespace(manifest=manifest, suite=suite)
    for cell in cells:
        assert contestant_of(field, cell.entry.name) == Contestant(cell.entry, cell.space)
