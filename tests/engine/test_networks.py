"""The faster forms of a network's layers, and the weights that an optimizer gets in one vector."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import dispatch, known, losses
from optimizerbench.engine.losses import packed
from optimizerbench.engine.replay import images, layers
from optimizerbench.records import Run, as_setting

AWKWARD = """import torch
from torch import nn
BATCH_SIZE = 8
SCALE = torch.linspace(0.5, 1.5, 6)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.frozen = nn.Conv2d(2, 3, (3, 2), (2, 1), 1), nn.Linear(54, 6)
        self.frozen.requires_grad_(False)
        self.unused, self.head = nn.Linear(2, 2), nn.Linear(6, 4)
    def forward(self, x):
        x = nn.functional.dropout(self.conv(x), 0.3, self.training)
        return self.head(self.frozen(x.view(len(x), -1)).tanh() * SCALE)
def model():
    return Net()
def datasets():
    draws = torch.Generator().manual_seed(0)
    x, y = torch.randn(51, 2, 5, 5, generator=draws), torch.randint(4, (51,), generator=draws)
    y[::7] = -100
    return {"x": x[:32], "y": y[:32]}, {"x": x[32:], "y": y[32:]}
def loss(model, batch):
    return nn.functional.cross_entropy(model(batch["x"]), batch["y"])
"""


def assert_same_with_faster_forms(function, *tensors):
    def outcome():
        value = function(*tensors)
        return value, torch.autograd.grad(value.sin().sum(), tensors)

    expected = outcome()
    with layers.Faster():
        torch.testing.assert_close(outcome(), expected)


def drawn(*shape):
    draws = torch.Generator().manual_seed(0)
    return torch.randn(shape, dtype=torch.float64, generator=draws).requires_grad_()


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(pairs(4, 8), pairs(1, 4), pairs(1, 3), pairs(0, 3), st.sampled_from([3, 5]))
def test_a_convolution_as_a_matrix_product_is_torchs(image, size, stride, padding, channels):
    tensors = drawn(2, channels, *image), drawn(4, channels, *size), drawn(4)
    assert images.conv2d(*tensors, stride, padding) is not None
    assert_same_with_faster_forms(lambda *args: F.conv2d(*args, stride, padding), *tensors)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(pairs(4, 8), pairs(1, 4))
def test_pooling_is_torchs_also_where_values_tie(image, size):
    x = drawn(2, 3, *image).detach().round().requires_grad_()
    assert images.max_pool2d(x, size) is not None
    assert_same_with_faster_forms(torch.nn.MaxPool2d(size), x)


@pytest.mark.parametrize(
    "options",
    [{}, {"ignore_index": 2}, {"reduction": "sum"}, {"label_smoothing": 0.1}, {"weight": drawn(5)}],
    ids=lambda options: "".join(options),
)
def test_the_fused_cross_entropy_is_torchs(options):
    options = {k: v.detach().abs() if torch.is_tensor(v) else v for k, v in options.items()}
    labels = torch.tensor([0, 4, 2, 2, 1, 3])
    assert_same_with_faster_forms(lambda x: F.cross_entropy(50 * x, labels, **options), drawn(6, 5))


def test_the_fraction_for_tanh_is_within_a_few_roundings():
    x = torch.cat([torch.linspace(-12, 12, 10**5), torch.logspace(-30, 30, 10**3)])
    torch.testing.assert_close(layers._tanh(x).double(), x.double().tanh(), rtol=5e-7, atol=0)
    assert layers._tanh(torch.tensor([torch.inf, torch.nan])).nan_to_num(7).tolist() == [1, 7]


@pytest.mark.parametrize("name", ["adamw", "es"])
def test_an_awkward_network_compiles_to_its_eager_run(name, tmp_path, compiler):
    (tmp_path / "net.py").write_text(AWKWARD)
    run = Run(field.get_entry(name), as_setting({"lr": 0.01}), ob.get_task(f"{tmp_path}/net.py"), 3)
    [found], [expected] = (
        engine.compute([dataclasses.replace(run, steps=20)], on, "cpu")
        for on in ("compiled", "eager")
    )
    assert found.engine == "compiled"
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-4)
    np.testing.assert_allclose(found.validation, expected.validation, rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        torch.norm,
        torch.max,
        torch.randn_like,
        len,
        lambda x: x.shape,
        lambda x: x.max(0),
        lambda x: x[0],
        lambda x: torch.zeros(3),
        lambda x: torch._foreach_norm([x]),
    ],
)
def test_a_call_that_is_not_coordinatewise_is_refused(call):
    x = torch.ones(3)
    with pytest.raises(known.Unfit), packed.Coordinatewise():
        call(x)


class CountsTensors(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})
        self.count = 0

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            self.count += 1
            p -= p.grad / self.count


def test_the_trial_finds_a_step_that_counts_its_tensors(compiler):
    task = ob.get_task("scripts/small_network.py")
    for kind, passes in ((CountsTensors, False), ("adam", True)):
        run = Run(field.get_entry(kind), (), task, 0)
        assert packed.PackedNetwork(run, "cpu").passes_trial(run) == passes


ODD = """import torch
from torch import nn
BATCH_SIZE = 8
TURN = torch.linalg.qr(torch.randn(4, 4, generator=torch.Generator().manual_seed(0)))[0]
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        {made}
    def forward(self, x):
        {called}
        return self.layer(x)
def model():
    return Net()
def datasets():
    x = torch.randn(48, 4, generator=torch.Generator().manual_seed(1))
    return x[:32], x[32:]
def loss(model, x):
    return (model(x) - 5 * x.flip(1)).square().mean()
"""
ODDITIES = {
    "a hook": ("self.layer.weight.register_hook(lambda g: g * torch.eye(4))", "", True),
    "a strided weight": ("self.layer.weight = nn.Parameter(TURN.clone())", "", True),
    "strided constants": (
        "self.register_buffer('wide', torch.ones(1).expand(4))",
        "x = x @ TURN * self.wide",
        True,
    ),
    "a late limit": ("", "self.layer.weight.data.clamp_(-2, 2)", False),
    "new data": ("", "self.layer.weight.data = self.layer.weight.data.clamp(-2, 2)", False),
    "a new buffer": (
        "self.register_buffer('s', torch.ones(()))",
        "self.s = self.s * 0.9995; x = x * self.s",
        False,
    ),
    "a changed attribute": (
        "self.s = torch.ones(())",
        "x = x * self.s.mul_(0.99999).clone()",
        False,
    ),
    "a number": ("", "x = x * (1 + (self.layer.weight.max() > 2).sum().item())", False),
}


@pytest.mark.parametrize("kind", ODDITIES)
def test_an_odd_model_is_trained_as_it_is_eagerly(kind, tmp_path, compiler, monkeypatch, caplog):
    made, called, compiles = ODDITIES[kind]
    (tmp_path / "odd.py").write_text(ODD.format(made=made, called=called))
    monkeypatch.setattr(dispatch, "_COMPILING_A_NETWORK", 0)
    monkeypatch.setattr(dispatch, "_RECORDED_FROM", 0)
    on_kernels = mock.Mock(wraps=losses.train_compiled)
    monkeypatch.setattr(losses, "train_compiled", on_kernels)
    found, expected = (
        ob.run_optimizer("adam", f"{tmp_path}/odd.py", 2, 60, {"lr": 0.1}, engine=on)
        for on in ("auto", "eager")
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4 if compiles else 0, atol=1e-4 * compiles)
    if not compiles:
        on_kernels.assert_not_called()
    assert not (compiles and caplog.text)
