"""An optimizer that cannot be recorded steps eagerly, on a function's compiled loss."""

import numpy as np
import pytest
import torch

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import known, losses
from optimizerbench.engine.losses import kernels
from optimizerbench.records import Run

pytestmark = pytest.mark.usefixtures("compiler")


def both(name, task, **options):
    run = Run(field.get_entry(name), (), ob.get_task(task), 3, 36, "float64", **options)
    return [engine.compute([run], "eager", "cpu", why)[0] for why in ("it is not recorded", "")]


@pytest.mark.parametrize(
    ("name", "task", "options"),
    [
        ("kron", "matrix-quadratic-64", {}),
        ("lbfgs", "rosenbrock-20", {}),
        ("ssam", "noisy-gradient-20", {}),
        ("cma-es", "noisy-parameters-20", {}),
        ("sep-cma-es", "rosenbrock-20", {"measure": "master"}),
    ],
)
def test_its_run_is_the_eager_engines(name, task, options, monkeypatch):
    monkeypatch.setattr(losses, "run_eagerly", None)
    found, expected = both(name, task, **options)
    assert (found.engine, found.status) == ("eager", "completed")
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-6)


def test_a_population_is_one_call_of_a_kernel(monkeypatch):
    calls, real = [], kernels.Kernel.__call__
    monkeypatch.setattr(
        kernels.Kernel, "__call__", lambda k, *a: calls.append(k.vector.shape) or real(k, *a)
    )
    both("sep-cma-es", "rosenbrock-20")
    assert calls == [(12, 20)] * 3


@pytest.mark.parametrize("name", ["lbfgs", "sep-cma-es"])
def test_a_kernel_that_is_off_changes_no_result(name, monkeypatch):
    real = kernels.Kernel.__call__
    monkeypatch.setattr(kernels.Kernel, "__call__", lambda *a: [1.01 * x for x in real(*a)])
    found, expected = both(name, "rosenbrock-20")
    np.testing.assert_array_equal(found.history, expected.history)


def test_a_second_derivative_is_refused_and_not_taken_for_zero():
    x = torch.ones(2, requires_grad=True)
    loss = known.loss([torch.tensor(1.0), torch.ones(2)], [x], lambda vector: [vector])
    with pytest.raises(known.Unfit):
        torch.autograd.grad(loss, x, create_graph=True)


@pytest.mark.parametrize("change", ["none", "hook", "earlier gradient", "frozen", "strided"])
def test_a_known_gradient_reaches_the_weights_as_through_autograd(change):
    def gradients(backward):
        first = torch.ones(2, 2).t() if change == "strided" else torch.ones(2, 2)
        weights = [x.requires_grad_() for x in (first, torch.ones(3), torch.ones(1))]
        if change == "hook":
            first.register_hook(lambda gradient: 2 * gradient)
        first.grad = torch.ones(2, 2) if change == "earlier gradient" else None
        first.requires_grad_(change != "frozen")
        outputs = [torch.tensor(1.0), torch.arange(7.0)]
        backward(known.loss(outputs, weights, lambda v: [v[:4].view(2, 2), v[4:], None]), weights)
        found = [x.grad for x in weights]
        return [g if g is None else (g.tolist(), g.stride(), g._is_view()) for g in found]

    assert gradients(known.backward) == gradients(lambda loss, _: loss.backward())
