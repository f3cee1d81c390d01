"""The forms that a training task may take, and the faults for which it is refused."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from test_training import NET

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.experiment import needs, units
from optimizerbench.experiment.plan import plan
from optimizerbench.records import Run
from optimizerbench.suite import read_suite

TIED = """import torch
from torch import nn
BATCH_SIZE = 4
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.frozen = nn.Embedding(9, 6), nn.Linear(6, 6).requires_grad_(False)
        self.position = nn.Parameter(torch.zeros(1, 3, 6))
        self.out, self.mix, self.unused = nn.Linear(6, 9), nn.Linear(6, 6), nn.Linear(2, 2)
        {tie}
    def forward(self, tokens):
        return self.out(self.mix(self.frozen(self.table(tokens) + self.position)).tanh())
def model():
    return Model()
def datasets():
    rows = torch.randint(9, (40, 3))
    return rows[:32], rows[32:]
def loss(model, batch):
    return nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())
"""


@pytest.fixture
def task(tmp_path):
    def written(text, name="net.py"):
        (tmp_path / name).write_text(text)
        return ob.get_task(str(tmp_path / name))

    return written


def losses(task, name="adam", on="eager", **options):
    return ob.run_optimizer(name, task, 2, 20, {"lr": 0.03}, on, **options)


def roles(task):
    return dict(zip(task.instance().names, task.anatomy.roles, strict=True))


def test_roles_follow_from_how_a_parameter_is_used(task):
    found = roles(task(TIED.format(tie="")))
    assert {name: role for name, role in found.items() if role != "vector"} == {
        "position": "embedding",
        "table.weight": "embedding",
        "out.weight": "head",
        "mix.weight": "hidden",
        "unused.weight": "hidden",
    }
    changed = roles(task(TIED.format(tie="") + 'ROLES = {"mix.*": "head", "position": "vector"}'))
    assert changed == found | {"mix.weight": "head", "position": "vector"}


@pytest.mark.parametrize("name", ["words", "fashion", "autoencoder", "words-large"])
def test_a_shipped_task_has_one_head_and_learns(name):
    shipped = ob.get_task(name)
    assert (shipped.name, shipped.anatomy.roles.count("head")) == (name, 1)
    (found,) = ob.run_optimizer("adamw", name, 1, 20, {"lr": 0.01}, validation=True)
    assert found[-1] < 0.9 * found[0]


@pytest.mark.parametrize("on", ["eager", "compiled"])
def test_tied_frozen_and_unused_weights(task, on, request):
    if on == "compiled":
        request.getfixturevalue("compiler")
    tied = task(TIED.format(tie="self.out.weight = self.table.weight"))
    assert (tied.dim, roles(tied)["table.weight"]) == (18 + 54 + 9 + 42 + 6, "embedding")
    problem = tied.instance(1)
    model, optimizer = problem.module, torch.optim.Adam(problem.module.parameters(), 0.03)
    expected = []
    for draw in range(20):
        optimizer.zero_grad()
        expected.append(problem.file.loss(model, problem.batch(draw)))
        expected[-1].backward()
        optimizer.step()
    np.testing.assert_allclose(losses(tied, on=on)[1], torch.stack(expected).detach(), rtol=1e-5)


@pytest.mark.parametrize(
    "form",
    [
        "torch.utils.data.TensorDataset(*part)",
        "torch.utils.data.Subset(torch.utils.data.TensorDataset(*part), range(len(part[0])))",
        "list(zip(*part))",
        "[each.numpy() for each in part]",
        "dict(enumerate(part))",
        "(part[0].double(), part[1])",
    ],
)
def test_every_form_of_data_gives_the_same_run(task, form):
    other = f"{NET}usual = datasets\ndef datasets():\n    return [{form} for part in usual()]\n"
    for options in ({}, {"validation": True}):
        expected = losses(task(NET, "tensors.py"), **options)
        np.testing.assert_array_equal(losses(task(other), **options), expected)


def test_an_epoch_holds_each_row_once_and_the_next_has_another_order(task):
    problem = task(NET.replace("BATCH_SIZE = 8", "BATCH_SIZE = 6")).instance()
    first, second = (torch.cat([problem.batch(10 * e + i)[0] for i in range(10)]) for e in (0, 1))
    assert len(first.unique(dim=0)) == 60
    assert torch.equal(first.unique(dim=0), second.unique(dim=0))
    assert not torch.equal(first, second)


def test_a_loss_that_cannot_be_traced_or_is_traced_wrongly_runs_eagerly(task, caplog, monkeypatch):
    monkeypatch.setattr(engine.dispatch, "_COMPILING_A_NETWORK", 0)
    head = NET + "usual = loss\ndef loss(model, batch):\n"
    branches = task(head + "    return usual(model, batch) * (1 + bool(batch[1][0]))")
    assert "net.py, line 19" in engine.why_not_compiled(
        Run(field.get_entry("sgd"), (), branches, 0)
    )
    counts = "    model.calls = getattr(model, 'calls', 0) + model.training\n"
    late = task(
        head + counts + "    return usual(model, batch) * (1.01 if model.calls > 17 else 1)"
    )
    np.testing.assert_array_equal(losses(late, on="auto"), losses(late))
    assert "runs eagerly: the audit found that in step 18" in caplog.text


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (("return nn.Sequential(", "1 / 0\n    return nn.Sequential("), r"ZeroDivision.*line 5"),
        (("nn.Linear(5, 12", "nn.Linear(4, 12"), r"shapes cannot be multiplied.*net.py, line 14"),
        (("x[:60], y[:60]", "x[:0], y[:0]"), "the training set is empty"),
        (("x[60:], y[60:]", "x[90:], y[90:]"), "the validation set is empty"),
        (("x[:60], y[:60]", "x[:60], y[:59]"), r"different lengths, \[59, 60\]"),
        (("x[60:], y[60:]", "x[60:, :4], y[60:]"), "on the validation set, RuntimeError"),
        (("x[60:], y[60:]", "x[60:] / 0, y[60:]"), "not finite on the validation set"),
        ((", (x[60:], y[60:])", ", x, y"), "must return two sets"),
        (("(x[:60], y[:60])", "torch.utils.data.DataLoader(x)"), "DataLoader; give its `dataset`"),
        (("batch[0]), batch[1])", "batch[0] / 0), batch[1])"), "`loss` is nan at the start"),
        (("batch[1])\ndef m", "batch[1], reduction='none')\ndef m"), r"not shape \[8\]"),
        ((".float().mean()", ".float()"), "`metric` cannot be used"),
        (("BATCH_SIZE = 8", "BATCH_SIZE = 0"), "`BATCH_SIZE` must be a whole number"),
        (("BATCH_SIZE = 8", ""), "`BATCH_SIZE` must be a whole number"),
        (("def datasets", "def dataset"), "`datasets` must be a function"),
        (("6, 3),\n    )", "6, 3),\n    ).requires_grad_(False)"), "no parameter to train"),
        (("6, 3),\n    )", "6, 3),\n    )\nONE = model()\nmodel = lambda: ONE"), "new layers"),
        (("BATCH_SIZE = 8", "BATCH_SIZE = 8\nROLES = {'0.weight': 'haed'}"), "'head'"),
        (("BATCH_SIZE = 8", "BATCH_SIZE = 8\nROLES = {'0.wieght': 'head'}"), "'0.weight'"),
    ],
)  # fmt: skip
def test_a_faulty_task_is_refused_before_any_work(task, change, complaint):
    assert change[0] in NET
    with pytest.raises(ob.InputError, match=complaint):
        task(NET.replace(*change))


def test_a_training_task_has_no_dimension_and_a_function_may_hold_a_model(task, tmp_path):
    with pytest.raises(ob.InputError, match="words is a training task"):
        ob.get_task("words-10k")
    with pytest.raises(ob.InputError, match="words is a training task"):
        ob.minimize("words")
    assert not task("DIM = 3\nmodel = 2\ndef loss(z):\n    return (z**model).sum()").anatomy


def test_limits_follow_the_cost_of_a_task_and_not_its_weights(tmp_path):
    def cell(name, rows):
        wide = NET.replace("81, 5", "100_000, 5").replace("60", "99_000")
        (tmp_path / name).write_text(wide.replace("BATCH_SIZE = 8", f"BATCH_SIZE = {rows}"))
        return plan(read_suite({"tasks": str(tmp_path / name), "optimizers": "shampoo"}))[0]

    small, large = cell("small.py", 1000), cell("large.py", 90_000)
    assert small.task.dim == large.task.dim
    assert units.run_limit(large.sample) > units.run_limit(small.sample) + 100
    assert needs.worker_memory(large) > needs.worker_memory(small) + 10e6


def test_a_gigabyte_of_data_is_held_once_whatever_the_steps_and_seeds(tmp_path):
    big = NET.replace("torch.randn(81, 5, generator=torch.Generator().manual_seed(1))", "DATA()")
    big = big.replace("x[:, :3].argmax(1)", "torch.zeros(len(x), dtype=torch.long)")
    big = big.replace("(x[:60], y[:60]), (x[60:], y[60:])", "(x[9:], y[9:]), (x[:9], y[:9])")
    big = big.replace("Linear(5,", "Linear(1000,") + "DATA = lambda: torch.ones(250_000, 1000)\n"
    (tmp_path / "big.py").write_text(big)
    script = """import psutil, optimizerbench as ob
from optimizerbench.task import Network
task, sizes, usual = ob.get_task("big.py"), [], Network.validate
Network.validate = lambda *a: sizes.append(psutil.Process().memory_info().rss) or usual(*a)
for seeds, steps in ((1, 20), (10, 20), (1, 1000)):
    ob.run_optimizer("adam", task, seeds, steps, engine="eager")
    print(max(sizes))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    first, *later = map(int, printed.split())
    assert 1e9 < first < 1.8e9
    assert max(later) < first + 30e6


@pytest.mark.parametrize("rows", [slice(0, 60), slice(60, 81)], ids=["train", "validation"])
def test_an_edit_to_either_set_is_a_new_task(tmp_path, rows):
    text = NET.replace("torch.randn(81, 5, generator=torch.Generator().manual_seed(1))", "read()")
    (tmp_path / "net.py").write_text(f"{text}read = lambda: torch.load(r'{tmp_path}/x.pt')\n")
    suite = {"tasks": str(tmp_path / "net.py"), "optimizers": "sgd", "seeds": 1, "steps": 4}
    x, found = torch.randn(81, 5, generator=torch.Generator().manual_seed(0)), []
    for _ in range(2):
        torch.save(x, tmp_path / "x.pt")
        results = ob.run(suite, tmp_path / "out", jobs=0, space={"lr": 0.1})
        found.append(results.validation("net", "sgd")[0, -1])
        x[rows] *= 2
    assert found[0] != found[1]
