"""State that lies outside the optimizer, and errors that lie behind an unusual convention."""

import numpy as np
import pytest
import torch
from plain_loop import draw

import optimizerbench as ob
from optimizerbench.cli import main

METER = "class Meter:\n    total = 0\nmeter = Meter()\n"
SLOWS_DOWN = """import torch
{at_the_top}
class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=0.01):
        super().__init__(params, {{"lr": lr}})
    @torch.no_grad()
    def step(self):
        {in_the_step}
        meters.meter.total += 1
        (p,), lr = self.param_groups[0]["params"], self.param_groups[0]["lr"]
        p -= lr * (0.1 if meters.meter.total > 50 else 1) * p.grad
"""
RESTARTS = """import functools, torch
def each(period):
    def wrap(method):
        count = 0
        @functools.wraps(method)
        def counted(*args):
            nonlocal count
            count += 1
            return None if count % period else method(*args)
        return counted
    return wrap
class Mine(torch.optim.SGD):
    @each(50)
    def halve(self):
        self.param_groups[0]["lr"] /= 2
    def step(self):
        self.halve()
        super().step()
"""
MISSPELT = """import torch
class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})
        self.t = 0
    def step(self, closure=None):
        loss = closure and closure()
        self.t += 1
        for p in self.param_groups[0]["params"]:
            if p.grad is not None:
                p.data -= self.param_groups[0]["lr" if self.t < FROM else "rate"] * p.grad
        return loss
"""
UPDATES = np.arange(1, 120)


@pytest.mark.usefixtures("always_audited")
@pytest.mark.parametrize(
    ("text", "rates"),
    [
        (
            SLOWS_DOWN.format(at_the_top="import meters", in_the_step=""),
            np.where(UPDATES > 50, 0.001, 0.01),
        ),
        (
            SLOWS_DOWN.format(at_the_top="", in_the_step="import meters"),
            np.where(UPDATES > 50, 0.001, 0.01),
        ),
        (RESTARTS, 0.01 / 2 ** (UPDATES // 50)),
    ],
    ids=["helper", "helper imported late", "decorator"],
)
def test_every_run_has_the_losses_worked_by_hand(tmp_path, text, rates):
    """On the bowl a step multiplies the loss by (1 - 2 lr)²."""
    (tmp_path / "meters.py").write_text(METER)
    (tmp_path / "mine.py").write_text(text)
    found = ob.run_optimizer(f"{tmp_path}/mine.py:Mine", "sphere-16", 3, 120, {"lr": 0.01})
    for seed, history in enumerate(found):
        offset, start = draw(16, seed)
        expected = ((start - offset) ** 2).sum() * np.cumprod([1, *(1 - 2 * rates) ** 2])
        np.testing.assert_allclose(history, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("command", "first"),
    [("check", 0), ("compare", 0), ("run", 0), ("compare", 30), ("run", 30)],
)
def test_a_misspelt_key_is_reported_with_its_line(tmp_path, monkeypatch, capsys, command, first):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MISSPELT.replace("FROM", str(first)))
    (tmp_path / "s.toml").write_text(
        "tasks = 'sphere-4'\noptimizers = 'sgd'\nseeds = 2\nsteps = 40\ntuning.method = 'grid'"
    )
    assert main(["run", "s.toml", "--out=field", "--jobs=0"]) == 0
    arguments = {
        "check": ["mine.py:Mine"],
        "compare": ["mine.py:Mine", "--against=field", "--out=out", "--jobs=0"],
        "run": ["s.toml", "--optimizers=mine.py:Mine", "--out=field", "--jobs=0"],
    }
    capsys.readouterr()
    assert main([command, *arguments[command]]) == 2
    message = capsys.readouterr().err
    assert "KeyError: 'rate'" in message
    assert "mine.py, line 11" in message
    assert ob.load("field").ranked("sphere-4") == ["sgd"]


OUTSIDE = """import dataclasses, itertools, threading, torch
{}
class Mine(torch.optim.SGD):
    def step(self):
        {}
        (p,) = self.param_groups[0]["params"]
        p.data -= (0.001 if count > 50 else 0.01) * p.grad
"""
COUNTERS = {
    "count": ("STEPS = itertools.count(1)", "count = next(STEPS)"),
    "generator": ("STEPS = (n for n in range(1, 200))", "count = next(STEPS)"),
    "slots": (
        "@dataclasses.dataclass(slots=True)\nclass Clock:\n    n: int = 0\nHELD = Clock()",
        "count = HELD.n = HELD.n + 1",
    ),
    "thread": ("HELD = threading.local()", "count = HELD.n = getattr(HELD, 'n', 0) + 1"),
    "tensor": ("HELD = torch.zeros(1)", "count = HELD.n = getattr(HELD, 'n', 0) + 1"),
}


@pytest.mark.usefixtures("always_audited")
@pytest.mark.parametrize("kind", COUNTERS)
def test_a_counter_of_any_kind_starts_anew(tmp_path, kind):
    rates = np.where(UPDATES > 50, 0.001, 0.01)
    test_every_run_has_the_losses_worked_by_hand(tmp_path, OUTSIDE.format(*COUNTERS[kind]), rates)


def test_a_class_in_memory_that_reaches_an_iterator_is_refused():
    steps = iter(range(100))

    class Counts(torch.optim.SGD):
        def step(self):
            next(steps)

    with pytest.raises(ob.InputError, match="an iterator through `steps`"):
        ob.run_optimizer(Counts, "sphere-4")


@pytest.mark.usefixtures("always_audited")
def test_a_task_that_counts_its_calls_starts_anew(tmp_path):
    (tmp_path / "grows.py").write_text(
        "calls = 0\ndef loss(z):\n    global calls\n    calls += 1\n"
        "    return (z * z).sum() * (1 + calls // 20)"
    )
    found = ob.run_optimizer("sgd", f"{tmp_path}/grows.py-4", 2, 50, {"lr": 0.0})
    np.testing.assert_allclose(found / found[:, :1], [1 + np.arange(1, 51) // 20] * 2, rtol=1e-6)


def test_a_default_dtype_stays_with_the_file_that_set_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        OUTSIDE.format("torch.set_default_dtype(torch.float64)", "count = torch.ones(()).itemsize")
        + "        assert count == 8"
    )
    assert np.isfinite(ob.run_optimizer(f"{tmp_path}/mine.py:Mine", "sphere-4", 1, 3)).all()
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.usefixtures("always_audited")
def test_a_new_file_that_it_finds_counts_in_the_next_call(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import glob, torch\nclass Mine(torch.optim.SGD):\n    def __init__(self, params, lr=1.0):"
        f"\n        super().__init__(params, 0.1 * len(glob.glob({str(tmp_path / '*.on')!r})))"
    )
    for files in (1, 2):
        (tmp_path / f"{files}.on").touch()
        ((first, second),) = ob.run_optimizer(f"{tmp_path}/mine.py:Mine", "sphere-16", 1, 2)
        assert second / first == pytest.approx((1 - 0.2 * files) ** 2)


def test_errors_at_the_good_settings_are_reported(tmp_path, caplog):
    class Slips(torch.optim.SGD):
        def step(self):
            if self.param_groups[0]["lr"] > 0.1:
                raise KeyError("fine")
            super().step()

    suite = {"tasks": "sphere-4", "optimizers": [Slips], "seeds": 1, "steps": 4}
    tuning = {"method": "grid", "seeds": 2, "repeats": 1}
    ob.run(suite, tmp_path, jobs=0, tuning=tuning, space={"lr": [0.01, 0.4]})
    assert "tuning runs on sphere-4, so its best setting may have lost: KeyError" in caplog.text


SEEDED = {
    "a step count": "self.t = getattr(self, 't', torch.tensor(0)) + 1; seed = int(self.t) // 200",
    "a kept number": "self.seed = getattr(self, 'seed', torch.tensor(0)); seed = int(self.seed)",
}


@pytest.mark.usefixtures("always_audited")
@pytest.mark.parametrize("kind", SEEDED)
def test_a_fixed_seed_in_a_tensor_gives_torchs_numbers(tmp_path, kind):
    draws = "; count = torch.rand((), generator=torch.Generator().manual_seed(seed)) / 100"
    text = OUTSIDE.format("", SEEDED[kind] + draws).replace(
        "0.001 if count > 50 else 0.01", "count"
    )
    rate = torch.rand((), generator=torch.Generator().manual_seed(0)).item() / 100
    test_every_run_has_the_losses_worked_by_hand(tmp_path, text, np.full(119, rate))


@pytest.mark.usefixtures("always_audited")
@pytest.mark.parametrize(
    "call", ["bernoulli(p.grad.abs() + 2)", "empty(1).uniform_(1, 0)", "randint(3, 3, ())"]
)
def test_a_draw_that_torch_refuses_is_refused(tmp_path, call):
    step = f"(p,), count = self.param_groups[0]['params'], 0; torch.{call}"
    (tmp_path / "mine.py").write_text(OUTSIDE.format("", step))
    with pytest.raises(ob.InputError, match="cannot take a step: RuntimeError"):
        ob.run_optimizer(f"{tmp_path}/mine.py:Mine", "sphere-16", 3, 20)


@pytest.mark.usefixtures("always_audited")
def test_a_uniform_draw_in_16_bits_stays_below_1(tmp_path):
    below = "(torch.rand(4096, dtype=torch.bfloat16) < 1).all()"
    step = f"count = 0; self.param_groups[0]['params'][0].grad *= {below}"
    rates = np.full(119, 0.01)
    test_every_run_has_the_losses_worked_by_hand(tmp_path, OUTSIDE.format("", step), rates)


@pytest.mark.usefixtures("always_audited", "compiler")
def test_a_search_does_not_compile_each_setting_anew(tmp_path):
    class Keyed(torch.optim.SGD):
        def step(self):
            (p,), lr = self.param_groups[0]["params"], self.param_groups[0]["lr"]
            p.data -= {lr: lr}[lr] * p.grad

    suite = {"tasks": "sphere-16", "optimizers": [Keyed, "sgd"], "seeds": 1, "steps": 4}
    cells = ob.run(suite, tmp_path / "out", jobs=0, tuning={"repeats": 1}).cells("sphere-16")
    assert "compiled anew" in cells["Keyed"].why_eager
    assert cells["sgd"].engine == "compiled"
