"""The time of an update and the bytes of state. No test here reads a real clock."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from made_up import PROVENANCE

import optimizerbench as ob
from optimizerbench import field
from optimizerbench.cli import main
from optimizerbench.engine import timing
from optimizerbench.experiment import calls, costs
from optimizerbench.records import Run, as_setting
from optimizerbench.results import publish
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.results.store import Store

HERE = {"jobs": 0, "device": "cpu", "engine": "eager"}
SUITE = {
    "tasks": ["sphere-6"],
    "optimizers": ["sgd"],
    "seeds": 2,
    "steps": 8,
    "tuning": {"budget": 2, "repeats": 1},
}
NET = """import torch
BATCH_SIZE = 4
def model():
    return torch.nn.Sequential(
        torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 2, bias=False)
    )
def datasets():
    x = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
    return x[:16], x[16:]
def loss(model, x):
    return (model(x) - x[:, :2].sin()).square().mean()
"""
WEIGHTS, TENSORS = 15 + 5 + 5 + 5 + 10, 5


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)


def timed(optimizer, task="net.py", steps=20, **setting):
    entry = field.get_entry(optimizer, isolate=lambda trial: trial())
    run = Run(entry, as_setting({"lr": 0.01} | setting), ob.get_task(task), 0, steps)
    return timing.timing(run, field.get_entry("adamw"), "cpu")


class Scattered(torch.optim.SGD):
    """It keeps nothing in `state`."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        (p,) = self.param_groups[0]["params"]
        whole = torch.zeros(10, dtype=torch.float64)
        self.parts = {"views": [whole[:2], whole[2:]], "array": np.zeros(7, np.int8)[1:]}
        self.alias, p.extra = p.detach(), torch.zeros(3)


@pytest.mark.parametrize(
    ("optimizer", "setting", "expected"),
    [
        ("sgd", {}, 0),
        ("sgd", {"momentum": 0.9}, 4 * WEIGHTS),
        # Two moments, and a float32 count of steps for each tensor.
        ("adam", {}, 2 * 4 * WEIGHTS + 4 * TENSORS),
        # A row and a column for each matrix, all of each vector, and the counts.
        ("torch.optim:Adafactor", {}, 4 * ((5 + 3) + (2 + 5) + 3 * 5) + 4 * TENSORS),
        ("esgd", {}, 4 * WEIGHTS),
    ],
)
def test_state_bytes_by_hand(optimizer, setting, expected):
    assert timed(optimizer, **setting).state_bytes == (expected, 8 * WEIGHTS + 4 * TENSORS)


def test_state_is_found_anywhere_and_counted_once():
    assert timed(Scattered, "sphere-6").state_bytes[0] == 8 * 10 + 7 + 4 * 3


@pytest.fixture
def spend(monkeypatch):
    """A clock that only these move: a loss takes 1000, a gradient 100, and AdamW's step 2."""
    now = [0]

    def spend(seconds):
        now[0] += seconds

    def slowed(owner, name, seconds):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: spend(seconds) or call(*a, **k))

    monkeypatch.setattr(timing, "clock", lambda device: now[0])
    slowed(type(ob.get_task("sphere-6").instance(0)), "loss_of", 1000)
    slowed(torch.Tensor, "backward", 100)
    slowed(torch.optim.AdamW, "step", 2)
    monkeypatch.setattr(torch, "spend", spend, raising=False)
    return spend


class Periodic(torch.optim.SGD):
    def step(self):
        self.count = getattr(self, "count", 0) + 1
        torch.spend(500 if self.count == 1 else 21 if self.count % 10 == 0 else 1)


class Twice(torch.optim.SGD):
    def step(self, closure):
        closure()
        torch.spend(3)
        closure()


def own_loop(model, lr=0.1):
    optimizer = torch.optim.SGD(model.parameters(), lr)

    def step(loss):
        optimizer.zero_grad()
        loss().backward()
        torch.spend(3)
        optimizer.step()

    return optimizer, step


@pytest.mark.parametrize("optimizer", [Periodic, Twice, own_loop])
def test_only_the_update_is_timed(optimizer, spend):
    cost = costs.cost_of(timed(optimizer, "sphere-6", steps=200), "cpu")
    assert (cost.seconds, cost.adamw_seconds, cost.margin) == (3, 2, 0)


def test_adamw_is_its_own_unit():
    cost = costs.cost_of(timed("adamw", "sphere-6"), "cpu")
    assert (cost.seconds, cost.margin) == (cost.adamw_seconds, 0)


def test_the_interval_by_hand():
    seconds = np.array([[2, 2], [4, 2], [6, 2], [8, 2], [10, 2]])
    cost = costs.cost_of(timing.Timing(seconds, (0, 8)), "cpu")
    # The ratios 1 to 5 have a variance of 2.5, and t is 2.776 with four degrees of freedom.
    assert cost.margin == pytest.approx(2.776 * (2.5 / 5) ** 0.5, rel=1e-3)


def test_an_optimizer_that_never_updates_has_a_reason():
    assert timed("adam", "sphere-6", lr=-1.0).startswith("raised ValueError")


def test_a_run_stores_costs_once_and_publishing_carries_them(monkeypatch):
    results = ob.run(SUITE, "out", optimizers=["sgd", "adam"], **HERE)
    assert results.cost("sphere-6", "adam").state_bytes == 2 * 4 * 6 + 4
    assert "seconds" not in Path("out/ranking.json").read_text()
    monkeypatch.setattr(costs, "timing", None)
    again = ob.run(SUITE, "out", optimizers=["sgd", "adam"], **HERE)
    published = publish(again, "published", PROVENANCE)
    assert published.frame("costs").equals(results.frame("costs"))
    assert [row[4] for row in ob.table_of(published, "cost").rows] == [1, 1]
    code = """import sys
from optimizerbench.cli import main
for source in ("out", "published", "all", "paper", "grid", "transfer"):
    assert main(["rank", source, "--table=cost", "--optimizers=adam"]) == 0
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_fault_in_the_measurement_loses_no_result(monkeypatch, caplog):
    def exits(*arguments):
        raise SystemExit(3)

    monkeypatch.setattr(costs, "timing", exits)
    results = ob.run(SUITE, "out", **HERE)
    assert (results.ranked("sphere-6"), results.cost("sphere-6", "sgd")) == (["sgd"], None)
    assert "the cost of sgd on sphere-6 is not measured: it called exit(3)" in caplog.text


def test_a_folder_of_format_1_is_measured_on_demand_and_left_as_it_is(monkeypatch, capsys):
    monkeypatch.setattr(calls, "is_shipped", lambda run: True)
    shutil.copytree(Path(__file__).parent / "data" / "format-1", "old")
    before = sorted(Path("old").rglob("*"))
    printed = []
    for _ in range(2):
        assert main(["rank", "old", "--table=cost", "--format=json"]) == 0
        printed.append(capsys.readouterr().out)
        monkeypatch.setattr(costs, "timing", None)
    table = json.loads(printed[0])
    assert [row[table["columns"].index("tasks")] for row in table["rows"]] == [1, 1]
    assert (printed[1], sorted(Path("old").rglob("*"))) == (printed[0], before)


@pytest.mark.parametrize("suite", shipped_suites())
def test_every_published_cell_has_a_cost(suite):
    results = ob.load(suite)
    assert [
        (t, n) for t in results.tasks for n in results.ranked(t) if not results.cost(t, n)
    ] == []


TRAP = "from pathlib import Path\nPath('ran').touch()\n"


@pytest.mark.parametrize(
    ("kind", "change", "details"),
    [
        ("optimizers", {"origin": "_user_0:Mine", "version": ""}, {"file": "trap.py"}),
        ("optimizers", {"origin": "trap:Mine", "version": "trap 1.0"}, {}),
        ("optimizers", {"code": "0"}, {"file": "trap.py"}),
        ("tasks", {}, {"file": "trap.py"}),
        ("task's name", {}, {}),
    ],
)
def test_reading_a_folder_runs_no_code_that_it_names(kind, change, details, monkeypatch, caplog):
    results = ob.run(SUITE, "out", **HERE)
    shutil.rmtree("out/costs")
    Path("trap.py").write_text(TRAP)
    monkeypatch.syspath_prepend(".")
    store, manifest = Store("out"), results.manifest.model_copy(deep=True)
    if kind == "task's name":
        manifest.tasks["trap.py-6"] = manifest.tasks.pop("sphere-6")
    else:
        ((name, one),) = (named := getattr(manifest, kind)).items()
        named[name] = one.model_copy(update=change | {"details": one.details | details})
    store.write_manifest(manifest)
    assert main(["rank", "out", "--table=cost"]) == 0
    assert main(["report", "out"]) == 0
    assert not Path("ran").exists()
    assert "1 of its cells whose code is not shipped" in caplog.text


def test_a_module_in_the_folder_does_not_stand_for_a_library(monkeypatch):
    ob.run(SUITE, "out", optimizers=["lion"], **HERE)
    monkeypatch.chdir("out")
    shutil.rmtree("costs")
    Path("pytorch_optimizer.py").write_text(TRAP)
    assert ob.table_of(ob.load("."), "cost").rows[0][-1] == 1
    assert not Path("ran").exists()


def test_a_cost_with_no_unit_is_measured_again():
    ob.run(SUITE, "out", **HERE)
    next(Path("out/costs").iterdir()).write_text("{}")
    assert ob.table_of(ob.load("out"), "cost").rows[0][-1] == 1
