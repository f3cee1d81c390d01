"""Each rule against its formula, with every Δ read off the parameters from outside."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata
from torch.testing import assert_close

from optimizerbench.optim import ES, ESESGD, ESGD, EvoAdam
from optimizerbench.optim.noise import centred_ranks, counted_ranks, noise_seed


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


def parameter():
    return torch.nn.Parameter(vector(1, -2))


def feed(optimizer, x, losses, gradients=None):
    """Make one update from dictated losses and gradients. Return its Δs and the move of θ."""
    (before,) = optimizer.master_parameters()
    deltas = []
    for i, loss in enumerate(losses):
        assert_close(optimizer.master_parameters()[0], before)
        deltas.append(x.detach() - before)
        x.grad = None if gradients is None else vector(*gradients[i])
        assert optimizer.step(lambda loss=loss: loss) == loss
    return deltas, optimizer.master_parameters()[0] - before


GRADIENTS = [(1, 0), (2, 4), (3, -8), (6, 0)]  # their mean is (3, -1)
LOSSES = [5.0, 9.0, 1.0, 7.0]  # ranks 2, 4, 1, 3; centred, -1/6, 1/2, -1/2, 1/6
pairs = pytest.mark.parametrize("antithetic", [False, True])


def estimate(d):
    return (-d[0] / 6 + d[1] / 2 - d[2] / 2 + d[3] / 6) / 4


@pairs
def test_esgd(antithetic):
    x = parameter()
    optimizer = ESGD([x], lr=0.1, sigma=0.5, update_period=4, antithetic=antithetic, seed=0)
    seen = []
    for _ in range(3):
        d, move = feed(optimizer, x, LOSSES, GRADIENTS)
        assert_close(move, vector(-0.3, 0.1))
        assert torch.allclose(d[0], -d[1]) == torch.allclose(d[2], -d[3]) == antithetic
        seen += [round(abs(delta[0].item()), 9) for delta in d]
    assert len(set(seen)) == (6 if antithetic else 12)


@pairs
@pytest.mark.parametrize("centred", [False, True])
def test_es_esgd(antithetic, centred):
    x = parameter()
    optimizer = ESESGD([x], 0.1, 0.5, 4, antithetic, alpha=0.25, centred=centred, seed=0)
    for _ in range(2):
        d, move = feed(optimizer, x, LOSSES, GRADIENTS)
        ranked = estimate(d) if centred else (2 * d[0] + 4 * d[1] + d[2] + 3 * d[3]) / 4
        assert_close(move, -0.1 * (0.25 * ranked + 0.75 * vector(3, -1)))


@pairs
def test_es_around_sgd_with_momentum(antithetic):
    x = parameter()
    optimizer = ES([x], torch.optim.SGD, 0.1, 0.5, 4, antithetic, momentum=0.5, seed=0)
    first, move = feed(optimizer, x, LOSSES)
    assert_close(move, -0.1 * estimate(first))
    second, move = feed(optimizer, x, LOSSES, GRADIENTS)
    assert_close(move, -0.1 * (0.5 * estimate(first) + estimate(second)))
    assert torch.equal(x.grad, vector(6, 0))


def test_es_around_adam_is_adam_on_the_estimate():
    x, twin = parameter(), parameter()
    optimizer = ES([x], torch.optim.Adam, 0.1, 0.5, 4, betas=(0.5, 0.8), seed=0)
    adam = torch.optim.Adam([twin], 0.1, betas=(0.5, 0.8))
    for _ in range(3):
        twin.grad = estimate(feed(optimizer, x, LOSSES)[0])
        adam.step()
    assert_close(optimizer.master_parameters()[0], twin.detach())


def test_evo_adam():
    x = parameter()
    optimizer = EvoAdam([x], 0.1, 0.5, 4, betas=(0.5, 0.75), eps=1e-30, seed=0)
    first, move = feed(optimizer, x, LOSSES)
    assert_close(move, -0.1 * estimate(first).sign())
    second, move = feed(optimizer, x, LOSSES)
    momentum = (estimate(first) + 2 * estimate(second)) / 3
    square = (3 * estimate(first) ** 2 + 4 * momentum**2) / 7
    assert_close(move, -0.1 * momentum / square.sqrt())


def test_loss_scaling():
    x = parameter()
    optimizer = ESGD([x], 1.0, 0.5, 3, loss_scaling=True, loss_decay=0.5)
    # The running means are 4 and (2 + 1) / 1.5; a loss of 0 leaves its gradient as it is.
    _, move = feed(optimizer, x, [4.0, 1.0, 0.0], [(3, 0), (0, 3), (30, 30)])
    assert_close(move, -vector(1 + 10, 2 + 10))


def test_a_change_of_sigma_waits_for_the_next_update():
    x = parameter()
    optimizer = ES([x], lr=0.1, sigma=0.5, update_period=4, seed=0)
    optimizer.param_groups[0]["sigma"] = 0.0
    d, move = feed(optimizer, x, LOSSES)
    assert_close(move, -0.1 * estimate(d))
    assert torch.equal(x, optimizer.master_parameters()[0])


@pytest.mark.parametrize("k", [1, 2, 5])
def test_without_noise_esgd_is_sgd_with_gradient_accumulation(k):
    x, twin = parameter(), parameter()
    esgd, sgd = ESGD([x], 0.1, 0.0, k), torch.optim.SGD([twin], 0.1)
    batches = torch.randn(10 * k, 2, generator=torch.Generator().manual_seed(0))
    for i, batch in enumerate(batches, 1):
        esgd.zero_grad()
        (x * batch).sum().cos().backward()
        esgd.step()
        ((twin * batch).sum().cos() / k).backward()
        if i % k == 0:
            sgd.step()
            sgd.zero_grad()
        assert_close(x, twin, rtol=1e-12, atol=1e-12)


@pairs
def test_the_mean_gradient_is_that_of_smoothed_rastrigin(antithetic):
    sigma, copies = 0.2, 20_000
    theta = vector(-1.3, 0.1, 0.25, 2.6)
    x = torch.nn.Parameter(theta.repeat(copies, 1))
    optimizer = ESGD([x], 1.0, sigma, 8, antithetic, seed=0)
    for _ in range(8):
        optimizer.zero_grad()
        (x * x + 10 - 10 * torch.cos(2 * math.pi * x)).sum().backward()
        optimizer.step()
    gradients = theta - optimizer.master_parameters()[0]
    damping = math.exp(-2 * (math.pi * sigma) ** 2)
    smoothed = 2 * theta + 20 * math.pi * damping * torch.sin(2 * math.pi * theta)
    assert ((gradients.mean(0) - smoothed).abs() < 4 * gradients.std(0) / copies**0.5).all()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([-1.0, 0.0, 2.0, math.inf, math.nan]), min_size=2, max_size=8))
def test_ranks_agree_with_scipy_and_put_nan_last(losses):
    keys = [4.0 if math.isnan(loss) else min(loss, 3.0) for loss in losses]
    assert counted_ranks(losses) == list(rankdata(keys, "max"))
    assert centred_ranks(losses) == pytest.approx((rankdata(keys) - 1) / (len(keys) - 1) - 0.5)


def test_neighbouring_seeds_and_groups_share_no_noise():
    seeds = [noise_seed(b, g, n) for b in range(100) for g in range(3) for n in range(1000)]
    assert len({seed % 2**32 for seed in seeds} - set(range(100))) == len(seeds)
