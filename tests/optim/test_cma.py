import math
import pickle

import cma
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from optimizerbench.optim import CMAES, LMMAES, SepCMAES

family = pytest.mark.parametrize("method", [CMAES, SepCMAES, LMMAES])
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]


def sphere(x):
    return (x**2).sum(-1)


def rosenbrock(x):
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(-1)


def ellipsoid(x):
    return (np.asarray(x) @ ROTATION) ** 2 @ np.logspace(0, 6, 10)


def ones(*shape):
    return torch.ones(shape, dtype=torch.float64)


def run(strategy, function, generations):
    for _ in range(generations):
        strategy.tell(function(strategy.ask()))
    return strategy


def weights_of(population):
    raw = math.log(population // 2 + 0.5) - np.log(np.arange(1, population + 1))
    best = raw[: population // 2] / raw[: population // 2].sum()
    return best, 1 / (best**2).sum(), raw[population // 2 :]


def ranked_steps(strategy):
    """Make one generation on Sphere, and return its y = (x - m) / σ, best first."""
    points = strategy.ask()
    y = ((points - strategy.mean) / strategy.sigma).numpy()
    strategy.tell(sphere(points))
    return y[sphere(points).argsort()]


@pytest.mark.parametrize("variant", ["plain", "active", "diagonal"])
def test_follows_the_textbook_equations(variant):
    n, diagonal = 4, variant == "diagonal"
    keywords = {} if diagonal else {"active": variant == "active"}
    strategy = (SepCMAES if diagonal else CMAES)(30 * ones(n), 0.5, seed=0, **keywords)
    w, mu, worst = weights_of(8)
    cs, cc = (mu + 2) / (n + mu + 5), (4 + mu / n) / (n + 4 + 2 * mu / n)
    speedup = (n + 2) / 3 if diagonal else 1
    c1 = speedup * 2 / ((n + 1.3) ** 2 + mu)
    cmu = speedup * 2 * (mu - 1.75 + 1 / mu) / ((n + 2) ** 2 + mu)
    limits = 1 + c1 / cmu, 1 + 2 * worst.sum() ** 2 / (worst @ worst) / (mu + 2)
    negative = -worst / worst.sum() * min(*limits, (1 - c1 - cmu) / n / cmu) * (variant == "active")
    chi = n**0.5 * (1 - 1 / (4 * n) + 1 / (21 * n * n))
    mean, sigma, C, ps, pc, stalls = np.full(n, 30.0), 0.5, np.eye(n), 0, 0, 0
    for generation in range(1, 21):
        y = ranked_steps(strategy)
        z = np.linalg.solve(np.linalg.cholesky(C), y.T).T
        mean = mean + sigma * w @ y[:4]
        ps = (1 - cs) * ps + (cs * (2 - cs) * mu) ** 0.5 * w @ z[:4]
        h = np.linalg.norm(ps) / (1 - (1 - cs) ** (2 * generation)) ** 0.5 < 1.8 * chi
        pc = (1 - cc) * pc + h * (cc * (2 - cc) * mu) ** 0.5 * w @ y[:4]
        all_w = np.concatenate([w, negative * n / sphere(z[4:])])
        kept = 1 + c1 * (1 - h) * cc * (2 - cc) - c1 - cmu * (1 + negative.sum())
        C = kept * C + c1 * np.outer(pc, pc) + cmu * (y.T * all_w) @ y
        C = np.diag(np.diag(C)) if diagonal else C
        sigma *= math.exp(cs / (1 + cs) * (np.linalg.norm(ps) / chi - 1))
        stalls += not h
        assert strategy.mean.numpy() == pytest.approx(mean)
        assert strategy.sigma.item() == pytest.approx(sigma)
        assert diagonal or strategy.covariance.numpy() == pytest.approx(C)
    assert stalls > 0


def test_lm_ma_es_follows_its_loop_over_directions():
    n, population, memory = 70, 16, 5
    strategy = LMMAES(ones(n), 0.5, memory=memory, seed=0)
    plain = SepCMAES(0 * ones(n), 1.0, seed=0)  # never told, so it hands out the same z unchanged
    w, mu, _ = weights_of(population)
    cs, age = 2 * population / n, np.arange(memory)
    cd, cc = 1 / (1.5**age * n), (population / (4.0**age * n))[:, None]
    mean, sigma, path, directions = np.ones(n), 0.5, 0, np.zeros((memory, n))
    for generation in range(10):
        d = z = plain.ask().numpy()
        for j in range(min(generation, memory)):
            d = (1 - cd[j]) * d + cd[j] * np.outer(d @ directions[j], directions[j])
        points = strategy.ask()
        assert points.numpy() == pytest.approx(mean + sigma * d)
        strategy.tell(sphere(points))
        best = sphere(points).argsort()[:8]
        mean = mean + sigma * w @ d[best]
        path = (1 - cs) * path + (mu * cs * (2 - cs)) ** 0.5 * w @ z[best]
        directions = (1 - cc) * directions + (mu * cc * (2 - cc)) ** 0.5 * (w @ z[best])
        sigma *= math.exp(cs / 2 * (path @ path / n - 1))


def evaluations_of_ours(function, starts):
    strategy = CMAES(torch.tensor(starts), 0.5, seed=range(len(starts)))
    spent = np.full(len(starts), np.inf)
    while np.isinf(spent).any() and strategy.generation < 1000:
        losses = function(strategy.ask().numpy())
        strategy.tell(losses)
        spent[np.isinf(spent) & (losses.min(1) < 1e-8)] = strategy.generation * strategy.population
    return spent


def evaluations_of_pycma(function, start, seed):
    strategy = cma.CMAEvolutionStrategy(start, 0.5, {"seed": seed + 1, "verbose": -9})
    while strategy.best.f >= 1e-8:
        if strategy.countiter == 1000:
            return np.inf
        points = strategy.ask()
        strategy.tell(points, function(np.array(points)).tolist())
    return strategy.countevals


@pytest.mark.parametrize("function", [sphere, rosenbrock, ellipsoid])
def test_needs_about_as_few_evaluations_as_pycma(function):
    starts = np.random.default_rng(1).uniform(-1, 1, (20, 10))
    ours = np.median(evaluations_of_ours(function, starts))
    theirs = np.median([evaluations_of_pycma(function, x, i) for i, x in enumerate(starts)])
    print(f"{function.__name__}: {ours} evaluations, pycma {theirs}")
    assert ours <= 1.2 * theirs < np.inf


@pytest.mark.parametrize(
    ("method", "dtype"),
    [(CMAES, torch.float64), *((method, torch.float32) for method in (CMAES, SepCMAES, LMMAES))],
)
def test_stays_finite_long_after_convergence(method, dtype):
    centres = torch.tensor([0.0, 1.0, 5.0, 0.0])[:, None, None]  # the third lies on the bound
    slopes = torch.tensor([1.0, 1.0, 1.0, 0.0])[:, None]  # the fourth run is on a plateau
    strategy = method(torch.full((4, 10), 2.0, dtype=dtype), bounds=(-5, 5), seed=0)
    run(strategy, lambda x: slopes * sphere(x - centres), 10_500)
    state = [value for value in vars(strategy).values() if isinstance(value, torch.Tensor)]
    assert all(value.isfinite().all() for value in [*state, strategy.ask()])
    assert (strategy.sigma > 0).all()
    assert method is not CMAES or strategy.covariance.isfinite().all()
    assert (strategy.mean[:2] - centres[:2, 0]).abs().max() < 1e-4


@family
def test_stays_finite_on_an_endless_slope(method):
    strategy = run(method(torch.zeros(3), 1.0, seed=0), lambda x: x[:, 0], 1000)
    assert strategy.ask().isfinite().all()
    assert strategy.mean[0] < -1e10


def test_float32_learns_a_condition_of_a_million():
    assert ellipsoid(run(CMAES(torch.ones(10), 0.5, seed=0), ellipsoid, 700).mean) < 1e-8


def test_a_factor_refreshed_every_few_generations_still_converges():
    assert sphere(run(CMAES(torch.ones(250), 0.5, seed=0), sphere, 500).mean) < 0.1


def test_the_diagonal_learns_each_coordinates_scale():
    scales = torch.logspace(0, 3, 50)
    strategy = run(SepCMAES(ones(50), 0.5, seed=0), lambda x: sphere(scales * x), 1200)
    assert sphere(scales * strategy.mean) < 1e-8


def test_limited_memory_learns_a_long_oblique_valley():
    def cigar(x):
        along = x.mean(-1, keepdim=True)
        return 1e4 * sphere(x - along) + 128 * sphere(along)

    assert cigar(run(LMMAES(ones(128), 0.5, seed=0), cigar, 5500).mean) < 1e-8


@pytest.mark.parametrize("method", [SepCMAES, LMMAES])
def test_holds_up_in_100k_dimensions(method):
    strategy = run(method(torch.ones(100_000), 0.01, bounds=(-10, 10), seed=0), sphere, 6)
    assert sphere(strategy.mean) < 100_000 - 10
    assert strategy.sigma.item() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(("method", "error"), [(CMAES, 1e-8), (SepCMAES, 1e-8), (LMMAES, 0.2)])
def test_approaches_a_minimum_on_the_bounds(method, error):
    centre = torch.tensor([2.0, 2, -3, 0, 0, 0, 0.5, 0.5, 1, 0])
    strategy = method(ones(5, 10), bounds=(-1, 1), seed=0)
    for _ in range(1200):
        points = strategy.ask()
        assert points.abs().max() <= 1
        strategy.tell(sphere(points - centre))
    assert strategy.mean.abs().max() <= 1
    assert sphere(strategy.mean - centre).median() < 6 + error


def test_the_first_spread_follows_each_side_of_the_box():
    high = torch.tensor([10.0, 0.1])
    strategy = CMAES(torch.zeros(2), bounds=(-high, high), population=2000, seed=0)
    assert_close(strategy.sigma**2 * strategy.covariance, torch.diag((0.6 * high) ** 2))
    assert_close(strategy.ask().abs().median(0).values, 0.6745 * 0.6 * high, rtol=0.1, atol=0)


@family
def test_a_run_does_not_depend_on_its_batch(method):
    def spoilt(x):
        return rosenbrock(x) * torch.tensor([[math.nan], [1], [1e9]])

    alone = run(method(ones(6) / 2, bounds=(-2, 2), seed=0), rosenbrock, 30)
    batch = run(method(ones(3, 6) / 2, bounds=(-2, 2), seed=[5, 0, 9]), spoilt, 30)
    assert_close(batch.mean[1], alone.mean)
    assert batch.ask().shape == (3, 9, 6)


@family
def test_nan_ranks_last(method):
    first, second = (method(ones(3), 1.0, population=4, seed=0) for _ in range(2))
    for strategy, worst in (first, math.nan), (second, 1e300):
        strategy.ask()
        strategy.tell([worst, 1 + 1e-12, worst, 1.0])
    assert torch.equal(first.mean, second.mean)


@family
def test_pickles_between_ask_and_tell_and_spares_the_global_generator(method):
    before = torch.get_rng_state()
    strategy = run(method(ones(4), 1.0, seed=0), sphere, 3)
    losses = sphere(strategy.ask())
    twin = pickle.loads(pickle.dumps(strategy))
    strategy.tell(losses)
    twin.tell(losses)
    assert torch.equal(strategy.ask(), twin.ask())
    assert torch.equal(torch.get_rng_state(), before)


@family
@pytest.mark.parametrize(("dim", "population"), [(1, 2), (1, 3), (2, 500)])
def test_extreme_populations_converge(method, dim, population):
    strategy = run(method(ones(dim), 1.0, population=population, seed=0), sphere, 300)
    assert sphere(strategy.mean) < 1e-4


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"d = 1,000,000 needs .* GiB"):
        CMAES(torch.zeros(1_000_000), 1.0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sigma": None}, "give sigma"),
        ({"sigma": None, "bounds": (0, math.inf)}, "finite bounds"),
        ({"sigma": 0}, "sigma must be"),
        ({"sigma": 1e300, "mean": torch.ones(3)}, "range of torch.float32"),
        ({"bounds": (1, 1)}, "below its upper"),
        ({"bounds": (0, torch.ones(2))}, "bounds must be"),
        ({"population": 1}, "population must be"),
        ({"seed": [0, 1]}, "2 seeds for 1 runs"),
        ({"mean": torch.ones(3).half()}, "float32 or float64"),
        ({"mean": ones(0)}, "shape"),
        ({"mean": math.nan * ones(3)}, "finite"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        CMAES(**{"mean": ones(3), "sigma": 1.0, **keywords})


def test_tell_needs_an_ask_and_a_loss_for_each_point():
    strategy = CMAES(ones(3), 1.0)
    with pytest.raises(RuntimeError, match="ask"):
        strategy.tell([0.0] * 7)
    strategy.ask()
    with pytest.raises(ValueError, match=r"\[7\], not \[6\]"):
        strategy.tell([0.0] * 6)
    strategy.tell([0.0] * 7)
    assert strategy.generation == 1
