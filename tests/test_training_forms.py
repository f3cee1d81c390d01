"""Models and optimizers as users write them, on a training task."""

import numpy as np
import pytest
import torch
from test_training import NET, assert_same, by_hand, computed

import optimizerbench as ob

HEAD = "nn.Linear(6, 3),"
LAYER = """
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        {}
    def forward(self, x):
        {}
"""
LAYERS = {
    "a global count": (
        "pass",
        "global STEP; STEP += self.training; return x * (1 if STEP < 50 else 0.5)",
    ),
    "a global iterator": ("pass", "return x * (1 if not self.training or next(COUNT) < 50 else 2)"),
    "a complex buffer": (
        "self.register_buffer('turn', torch.polar(torch.ones(3), torch.ones(3)))",
        "return (x * self.turn).imag",
    ),
    "a sparse embedding": (
        "self.table = nn.Embedding(3, 3, sparse=True)",
        "return x + self.table(x.argmax(1))",
    ),
    "a bounded embedding": (
        "self.table = nn.Embedding(3, 3, max_norm=1.0)",
        "return x + self.table(x.argmax(1))",
    ),
    "an LSTM": ("self.cell = nn.LSTM(3, 3)", "return self.cell(x[None])[0][0]"),
}


def with_layer(folder, kind):
    text = NET.replace(HEAD, f"{HEAD} Layer(),") + LAYER.format(*LAYERS[kind])
    (folder / "net.py").write_text(f"{text}import itertools\nSTEP, COUNT = 0, itertools.count()\n")
    return str(folder / "net.py")


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


@pytest.mark.parametrize("kind", LAYERS)
def test_every_run_equals_the_plain_loop(tmp_path, kind):
    net = with_layer(tmp_path, kind)
    losses = by_hand(net, sgd, 0)[0]
    for _ in range(2):
        np.testing.assert_allclose(computed(net, "sgd", 0, {"lr": 0.1})[0], losses, rtol=2e-5)


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("kind", ["a global count", "a sparse embedding", "an LSTM"])
def test_a_model_that_cannot_be_compiled_still_runs(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("optimizerbench.engine.dispatch._COMPILING_A_NETWORK", 0)
    net = with_layer(tmp_path, kind)
    found = ob.run_optimizer("sgd", net, 1, 40, {"lr": 0.1}, warmup=0.2)[0]
    np.testing.assert_allclose(found, by_hand(net, sgd, 0)[0], rtol=1e-4)


def test_a_file_may_seed_torch_as_it_is_executed(tmp_path):
    unseeded = NET.replace(", generator=torch.Generator().manual_seed(1)", "")
    histories = []
    for name, top in (("plain.py", ""), ("seeds.py", "\ntorch.manual_seed(42)")):
        (tmp_path / name).write_text(unseeded + top)
        histories.append(ob.run_optimizer("sgd", str(tmp_path / name), 1, 5))
    np.testing.assert_array_equal(*histories)


class Holds(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params := list(params), {"lr": lr})
        self.inner = torch.optim.SGD(params, lr)

    def step(self):
        self.inner.step()


class Remembers(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {})
        self.rate = lr

    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.rate * p.grad


def test_the_schedule_reaches_an_inner_optimizer(tmp_path):
    (net := tmp_path / "net.py").write_text(NET)
    found = computed(str(net), Holds, 0, {"lr": 0.1}, "linear")
    assert_same(found, by_hand(str(net), sgd, 0, "linear"))


@pytest.mark.parametrize("cls", [Holds, Remembers])
def test_a_schedule_that_changes_nothing_is_reported(tmp_path, caplog, cls):
    suite = {"tasks": "sphere-4", "optimizers": [cls], "seeds": 1, "steps": 4, "schedule": "linear"}
    ob.run(suite, tmp_path, jobs=0, tuning={"method": "grid"})
    ob.run_optimizer(cls, "sphere-4", 1, 4, schedule="linear")
    assert caplog.text.count("gets no schedule") == 2 * (cls is Remembers)
