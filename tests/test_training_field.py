"""Every optimizer of the field on a small network. scripts/training_field.py runs the real ones."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from test_conformance import NAMES

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import losses, methods, stepped
from optimizerbench.engine.audit import verdicts
from optimizerbench.engine.replay import Block
from optimizerbench.records import Run, as_setting
from optimizerbench.tools.check.subject import Subject

TINY = """import torch
from torch import nn
BATCH_SIZE = 8
def model():
    return nn.Sequential(nn.Embedding(7, 6), nn.LayerNorm(6), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 7))
def datasets():
    return torch.arange(32) % 7, torch.arange(7)
def loss(model, batch):
    return nn.functional.cross_entropy(model(batch), (batch + 1) % 7)
"""  # noqa: E501
UNSCHEDULED = {
    *("a2grad", "alig", "asgd", "ftrl", "ranger21", "rprop", "schedulefreeradam"),
    *("cma-es", "lm-ma-es", "sep-cma-es"),
}


class NotPacked(Exception):
    pass


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("task") / "tiny.py"
    path.write_text(TINY)
    return ob.get_task(str(path))


def run_of(name, task, lr=0.3, **options):
    subject = Subject.of(field.get_entry(name))
    setting = as_setting(subject.at(subject.near(lr)))
    return Run(subject.entry, setting, task, 0, 40, **options)


def built(name, task, **setting):
    """Return the keys of each parameter's group, by the parameter's name."""
    problem = task.instance()
    method = methods.build(Run(field.get_entry(name), as_setting(setting), task, 0), problem)
    groups = {p: group for group in method.optimizer.param_groups for p in group["params"]}
    return method.optimizer, dict(zip(problem.names, map(groups.get, method.params), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_it_runs_to_the_end_and_a_warm_up_changes_its_run(name, tiny):
    plain, warm = (
        engine.compute([run_of(name, tiny, warmup=share)], "eager", "cpu")[0] for share in (0, 0.5)
    )
    assert (plain.message, warm.message, warm.status) == ("", "", "completed")
    assert np.array_equal(plain.validation, warm.validation) == (name in UNSCHEDULED)


@pytest.mark.parametrize("name", NAMES)
def test_its_run_on_packed_weights_is_its_eager_run(name, tiny, compiler, monkeypatch):
    run = run_of(name, tiny, 0.003, dtype="float64", schedule="linear", warmup=0.1)
    decay = {"weight_decay": 0.01} if "weight_decay" in run.entry.defaults else {}
    run = dataclasses.replace(run, steps=200, setting=as_setting(dict(run.setting) | decay))
    monkeypatch.setattr(losses, "CompiledNetwork", mock.Mock(side_effect=NotPacked))
    try:
        found = losses.train_compiled(run, "cpu")
    except NotPacked:
        assert name not in ("adamw", "lion", "sgd", "schedulefreeadamw", "lookahead")
        return
    assert name not in ("lamb", "adamp", "muon", "adafactor", "sam")
    [expected] = engine.compute([run], "eager", "cpu")
    np.testing.assert_allclose(found.validation, expected.validation, rtol=1e-5)


@pytest.mark.parametrize("name", ["adamw", "prodigy", "adamp", "ranger", "torch.muon"])
def test_its_recorded_step_makes_its_eager_run(name, tiny, compiler):
    run = run_of(name, tiny, 0.003, dtype="float64", schedule="linear", warmup=0.1)
    run = dataclasses.replace(run, setting=as_setting(dict(run.setting) | {"weight_decay": 0.5}))
    found, [expected] = stepped.train_recorded(run), engine.compute([run], "eager", "cpu")
    rtol = 1e-3 if name == "torch.muon" else 1e-6  # It multiplies in 16 bits.
    np.testing.assert_allclose(found.history, expected.history, rtol=rtol)
    np.testing.assert_allclose(found.validation, expected.validation, rtol=rtol)


@pytest.mark.parametrize("name", ["schedulefreeadamw", "lookahead", "sam", "soap"])
def test_an_average_a_closure_or_a_factorisation_keeps_its_own_step(name, tiny, compiler):
    assert stepped.train_recorded(run_of(name, tiny)) is None


def test_the_audit_refutes_a_recorded_step_that_is_off(tiny, compiler, monkeypatch):
    real = Block.step

    def step(block, trace, numbers, *rest):
        return real(block, trace, numbers * 1.01, *rest)

    monkeypatch.setattr(Block, "step", step)
    monkeypatch.setattr(verdicts, "passed", lambda *_: False)
    with pytest.raises(engine.Refuted, match="in update 1"):
        stepped.train_recorded(run_of("sgd", tiny, 0.003))


def test_auto_records_a_step_only_for_much_work(compiler):
    run = Run(field.get_entry("adamw"), (), ob.get_task("autoencoder"), 0, 400)
    assert engine.choose_engine("auto", run, 250, "cpu") == ("compiled", "")
    assert engine.choose_engine("auto", run, 200, "cpu")[1].endswith("more than the gradient")


@pytest.mark.parametrize(
    "name", ["adamw", "muon", "adammini", "torch.muon", "sam", "magma", "soap"]
)
def test_weight_decay_spares_vectors_and_embeddings(name, tiny):
    _, groups = built(name, tiny, weight_decay=0.25)
    decayed = {
        name: group["weight_decay"] for name, group in groups.items() if group["weight_decay"]
    }
    assert decayed == {"2.weight": 0.25, "4.weight": 0.25}


def test_matrix_methods_get_their_roles():
    words = ob.get_task("words")

    def having(name, key, value):
        return {n for n, group in built(name, words)[1].items() if group.get(key) == value}

    parts = ("attn.qkv", "attn.proj", "mlp.0", "mlp.2")
    hidden = {f"blocks.{layer}.{part}.weight" for layer in (0, 1) for part in parts}
    assert having("muon", "use_muon", True) == having("galore", "rank", 16) == hidden
    assert having("scion", "norm_type", 4) == {"lm_head.weight"}
    optimizer, groups = built("adammini", words)
    assert (optimizer.num_heads, optimizer.num_embeds) == (2, 32)
    assert groups["embed.weight"]["name"] == "embed.weight"


def test_an_optimizer_without_decay_gets_a_plain_list(tiny):
    class Listed(torch.optim.SGD):
        def __init__(self, params, lr=0.1):
            super().__init__(params, lr)
            self.given = params

    assert [type(p) for p in built(Listed, tiny)[0].given] == [torch.nn.Parameter] * 7


def test_an_optimizer_that_cannot_take_groups_still_trains_every_parameter(tiny):
    def descend(params, lr, decay):
        for p in params:
            p.data -= lr * (p.grad + decay * p.data)

    class FirstGroup(torch.optim.Optimizer):
        def __init__(self, params, lr=0.3, weight_decay=0.05):
            super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

        def step(self):
            group = self.param_groups[0]
            descend(group["params"], group["lr"], group["weight_decay"])

    class Bare:
        def __init__(self, params, lr=0.3, weight_decay=0.05):
            self.held = list(params), lr, weight_decay

        def step(self):
            descend(*self.held)

    def everywhere(params, lr=0.3):
        return torch.optim.SGD(params, lr, weight_decay=0.05)

    expected, *found = (ob.run_optimizer(o, tiny, 1, 20) for o in (everywhere, FirstGroup, Bare))
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-4)
