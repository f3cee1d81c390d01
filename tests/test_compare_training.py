"""`compare` on training tasks: real runs of a tiny model."""

import csv
import json

import numpy as np
import pytest
import torch
from made_up import PROVENANCE

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.experiment import calls
from optimizerbench.results import publish
from optimizerbench.suite import built_in
from optimizerbench.tools.compare import verdicts

HERE = {"jobs": 0, "device": "cpu", "engine": "eager"}
MODEL = """import torch
BATCH_SIZE = 4
def model():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
def datasets():
    x = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
    return x[:16], x[16:]
def loss(model, x):
    return (model(x) - x[:, :1].sin()).square().mean()
def metric(model, x):
    return (model(x) * x[:, :1] > 0).float().mean()
"""
TRAIN = """tasks = ["words"]
optimizers = ["sgd", "adamw", "adam", {optimizer = "sgd", name = "heavy", fixed = {momentum = 0.9}}]
seeds = 3
steps = 12
schedule = "linear"
warmup = 0.25
space = {lr = [0.01, 0.1]}
tuning = {budget = 2, seeds = 1}
"""


class Empty(torch.optim.AdamW):
    pass


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A small suite stands in for `train`, which is not published."""
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(calls, "is_shipped", lambda run: True)  # no worker takes seconds to start
    monkeypatch.chdir(tmp_path)
    for name, text in {"net.py": MODEL, "other.py": MODEL, "train.toml": TRAIN}.items():
        (tmp_path / name).write_text(text)
    suites = built_in() | {"train": tmp_path / "train.toml"}
    for module in ("suite", "tools.compare.unpublished"):
        monkeypatch.setattr(f"optimizerbench.{module}.built_in", lambda: suites)
    monkeypatch.setattr(verdicts, "shipped_suites", dict)


def run(out, tasks=("net.py",), **keys):
    return ob.run("train.toml", out, tasks=list(tasks), **HERE | keys)


def test_a_field_of_your_own_training_task(tmp_path):
    field = run("field")
    comparison = ob.compare(Empty, against="field", **HERE)
    assert np.array_equal(comparison.validation("net", "Empty"), field.validation("net", "adamw"))
    assert np.array_equal(comparison.metrics("net", "Empty"), field.metrics("net", "adamw"))
    assert comparison.opponents("Empty").keys() == {"sgd", "adamw", "leader"}
    finals = [field.validation("net", name)[:, -1] for name in ("adamw", "sgd")]
    assert comparison.record("Empty", "sgd")[0] == np.less(*finals).sum()
    more = ob.compare("adamw", against="field", tasks=["net", "other.py"], seeds=4, **HERE)
    whole = run("field", seeds=4)
    for task in ("net", "other"):
        assert more.standings(task).average_rank == whole.standings().average_rank
    (tmp_path / "net.py").write_text(MODEL.replace("sin", "cos"))
    with pytest.raises(ob.InputError, match="net is not the task"):
        ob.compare(Empty, against="field", **HERE)


def test_a_field_with_both_kinds_gives_two_verdicts():
    field = run("field", ["net.py", "sphere-4"])
    comparison, expected = ob.compare("adamw", against="field", **HERE), field.ranking()
    document = json.loads(comparison.render("json"))
    assert (list(document["tasks"]), list(document["train"]["tasks"])) == (["sphere-4"], ["net"])
    assert document["overall"]["average_rank"] == expected["overall"]["average_rank"]
    assert document["train"]["overall"]["average_rank"] == expected["train"]["average_rank"]
    rows = csv.DictReader(comparison.render("csv").splitlines())
    assert [row["task"] for row in rows] == ["sphere-4", "overall", "net", "train"]
    assert comparison.render().endswith(comparison.train.render())


def test_without_a_field_the_protocol_is_that_of_train():
    comparison = ob.compare(Empty, "heavy", tasks="net.py", field=["adamw", "sgd"], **HERE)
    assert set(comparison.standings().names) == {"Empty", "heavy", "adamw", "sgd"}
    assert (comparison.train, comparison.record("Empty", "adamw")) == (None, (0, 3, 0))
    expected = run("field").validation("net", "heavy")
    assert np.array_equal(comparison.validation("net", "heavy"), expected)


def test_a_published_train_is_used(tmp_path, monkeypatch):
    published = publish(run("field", steps=7), tmp_path / "published", PROVENANCE)
    monkeypatch.setattr(verdicts, "shipped_suites", lambda: {"train": published.folder})
    comparison = ob.compare("adamw", tasks="net.py", out="out", **HERE)
    assert comparison.standings().average_rank == published.standings().average_rank
    assert (comparison.suite.steps, (tmp_path / "out").exists()) == (7, False)


def test_each_kind_goes_to_its_own_field(monkeypatch):
    monkeypatch.setattr(verdicts, "FUNCTIONS", run("functions", ["sphere-4"], steps=5).folder)
    options = {"tasks": ["net.py", "sphere-4"], "field": "adamw", "out": "out"}
    comparison = ob.compare(Empty, **options, **HERE)
    assert (comparison.tasks, comparison.suite.steps) == (["sphere-4"], 5)
    assert (comparison.train.tasks, comparison.train.suite.steps) == (["net"], 12)
    assert (ob.load("out").tasks, ob.load("out/train").tasks) == (["sphere-4"], ["net"])


def test_training_tasks_are_listed_without_a_dimension(capsys):
    assert main(["list", "tasks", "--format=csv"]) == 0
    kinds = {
        row["task"]: row["kind"] for row in csv.DictReader(capsys.readouterr().out.splitlines())
    }
    assert (kinds["sphere-DIM"], kinds["words-large"]) == ("function", "training")
