import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from optimizerbench.optim import ESESGD, ESGD


class Allocations(TorchDispatchMode):
    """Tracks the most bytes alive at once in the tensors that operations return."""

    def __init__(self):
        super().__init__()
        self.alive = weakref.WeakKeyDictionary()
        self.peak = self.draws = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.draws += "randn" in str(function)
        if isinstance(result, torch.Tensor):
            self.alive[result.untyped_storage()] = result.untyped_storage().nbytes()
            self.peak = max(self.peak, sum(self.alive.values()))
        return result


@pytest.mark.parametrize("method", [ESGD, ESESGD])
@pytest.mark.parametrize("k", [2, 32])
def test_holds_twice_the_parameters_and_one_tensors_noise(method, k):
    gradient = torch.ones(500, 500)
    with Allocations() as memory:
        params = [torch.nn.Parameter(torch.ones(500, 500)) for _ in range(40)]
        optimizer = method(params, update_period=k, seed=0)
        for p in params:
            p.grad = gradient
        for step in range(k + 1):
            optimizer.step(lambda step=step: step)
    assert 2 * 40 * gradient.nbytes <= memory.peak <= (2 * 40 + 1) * gradient.nbytes


@pytest.mark.parametrize(("antithetic", "draws"), [(False, 20), (True, 10)])
def test_esgd_with_two_evaluations_draws_no_noise_twice(antithetic, draws):
    optimizer = ESGD([torch.nn.Parameter(torch.ones(3))], antithetic=antithetic)
    with Allocations() as memory:
        for _ in range(20):
            optimizer.step()
    assert memory.draws == draws
