"""`ob.run_optimizer`, and what a run's history holds."""

import contextlib

import numpy as np
import pytest
import torch
from plain_loop import plain_run

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.records import Run, as_setting


def test_sgd_on_the_bowl_shrinks_the_loss_by_a_known_factor():
    losses = ob.run_optimizer("SGD", "sphere-20", range(3), 6, {"lr": 0.25}, dtype="float64")
    np.testing.assert_allclose(losses, losses[:, :1] * 0.25 ** np.arange(6), rtol=1e-12)


def test_a_numbered_cpu_is_the_cpu():
    assert engine.resolve_device("cpu:0") == "cpu"


def test_a_history_is_infinite_from_its_divergence_on():
    (history,) = ob.run_optimizer(torch.optim.SGD, "rosenbrock-20", 1, 20, {"lr": 1.0})
    finite = len(plain_run(lambda p: torch.optim.SGD(p, lr=1.0), "rosenbrock", 20, 0, 20))
    assert np.isfinite(history).tolist() == [True] * finite + [False] * (20 - finite)
    assert history[-1] == np.inf


@pytest.mark.parametrize(("lr", "status"), [(0.1, "completed"), (1e30, "diverged")])
def test_a_run_ends_although_its_optimizer_catches_everything(lr, status):
    class Careless(torch.optim.SGD):
        def step(self, closure):
            with contextlib.suppress(BaseException):
                super().step(closure)

    task, setting = ob.get_task("sphere-20"), as_setting({"lr": lr})
    runs = [Run(field.get_entry(each), setting, task, 0, 6) for each in (Careless, "sgd")]
    found, expected = (engine.compute([run], "eager", "cpu")[0] for run in runs)
    assert (found.status, found.history.tolist()) == (status, expected.history.tolist())


def test_a_run_that_raises_has_failed_and_keeps_the_message():
    class GivesUp(torch.optim.SGD):
        def step(self):
            self.state["calls"] = self.state.get("calls", 0) + 1
            if self.state["calls"] == 3:
                raise ValueError("enough")

    run = Run(field.get_entry(GivesUp), (), ob.get_task("sphere-4"), 0, 5)
    (result,) = engine.compute([run], "eager", "cpu")
    assert (result.status, np.isfinite(result.history).sum()) == ("failed", 3)
    assert result.message.startswith("ValueError: enough")


def test_each_closure_call_is_an_evaluation():
    run = Run(
        field.get_entry("sam"), as_setting({"lr": 0.25, "rho": 0.0}), ob.get_task("sphere-9"), 0, 5
    )
    (result,) = engine.compute([run], "eager", "cpu")
    np.testing.assert_allclose(
        result.history / result.history[0], [1, 1, 0.25, 0.25, 0.0625], rtol=1e-5
    )


def test_noise_comes_from_the_seed_and_leaves_the_callers_generator_alone():
    def gravity():
        return ob.run_optimizer("gravity", "sphere-20", 2, 5)

    first = gravity()
    torch.manual_seed(123)
    state = torch.get_rng_state()
    np.testing.assert_array_equal(gravity(), first)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": "adamm"}, "nearest valid name is 'adam"),
        ({"task": "akley-10"}, "nearest valid name is 'ackley'"),
        ({"hyperparameters": {"lrr": 1}}, "nearest valid name is 'lr'"),
        ({"hyperparameters": {"lr": -1.0}}, "Invalid learning rate"),
        ({"engine": "compile"}, "nearest valid name is 'compiled'"),
        ({"device": "gpu"}, "unknown device"),
        ({"device": "cuda:first"}, "unknown device"),
        ({"device": "cuda:99"}, "torch finds"),
        ({"seeds": [-1]}, "seeds"),
        ({"seeds": 0}, "no seeds"),
        ({"steps": 0}, "steps"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ob.InputError, match=message):
        ob.run_optimizer(**{"optimizer": "adam", "task": "sphere-4", "steps": 3} | changes)
