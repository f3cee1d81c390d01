"""The four functions and their instances, against the textbook forms and values worked by hand."""

import math

import numpy as np
import pytest
import scipy.stats
import torch
from plain_loop import TEXTBOOK, draw

import optimizerbench as ob
from optimizerbench.task import Noise


def value_and_gradient(loss, x):
    x = x.clone().requires_grad_()
    value = loss(x)
    return value.item(), torch.autograd.grad(value, x)[0]


@pytest.mark.parametrize("function", TEXTBOOK)
@pytest.mark.parametrize("dim", [2, 7, 1000])
@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_loss_and_gradient_are_the_textbooks(function, dim, scale):
    problem = ob.get_task(f"{function}-{dim}").instance(seed=dim, dtype="float64")
    x = problem.offset + scale * (problem.start - problem.offset)
    value, gradient = value_and_gradient(problem.loss, x)
    expected = value_and_gradient(lambda x: TEXTBOOK[function](x - problem.offset), x)
    assert value == pytest.approx(expected[0], rel=1e-10)
    torch.testing.assert_close(gradient, expected[1], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", [0, 1, 1_000_000])
def test_a_seed_gives_the_plain_loops_instance(seed):
    problem = ob.get_task("sphere-50").instance(seed, dtype="float64")
    offset, start = draw(50, seed)
    assert problem.offset == offset
    np.testing.assert_array_equal(problem.start, start)


def test_a_vector_offset_moves_each_coordinate_and_its_box():
    problem = ob.get_task("sphere-10k", box=(-2, 3), offset="vector").instance(0)
    assert problem.offset.std() == pytest.approx(20, rel=0.03)
    low, high = problem.bounds
    assert ((low <= problem.start) & (problem.start <= high)).all()
    assert problem.loss(problem.offset) == 0


@pytest.mark.parametrize("function", TEXTBOOK)
def test_the_exact_minimum_has_no_loss_and_no_gradient(function):
    problem = ob.get_task(f"{function}-64").instance(0)
    z = torch.full((64,), float(function == "rosenbrock"))
    value, gradient = value_and_gradient(problem.function, z)
    assert value == 0
    assert (gradient == 0).all()


@pytest.mark.parametrize("size", [1e-4, 1e-8, 1e-15])
def test_the_loss_keeps_its_digits_near_the_minimum(size):
    z = torch.full((64,), size)
    ackley, rastrigin = (
        ob.get_task(f"{f}-64").instance().function for f in ("ackley", "rastrigin")
    )
    second_order = (2 * math.pi**2 * math.e - 0.4) * size**2
    assert ackley(z).item() == pytest.approx(4 * size + second_order, rel=1e-5, abs=0)
    assert rastrigin(z).item() == pytest.approx(
        64 * (1 + 20 * math.pi**2) * size**2, rel=1e-5, abs=0
    )


def test_ackleys_funnel_still_slopes_far_out():
    ackley = ob.get_task("ackley-4").instance().function
    _, gradient = value_and_gradient(ackley, torch.full((4,), 120.0))
    assert gradient[0].item() == pytest.approx(math.exp(-24), rel=1e-4, abs=0)


def test_noise_has_its_distributions_and_no_correlation():
    def stream(key):
        return Noise(torch.tensor(key), torch.float32)

    size = (200_000,)
    noise = stream(0)
    first, second, neighbour = noise.normal(size), noise.normal(size), stream(1).normal(size)
    assert torch.equal(first, stream(0).normal(size))
    assert scipy.stats.kstest(first, "norm").pvalue > 1e-3
    assert scipy.stats.kstest(noise.uniform(size), "uniform").pvalue > 1e-3
    assert scipy.stats.chisquare(noise.integers(7, size).bincount(minlength=7)).pvalue > 1e-3
    correlations = np.corrcoef([first, second, neighbour, first.roll(1)]) - np.eye(4)
    assert abs(correlations).max() < 0.01
