"""Steps whose numbers depend on dtypes and generators: compiled, they give the plain loop's."""

import functools

import numpy as np
import pytest
import scipy.stats
import torch
from plain_loop import plain_run

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine.record.draws import Stream, keyed_draws
from optimizerbench.records import Run

pytestmark = pytest.mark.usefixtures("compiler", "always_audited")


def descending(direction):
    class Descends(torch.optim.Optimizer):
        def __init__(self, params, lr=0.01):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self):
            (p,), lr = self.param_groups[0]["params"], self.param_groups[0]["lr"]
            p.sub_(direction(p.grad, lr, self.state[p]), alpha=lr)

    return Descends


def clears_low_bits(g, lr, state):
    cut = g.clone()
    cut.view(torch.int32).bitwise_and_(~0xFFFF)
    return cut


def averages_in_16_bits(g, lr, state):
    mean = state.setdefault("mean", torch.zeros_like(g, dtype=torch.bfloat16))
    return mean.mul_(1 - lr).add_(g.bfloat16(), alpha=lr).float()


def steps_in_16_bits(g, lr, state):
    return (g.half() / (1 + lr) + 0.01).bfloat16()


def counts_in_integers(g, lr, state):
    count = state.setdefault("count", torch.zeros((), dtype=torch.int32))
    count.add_(torch.ones_like(count), alpha=int(200 * lr))
    return (g * 8).to(torch.int16) * lr * 10 / (1 + count % 3)


def seeds_its_own_mask(g, lr, state):
    generator = torch.Generator().manual_seed(5)
    mask = torch.empty_like(g).bernoulli_(0.7, generator=generator)
    return (g * mask)[torch.randperm(len(g), generator=generator).argsort().argsort()] * 0.1 + g


def reads_its_gradients_through_numpy(g, lr, state):
    state["sizes"] = [*state.get("sizes", []), g.abs().max().item()][-4:]
    try:
        return g / (1 + float(np.median(np.sqrt(state["sizes"]))))
    except Exception:
        return g


def keeps_a_seeded_generator(g, lr, state):
    generator = state.setdefault("generator", torch.Generator().manual_seed(5))
    return g * torch.rand(len(g), generator=generator)


def seeds_with_its_count(g, lr, state):
    state["t"] = state.get("t", 0) + 1
    return g * torch.rand(len(g), generator=torch.Generator().manual_seed(state["t"]))


@pytest.mark.parametrize(
    ("direction", "dim", "why_eager"),
    [
        (clears_low_bits, 16, ""),
        (averages_in_16_bits, 16, ""),
        (averages_in_16_bits, 200, ""),
        (steps_in_16_bits, 200, ""),
        (counts_in_integers, 16, ""),
        (seeds_its_own_mask, 16, ""),
        (reads_its_gradients_through_numpy, 16, "NumPy|catches an error"),
        (keeps_a_seeded_generator, 16, "keeps a seeded generator"),
        (seeds_with_its_count, 16, "seeds one with a count"),
    ],
)
def test_a_step_gives_the_plain_loops_losses(direction, dim, why_eager):
    make, task = descending(direction), ob.get_task(f"sphere-{dim}")
    run = Run(field.get_entry(make), (("lr", 0.01),), task, 0, 120)
    (result,) = engine.compute([run], "compiled", "cpu")
    expected = plain_run(functools.partial(make, lr=0.01), "sphere", dim, 0, 120)
    np.testing.assert_allclose(result.history, expected, rtol=1e-4)
    assert result.engine == ("eager" if why_eager else "compiled")
    assert any(part in result.why_eager for part in why_eager.split("|"))


@pytest.mark.parametrize("optimizer", ["adam", "esgd"])
def test_a_task_that_seeds_a_generator_has_torchs_numbers(tmp_path, optimizer):
    (tmp_path / "weighted.py").write_text(
        "import torch\ndef loss(z):\n"
        "    return (z**2 @ torch.rand(len(z), generator=torch.Generator().manual_seed(1)))"
    )
    task = ob.get_task(f"{tmp_path}/weighted.py-16")
    (found,) = ob.run_optimizer(optimizer, task, 1, 30, {}, "compiled", measure="master")
    weights = torch.rand(16, generator=torch.Generator().manual_seed(1))
    problem = task.instance()
    assert found[0] == pytest.approx(((problem.start - problem.offset) ** 2 @ weights).item())


SIZE = 20_000


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(SIZE),
        lambda: torch.rand_like(torch.empty(SIZE)),
        lambda: torch.normal(2.0, 3.0, (SIZE,)),
        lambda: torch.normal(torch.ones(SIZE), 3.0),
        lambda: torch.normal(mean=2.0, std=torch.full((SIZE,), 3.0)),
        lambda: torch.empty(SIZE).normal_(std=0.5),
        lambda: torch.empty(SIZE).uniform_(-1, 3),
        lambda: torch.randint(3, 9, (SIZE,)),
        lambda: torch.randint_like(torch.empty(SIZE), 5),
        lambda: torch.bernoulli(torch.full((SIZE,), 0.2)),
        lambda: torch.empty(SIZE).bernoulli_(0.2),
    ],
)
def test_keyed_draws_have_torchs_distributions(draw):
    """The audit gives both sides these draws, so it could not tell."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        real = draw()
    with keyed_draws(Stream().manual_seed(1)):
        keyed = draw()
    assert (keyed.dtype, keyed.shape) == (real.dtype, real.shape)
    assert not torch.equal(keyed, real)
    assert scipy.stats.ks_2samp(keyed, real).pvalue > 1e-3


def test_a_long_sum_keeps_its_digits():
    task = ob.get_task("sphere-10m")
    (found,) = ob.run_optimizer("sgd", task, 1, 8, {"lr": 0.1}, "compiled")
    problem = task.instance(dtype="float64")
    expected = problem.loss(problem.start).item() * 0.64 ** np.arange(8)
    np.testing.assert_allclose(found, expected, rtol=3e-6)
