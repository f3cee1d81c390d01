"""A user's module as a task, against a loop written by hand."""

import dataclasses
import functools
import math
import runpy

import numpy as np
import pytest
import pytorch_optimizer
import torch

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.experiment.plan import plan
from optimizerbench.optim import ESGD
from optimizerbench.records import Run, as_setting
from optimizerbench.suite import FIRST_TUNING_SEED, read_suite

NET = """import torch
from torch import nn
BATCH_SIZE = 8
def model():
    return nn.Sequential(
        nn.Linear(5, 12, bias=False), nn.BatchNorm1d(12), nn.Tanh(), nn.Dropout(0.3),
        nn.Linear(12, 6), nn.Tanh(), nn.Linear(6, 3),
    )
def datasets():
    x = torch.randn(81, 5, generator=torch.Generator().manual_seed(1))
    y = x[:, :3].argmax(1)
    return (x[:60], y[:60]), (x[60:], y[60:])
def loss(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
def metric(model, batch):
    return (model(batch[0]).argmax(1) == batch[1]).float().mean()
"""
STEPS, WARM = 40, 8
DECAYS = {
    "constant": lambda t: 1.0,
    "linear": lambda t: (STEPS - t) / (STEPS - WARM),
    "cosine": lambda t: 0.5 + 0.5 * math.cos(math.pi * (t - WARM) / (STEPS - WARM)),
    "wsd": lambda t: min(1.0, (STEPS - t) / 8),
}


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    path = tmp_path_factory.mktemp("task") / "net.py"
    path.write_text(NET)
    return str(path)


def step(optimizer, loss):
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()


def by_hand(file, construct, seed, schedule="constant", update=step, passes=1, deliver=None):
    """Return the training losses, the validation losses and the final accuracy."""
    task = runpy.run_path(file)
    (x, y), validation = task["datasets"]()
    torch.manual_seed(seed)
    model, order = task["model"](), torch.Generator().manual_seed(seed)
    optimizer = construct(model)
    rates = [group["lr"] for group in optimizer.param_groups]
    epochs = (torch.randperm(60, generator=order)[:56].view(7, 8) for _ in range(STEPS))
    batches = (rows for epoch in epochs for rows in epoch)
    losses, validated = [], []

    def loss(rows):
        value = task["loss"](model, (x[rows], y[rows]))
        losses.append(value.item())
        return value

    for t in range(0, STEPS, passes):
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * ((t + 1) / WARM if t < WARM else DECAYS[schedule](t))
        update(optimizer, functools.partial(loss, next(batches)))
        if len(losses) % 4 == 0:
            back = deliver(optimizer) if deliver else None
            with torch.no_grad():
                validated.append(task["loss"](model.eval(), validation).item())
                accuracy = task["metric"](model, validation).item()
            model.train()
            back and back()
    return losses, validated, accuracy


def computed(file, name, seed, setting, schedule="constant", on="eager", steps=STEPS):
    entry, task = field.get_entry(name), ob.get_task(file)
    run = Run(entry, as_setting(setting), task, seed, steps, schedule=schedule, warmup=WARM / STEPS)
    (result,) = engine.compute([run], on, "cpu")
    assert (result.engine, result.message) == (on, "")
    return result.history, result.validation, result.metric


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-5)


def split(model, flag=None, decay=0.0):
    """Return the groups of the hidden matrices, the head and the vectors."""
    parts = [model[0].weight, model[4].weight], [model[6].weight]
    parts += ([p for p in model.parameters() if p.dim() == 1],)
    return [
        {"params": params, "weight_decay": decay * (i < 2)} | ({flag: i == 0} if flag else {})
        for i, params in enumerate(parts)
    ]


@pytest.mark.parametrize("on", ["eager", "compiled"])
@pytest.mark.parametrize("schedule", DECAYS)
def test_batch_norm_and_dropout_under_each_schedule(net, schedule, on, request):
    if on == "compiled":
        request.getfixturevalue("compiler")
    for seed in (0, 3):
        adamw = lambda model: torch.optim.AdamW(split(model, decay=0.1), lr=0.02)  # noqa: E731
        found = computed(net, "adamw", seed, {"lr": 0.02, "weight_decay": 0.1}, schedule, on)
        assert_same(found, by_hand(net, adamw, seed, schedule))
        assert found[1][-1] < found[1][0]


def test_run_optimizer_gives_both_series(net):
    options = {"schedule": "linear", "warmup": 0.2, "hyperparameters": {"lr": 0.1}}
    found = [ob.run_optimizer("sgd", net, [2], STEPS, **options, validation=v)[0] for v in (0, 1)]
    expected = by_hand(net, lambda model: torch.optim.SGD(model.parameters(), 0.1), 2, "linear")
    assert_same(found, expected[:2])


def test_muon_gets_the_hidden_matrices_alone(net):
    def muon(model):
        return pytorch_optimizer.Muon(split(model, "use_muon"), lr=0.02, adamw_lr=0.02)

    assert_same(computed(net, "muon", 1, {"lr": 0.02}, "linear"), by_hand(net, muon, 1, "linear"))


def test_a_method_for_matrices_only_leaves_the_rest_to_adamw(net):
    class Both:
        def __init__(self, model):
            hidden, *rest = split(model, decay=0.1)
            self.parts = torch.optim.Muon([hidden], lr=0.02), torch.optim.AdamW(rest, lr=0.02)
            self.param_groups = [group for part in self.parts for group in part.param_groups]
            self.zero_grad = model.zero_grad

        def step(self):
            for part in self.parts:
                part.step()

    assert_same(computed(net, "torch.muon", 0, {"lr": 0.02}, "wsd"), by_hand(net, Both, 0, "wsd"))


def test_a_schedule_free_method_gets_no_decay_and_is_measured_after_eval(net):
    def construct(model):
        optimizer = pytorch_optimizer.ScheduleFreeAdamW(model.parameters(), lr=0.05)
        optimizer.train()
        return optimizer

    def deliver(optimizer):
        optimizer.eval()
        return optimizer.train

    found = computed(net, "schedulefreeadamw", 0, {"lr": 0.05}, "linear")
    assert_same(found, by_hand(net, construct, 0, deliver=deliver))
    assert found[1][-1] != pytest.approx(by_hand(net, construct, 0)[1][-1], rel=1e-3)


def test_sams_two_passes_see_one_batch_one_mask_and_count_once_in_batch_norm(net):
    held = {}

    def construct(model):
        held["norm"] = model[1]
        return pytorch_optimizer.SAM(model.parameters(), torch.optim.SGD, rho=0.1, lr=0.2)

    def update(optimizer, loss):
        masks = torch.get_rng_state()
        loss().backward()
        optimizer.first_step(zero_grad=True)
        torch.set_rng_state(masks)
        held["norm"].momentum = 0.0
        loss().backward()
        held["norm"].momentum = 0.1
        optimizer.second_step(zero_grad=True)

    setting = {"lr": 0.2, "rho": 0.1}
    assert_same(
        computed(net, "sam", 0, setting, "cosine"), by_hand(net, construct, 0, "cosine", update, 2)
    )


def test_an_update_that_the_budget_cuts_is_not_validated_at_its_trial_point(net):
    run = Run(field.get_entry("sam"), as_setting({"lr": 0.2, "rho": 2.0}), ob.get_task(net), 0, 1)
    still = Run(field.get_entry("sgd"), as_setting({"lr": 0.0}), run.task, 0, 1)
    cut, start = (engine.compute([each], "eager", "cpu")[0] for each in (run, still))
    assert cut.validation == start.validation


def test_noise_of_an_optimizer_changes_no_batch_or_mask_and_is_not_validated(net):
    class Draws(torch.optim.SGD):
        def step(self):
            torch.rand(3), np.random.rand()
            super().step()

    assert_same(computed(net, Draws, 0, {"lr": 0.1}), computed(net, "sgd", 0, {"lr": 0.1}))
    pairs, _, _ = computed(net, "esgd-antithetic", 0, {"lr": 0.0, "sigma": 0.0})
    plain, _, _ = computed(net, "sgd", 0, {"lr": 0.0})
    np.testing.assert_array_equal(pairs, plain[: STEPS // 2].repeat(2))


def test_a_perturbed_optimizer_is_validated_at_its_master_weights(tmp_path):
    (tmp_path / "plain.py").write_text(NET.replace("nn.BatchNorm1d(12)", "nn.Identity()"))
    file = str(tmp_path / "plain.py")
    _, noisy, _ = computed(file, ESGD, 0, {"lr": 0.0, "sigma": 1.0})
    np.testing.assert_allclose(noisy, computed(file, "sgd", 0, {"lr": 0.0})[1], rtol=1e-4)


@pytest.mark.parametrize("name", ["sam", "esgd-antithetic", "sep-cma-es"])
def test_one_update_meets_one_draw_of_a_noisy_function_too(name, tmp_path):
    text = "def loss(z, noise):\n    return 1e-20 * z.sum() + noise.uniform([1]).sum()"
    (tmp_path / "coin.py").write_text(text)
    found, plain = (ob.run_optimizer(n, f"{tmp_path}/coin.py-2", 1, 12)[0] for n in (name, "sgd"))
    size = 6 if name == "sep-cma-es" else 2
    np.testing.assert_array_equal(found, plain[: 12 // size].repeat(size))


@pytest.mark.parametrize("on", ["eager", "compiled"])
@pytest.mark.parametrize("schedule", DECAYS)
def test_a_schedule_on_a_function_worked_by_hand(schedule, on, request):
    if on == "compiled":
        request.getfixturevalue("compiler")
    options = {"schedule": schedule, "warmup": 0.2, "dtype": "float64", "engine": on}
    (found,) = ob.run_optimizer("sgd", "sphere-8", 1, STEPS, {"lr": 0.05}, **options)
    rates = [0.05 * ((t + 1) / WARM if t < WARM else DECAYS[schedule](t)) for t in range(STEPS - 1)]
    np.testing.assert_allclose(found[1:] / found[0], np.cumprod((1 - 2 * np.array(rates)) ** 2))


def test_a_step_size_is_scheduled_wherever_it_is_kept():
    class Attribute:
        def __init__(self, params, learning_rate=0.05):
            (self.p,), self.learning_rate = params, learning_rate

        def step(self):
            self.p.data -= self.learning_rate * self.p.grad

    class Halves(torch.optim.SGD):
        def step(self):
            super().step()
            self.param_groups[0]["lr"] /= 2

    def ratios(optimizer, **setting):
        (losses,) = ob.run_optimizer(optimizer, "sphere-8", 1, 4, setting, schedule="linear")
        return (1 - np.sqrt(losses[1:] / losses[:-1])) / 2

    np.testing.assert_allclose(ratios(Attribute), [0.05, 0.0375, 0.025], rtol=1e-4)
    np.testing.assert_allclose(ratios(Halves, lr=0.2), [0.2, 0.075, 0.025], rtol=1e-4)


def test_a_schedule_is_part_of_the_key():
    run = Run(field.get_entry("sgd"), (), ob.get_task("sphere-4"), 0)
    others = [Run(run.entry, (), run.task, 0, **c) for c in ({"schedule": "wsd"}, {"warmup": 0.1})]
    assert len({each.cell_key for each in (run, *others)}) == 3


@pytest.mark.parametrize("name", ["adamw", "schedulefreeadamw"])
def test_a_tuning_run_is_validated_only_at_its_end_and_is_otherwise_the_same(net, name):
    (cell,) = plan(read_suite("train", optimizers=[name], tasks=[str(net)], steps=STEPS))
    tuning = cell.run(as_setting({"lr": 0.02}), FIRST_TUNING_SEED)
    short, full = engine.compute(
        [tuning, dataclasses.replace(tuning, tuning=False)], "eager", "cpu"
    )
    assert (tuning.cell_key, cell.sample.tuning) == (cell.key, False)
    np.testing.assert_array_equal(short.history, full.history)
    np.testing.assert_array_equal(short.validation, [math.nan] * 9 + [full.validation[-1]])
    assert (short.status, math.isnan(short.metric), full.metric > 0) == ("completed", True, True)
