"""What users of any torch optimizer expect, checked over the whole family."""

import copy
import io
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from optimizerbench.optim import ES, ESESGD, ESGD, EvoAdam

FAMILY = {
    "esgd": partial(ESGD, lr=0.1),
    "esgd-antithetic": partial(ESGD, lr=0.1, antithetic=True),
    "esgd-loss-scaled": partial(ESGD, lr=0.05, loss_scaling=True),
    "es-esgd": partial(ESESGD, lr=0.05),
    "es-sgd": partial(ES, lr=1.0, momentum=0.5, antithetic=True),
    "es-adam": partial(ES, optimizer=torch.optim.Adam, lr=0.02),
    "evo-adam": partial(EvoAdam, lr=0.01),
}


@pytest.fixture(params=FAMILY)
def make(request):
    return partial(FAMILY[request.param], sigma=0.05, update_period=4, seed=0)


def weights(dtype=torch.float32, device="cpu"):
    values = torch.linspace(0.5, 1.5, 6).view(2, 3), torch.tensor([1.0, -1.0])
    return [torch.nn.Parameter(value.to(device, dtype)) for value in values]


def loss_of(params):
    return sum(p.float().square().sum() for p in params)


def train(optimizer, params, steps):
    def closure():
        optimizer.zero_grad()
        loss = loss_of(params)
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_makes_real_progress(make, device):
    params = weights(device=device)
    optimizer = make(params)
    train(optimizer, params, 1000)
    assert loss_of(optimizer.master_parameters()) < 0.01 * loss_of(weights(device=device))


@pytest.mark.parametrize("method", [ES, EvoAdam])
def test_needs_no_gradient(method):
    x = torch.ones(5)
    optimizer = method([x], lr=0.3 if method is ES else 0.02, sigma=0.2, update_period=8, seed=0)
    for _ in range(1600):
        optimizer.step(lambda: float((10 * x).round().abs().sum()))
    assert optimizer.master_parameters()[0].abs().max() < 0.2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("model_first", [False, True])
def test_resumes_exactly_in_the_middle_of_an_update(make, dtype, model_first):
    params = weights(dtype)
    optimizer = make(params)
    train(optimizer, params, 6)
    file = io.BytesIO()
    torch.save((params, optimizer.state_dict()), file)
    train(optimizer, params, 9)

    file.seek(0)
    saved_params, saved = torch.load(file)
    resumed = copy.deepcopy(saved_params) if model_first else weights(dtype)
    second = make(resumed, seed=1)
    for _ in range(2):  # training must leave the loaded dict as it was
        second.load_state_dict(saved)
        train(second, resumed, 9)
        assert same(resumed, params)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_checkpoint_at_the_master_weights_resumes_exactly(make, dtype):
    params = weights(dtype)
    optimizer = make(params)
    train(optimizer, params, 6)
    masters, earlier = optimizer.master_parameters(), optimizer.state_dict()
    with optimizer.master_weights(), optimizer.master_weights():
        assert same(params, masters)
        assert same(optimizer.master_parameters(), masters)
        states = copy.deepcopy([earlier, optimizer.state_dict()])
        states.append(copy.deepcopy(optimizer).state_dict())
    train(optimizer, params, 9)
    for state in states:
        resumed = weights(dtype)
        second = make(resumed, seed=1)
        second.load_state_dict(state)
        train(second, resumed, 9)
        assert same(resumed, params)


def test_nothing_moves_an_optimizer_at_its_master_weights(make):
    optimizer = make(weights())
    with optimizer.master_weights():
        for each in (optimizer, copy.deepcopy(optimizer)):
            for call in (
                each.step,
                each.remove_noise,
                partial(each.load_state_dict, each.state_dict()),
                partial(each.add_param_group, {"params": weights()}),
            ):
                with pytest.raises(RuntimeError, match="inside master_weights"):
                    call()


@pytest.mark.parametrize("kind", [np.int64, float])
def test_whole_numbers_may_have_any_type(make, kind):
    params, twins = weights(), weights()
    for each, keywords in ((params, {"seed": kind(0), "update_period": kind(4)}), (twins, {})):
        optimizer = make(each, **keywords)
        optimizer.remove_noise()
        train(optimizer, each, 9)
    assert same(params, twins)


def test_a_deep_copy_goes_its_own_way(make):
    params = weights()
    optimizer = make(params)
    train(optimizer, params, 5)
    twins, twin = copy.deepcopy((params, optimizer))
    train(optimizer, params, 7)
    train(twin, twins, 7)
    assert same(params, twins)


def test_groups_have_their_own_settings_and_noise(make):
    a, b, c = (torch.nn.Parameter(torch.ones(4)) for _ in range(3))
    optimizer = make([{"params": [a]}, {"params": [b], "lr": 0.0, "update_period": 2}])
    assert not torch.equal(a, b)
    train(optimizer, [a, b], 3)
    optimizer.add_param_group({"params": [c]})
    train(optimizer, [a, b, c], 4)
    moved = [not torch.allclose(m, torch.ones(4)) for m in optimizer.master_parameters()]
    assert moved == [True, False, True]


def test_follows_a_scheduler(make):
    params = weights()
    optimizer = make(params)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.0)
    train(optimizer, params, 4)
    scheduler.step()
    before = optimizer.master_parameters()
    train(optimizer, params, 8)
    assert not torch.allclose(before[0], weights()[0])
    assert_close(optimizer.master_parameters(), before)


def test_a_scheduler_reaches_the_second_optimizers_betas():
    params = weights()
    optimizer = ES(params, torch.optim.Adam)
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=10, max_momentum=0.97)
    train(optimizer, params, 2)
    assert optimizer.optimizer.param_groups[0]["betas"] == (0.97, 0.999)


def test_a_frozen_parameter_stays_until_it_thaws(make):
    params = weights()
    params[0].requires_grad_(False)
    optimizer = make(params)
    train(optimizer, params, 6)
    assert torch.equal(params[0], weights()[0])
    params[0].requires_grad_(True)
    train(optimizer, params, 6)
    assert not torch.allclose(optimizer.master_parameters()[0], weights()[0])


def test_esgd_leaves_an_unused_parameter_and_takes_a_sparse_gradient():
    unused, table = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(2, 1))
    optimizer = ESGD([unused, table], lr=0.5, sigma=0.1, update_period=3)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.embedding(torch.tensor([1]), table, sparse=True).backward(
            torch.ones(1, 1)
        )
        optimizer.step()
    assert_close(optimizer.master_parameters(), [torch.ones(3), torch.tensor([[1.0], [0.5]])])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_edit_of_the_parameters_is_kept(make, dtype):
    params = weights(dtype)
    optimizer = make(params, lr=0.0, sigma=1e-4)
    train(optimizer, params, 1)
    params[1].data.fill_(7)
    train(optimizer, params, 4)
    assert (optimizer.master_parameters()[1] - 7).abs().max() < 1e-3


def test_reading_the_master_weights_changes_nothing(make):
    params, twins = weights(), weights()
    optimizer, twin = make(params), make(twins)
    for _ in range(6):
        masters = optimizer.master_parameters()
        with optimizer.master_weights():
            assert same(params, masters)
        masters[0].zero_()
        train(optimizer, params, 1)
        train(twin, twins, 1)
    assert same(params, twins)


def test_remove_noise_ends_at_the_master_weights(make):
    params = weights()
    optimizer = make(params)
    train(optimizer, params, 6)
    masters = optimizer.master_parameters()
    optimizer.remove_noise()
    assert same(params, masters)
    train(optimizer, params, 3)
    assert same(params, masters)


def test_leaves_the_global_generator_alone(make):
    before = torch.get_rng_state()
    params = weights()
    train(make(params), params, 5)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_default_seed_follows_manual_seed(make):
    def perturbed(seed):
        torch.manual_seed(seed)
        params = weights()
        make(params, seed=None)
        return params

    assert same(perturbed(0), perturbed(0))
    assert not same(perturbed(0), perturbed(1))


@pytest.mark.parametrize("name", ["esgd", "esgd-antithetic", "es-esgd", "es-sgd", "evo-adam"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_perturbing_does_not_wear_down_the_weights(name, dtype):
    start = torch.cat([torch.ones(500), torch.linspace(0.5, 2, 500)]).to(dtype)
    x = torch.nn.Parameter(start.clone())
    optimizer = FAMILY[name]([x], lr=0.0, sigma=0.1, update_period=4, seed=0)
    for step in range(4 * (1000 if dtype == torch.float32 else 100)):
        optimizer.step(lambda step=step: step % 3)
    assert (optimizer.master_parameters()[0] - start).abs().max() < 2e-5


def test_steps_too_small_for_16_bits_add_up():
    x = torch.nn.Parameter(torch.ones(3, dtype=torch.bfloat16))
    optimizer = ESGD([x], lr=1e-3, sigma=0.1, update_period=1)
    x.grad = torch.ones_like(x)
    for _ in range(250):
        optimizer.step()
    assert torch.equal(optimizer.master_parameters()[0], torch.full_like(x, 0.75))


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        (ESGD, {"lr": -1}, "lr must be"),
        (ESGD, {"sigma": float("nan")}, "sigma must be"),
        (ESGD, {"sigma": "0.1"}, "sigma must be"),
        (ESGD, {"update_period": 1.5}, "update_period must be"),
        (ESGD, {"update_period": 3, "antithetic": True}, "even update_period"),
        (ESGD, {"seed": -1}, "seed must be"),
        (ESESGD, {"alpha": 2}, "alpha must be"),
        (ESESGD, {"update_period": 1, "centred": True}, "2 or more"),
        (ES, {"update_period": 1}, "2 or more"),
        (ES, {"optimizer": "adam"}, "class or a function"),
        (ES, {"momentum": -1}, "momentum"),
        (EvoAdam, {"betas": (0.9, 1)}, "betas must be"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_the_model_as_it_was(method, keywords, message):
    params = weights()
    with pytest.raises(ValueError, match=message):
        method(params, **keywords)
    assert same(params, weights())


def test_a_bad_later_group_leaves_the_first_as_it_was():
    params = weights()
    with pytest.raises(ValueError, match="sigma"):
        ESGD([{"params": params[:1]}, {"params": params[1:], "sigma": -1}])
    assert same(params, weights())


@pytest.mark.parametrize("method", [ES, EvoAdam, ESESGD, partial(ESGD, loss_scaling=True)])
def test_a_missing_loss_is_explained(method):
    with pytest.raises(ValueError, match="closure"):
        method(weights()).step()


def test_the_state_of_other_shapes_is_refused(make):
    with pytest.raises(ValueError, match="shapes"):
        make(weights()).load_state_dict(make(weights()[::-1]).state_dict())


def test_the_manuals_examples_run_and_learn():
    manual = (Path(__file__).parents[2] / "docs/evolutionary.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    assert names["accuracy"] > 0.95
    assert names["strategy"].mean.sub(3).abs().max() < 1e-3
    assert names["best"].point == pytest.approx([1.0] * 4)
