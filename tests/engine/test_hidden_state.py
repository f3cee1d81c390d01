"""State that lies outside the optimizer, and errors that lie behind an unusual convention."""

import numpy as np
import pytest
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
