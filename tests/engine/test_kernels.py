"""What float32 kernels do beyond the graph: the fast forms of functions, the cache, the faults."""

import dataclasses
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from plain_loop import TEXTBOOK, plain_run

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import dispatch
from optimizerbench.engine.replay import Block, inductor, rewrites, settings
from optimizerbench.records import Run, as_setting

pytestmark = pytest.mark.usefixtures("compiler")


def test_polynomials_are_as_good_as_float32():
    r = torch.cat([torch.linspace(-0.5, 0.5, 10_001), torch.logspace(-30, -1, 100)])
    exact = torch.pi * r.double()
    torch.testing.assert_close(rewrites.sin_pi(r).double(), exact.sin(), rtol=3e-7, atol=0)
    torch.testing.assert_close(rewrites.cos_pi(r).double(), exact.cos(), rtol=0, atol=2e-7)


@pytest.mark.parametrize("function", TEXTBOOK)
def test_float32_follows_the_plain_loop_in_float64(function):
    keywords = {"hyperparameters": {"lr": 0.01}, "engine": "compiled", "device": "cpu"}
    found = ob.run_optimizer("adam", f"{function}-10k", 2, 60, **keywords)
    for seed, history in enumerate(found):
        adam = lambda params: torch.optim.Adam(params, lr=0.01)  # noqa: E731
        expected = plain_run(adam, function, 10_000, seed, 60, torch.float64)
        np.testing.assert_allclose(history, expected, rtol=2e-5)


@pytest.mark.parametrize("name", ["madgrad", "msvag", "ranger21"])
def test_faster_decompositions_keep_the_result(name):
    setting = {"lr": 1e-3 if name == "msvag" else 0.01} | (
        {"num_iterations": 1000} if name == "ranger21" else {}
    )
    compiled, eager = (
        ob.run_optimizer(name, "rastrigin-10k", 1, 16, setting, engine, "cpu")
        for engine in ("compiled", "eager")
    )
    np.testing.assert_allclose(compiled, eager, rtol=5e-6)
    assert eager[0, -1] < eager[0, 0] * (1 - 1e-4)


def test_groups_that_do_not_divide_the_dimension_keep_their_last_one():
    compiled, eager = (
        ob.run_optimizer("flashadamw", "rastrigin-10k", 1, 12, {"lr": 0.1}, engine, "cpu")
        for engine in ("compiled", "eager")
    )
    np.testing.assert_allclose(compiled, eager, rtol=2e-5)


def test_a_compiled_loss_keeps_its_digits_near_the_minimum():
    task = ob.get_task("ackley-10k", box=(-1e-6, 1e-6))
    compiled, eager = (
        ob.run_optimizer("adam", task, 2, 12, {"lr": 0.0}, engine, "cpu")
        for engine in ("compiled", "eager")
    )
    np.testing.assert_allclose(compiled, eager, rtol=1e-5)


def test_compiled_noise_is_the_keyed_noise(monkeypatch):
    def esgd():
        return ob.run_optimizer(
            "esgd", "rastrigin-10k", 2, 20, {"lr": 1e-3, "sigma": 0.5}, "compiled", "cpu"
        )

    compiled = esgd()
    monkeypatch.setattr(inductor, "compiled", lambda s, n, d: inductor.kernels.interpreted(s, d))
    np.testing.assert_allclose(compiled, esgd(), rtol=1e-5)
    eager = ob.run_optimizer("esgd", "rastrigin-10k", 2, 20, {"lr": 1e-3, "sigma": 0.5}, "eager")
    np.testing.assert_allclose(compiled, eager, rtol=0.02)


@pytest.mark.parametrize("name", ["eager", "compiled"])
def test_master_weights_are_measured_without_noise(name):
    setting = {"lr": 0.0, "sigma": 0.5}
    master = ob.run_optimizer("esgd", "sphere-10k", 1, 10, setting, name, "cpu", measure="master")
    problem = ob.get_task("sphere-10k").instance(0)
    np.testing.assert_allclose(master, problem.loss(problem.start).item(), rtol=1e-5)


def adam_runs():
    run = Run(field.get_entry("adam"), as_setting({"lr": 0.1}), ob.get_task("ackley-10k"), 0, 30)
    return [dataclasses.replace(run, seed=seed) for seed in range(3)]


def test_a_block_that_does_not_fit_is_halved(monkeypatch):
    expected = [result.history for result in engine.compute(adam_runs(), "compiled", "cpu")]
    real, sizes = Block.run, []

    def run(block, *args):
        sizes.append(block.size)
        if block.size > 2:
            raise torch.OutOfMemoryError
        return real(block, *args)

    monkeypatch.setattr(Block, "run", run)
    found = [result.history for result in engine.compute(adam_runs(), "compiled", "cpu")]
    assert sizes == [4, 2, 2]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_kernel_is_generated_once(monkeypatch):
    expected = engine.compute(adam_runs(), "compiled", "cpu")[0].history
    monkeypatch.setattr(inductor, "_loaded", {})
    monkeypatch.delattr(inductor, "_generate")
    np.testing.assert_array_equal(
        engine.compute(adam_runs(), "compiled", "cpu")[0].history, expected
    )


@pytest.mark.parametrize(
    ("emptied", "lost"),
    [("*.so", "none"), ("*.so", "*.py"), ("*.*", "none")],
)
def test_a_cached_file_that_was_left_empty_is_made_again(emptied, lost, monkeypatch, tmp_path):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path))
    code = "import optimizerbench as ob\n"
    code += "print(ob.run_optimizer('sgd', 'sphere-8', 1, 200, engine='compiled').tolist())"
    expected = subprocess.check_output([sys.executable, "-c", code])
    libraries = list(filter(Path.is_file, tmp_path.rglob(emptied)))
    for library in libraries:
        library.write_bytes(b"")
    for kernel in (tmp_path / "kernels").glob(lost):
        kernel.unlink()
    assert libraries
    assert subprocess.check_output([sys.executable, "-c", code]) == expected


def test_a_fault_of_the_machine_is_no_result(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(inductor, "_loaded", {})
    with pytest.raises(ob.HarnessError, match="kernel cache"):
        engine.compute(adam_runs(), "compiled", "cpu")


def test_without_a_compiler_auto_says_so_once(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    dispatch._say_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        chosen = [engine.choose_engine("auto", run, 10**6, "cpu") for run in adam_runs()]
    assert chosen == [("eager", "there is no C++ compiler (no-such-compiler)")] * 3
    assert len(caplog.records) == 1
    with pytest.raises(ob.InputError, match=r"no C\+\+ compiler"):
        engine.choose_engine("compiled", adam_runs()[0], 1, "cpu")


def test_a_torch_with_another_inductor_runs_eagerly(monkeypatch):
    monkeypatch.setitem(settings._OPTIONS, "no_such_option", True)
    monkeypatch.setattr(inductor, "_other_inductor", inductor._other_inductor.__wrapped__)
    run = Run(field.get_entry("sgd"), (), ob.get_task("sphere-10k"), 0)
    name, reason = engine.choose_engine("auto", run, 100, "cpu")
    assert (name, "does not fit torch" in reason) == ("eager", True)


PRODUCTS = """import math, torch
def loss(z):
    r = z - z.detach().round()
    wave = torch.sin(math.pi * r) * 3 * torch.cos(math.pi * r) * torch.cos(math.pi * r)
    shared = -(2 * z) / 8
    scale = (z * z).mean().sqrt()
    terms = wave * -scale + shared * shared * z**1 + torch.ones_like(z) * 0.5 * torch.log1p(z * z)
    return (terms * 1).sum() + (shared / scale).sum() + (z[1:] * 4 * z[:-1]).mean()
"""


def test_a_task_whose_factors_are_gathered_keeps_its_loss_and_gradient(tmp_path, compiler):
    (tmp_path / "products.py").write_text(PRODUCTS)
    task = ob.get_task(f"{tmp_path}/products.py-37")
    found, expected = (
        ob.run_optimizer("sgd", task, 3, 12, {"lr": 1e-3}, engine=on)
        for on in ("compiled", "eager")
    )
    np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())  # It crosses 0.


def test_the_faster_log1p_is_torchs():
    edges = torch.tensor([-2, -1, 0, torch.inf, torch.nan])
    x = torch.cat([edges, torch.logspace(-40, 38, 999), -torch.logspace(-40, -1e-6, 999)])
    torch.testing.assert_close(
        rewrites._log1p(x).double(), x.double().log1p(), rtol=3e-7, atol=0, equal_nan=True
    )
