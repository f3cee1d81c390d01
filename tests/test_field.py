import dataclasses
import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import pytorch_optimizer
import torch

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.field import catalogue
from optimizerbench.field.space import space_of
from optimizerbench.records import Convention, Run, as_setting
from optimizerbench.usercode import libraries, source

SPHERE = ob.get_task("sphere-8")


def history(optimizer, task=SPHERE, steps=6, **setting):
    run = Run(field.get_entry(optimizer), as_setting(setting), task, 0, steps)
    (result,) = engine.compute([run], "eager", "cpu")
    assert result.message == ""
    return result.history


def test_a_new_release_needs_no_entry(monkeypatch):
    brand_new = type("BrandNew", (torch.optim.SGD,), {})
    monkeypatch.setattr(pytorch_optimizer, "BrandNew", brand_new, raising=False)
    found = catalogue.known.__wrapped__()
    assert {"brandnew", "torch.asgd", "asgd", "rprop", "sam"} <= found.keys()
    assert found["torch.asgd"]["target"] != found["asgd"]["target"]


@pytest.mark.parametrize("name", ["muon", "soap", "galore"])
def test_matrix_methods_are_themselves_on_a_matrix(name):
    task = ob.get_task("matrix-quadratic-1024")
    own, adam = (history(each, task, 12, lr=0.1) for each in (name, "adam"))
    assert own[-1] < own[0]
    assert abs((own[0] - own[-1]) / (adam[0] - adam[-1]) - 1) > 0.02


def test_a_limit_on_matrices_follows_the_longest_side():
    shampoo, cma = field.get_entry("shampoo"), field.get_entry("cma-es")
    matrix = ob.get_task("matrix-quadratic-10k")
    assert "2,000" in field.why_skipped(shampoo, ob.get_task("sphere-10k"))
    assert (field.why_skipped(shampoo, matrix), "2,000" in field.why_skipped(cma, matrix)) == (
        "",
        True,
    )


class Plain(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})
        (self.p,), self.lr = self.param_groups[0]["params"], lr

    def step(self, closure=None):
        self.p.data -= self.lr * self.p.grad


class Polyak(Plain):
    def step(self, closure=None):
        loss = closure()
        self.p.data -= self.lr * loss.detach() / self.p.grad.square().sum() * self.p.grad


class Sharp(Plain):
    def step(self, closure=None):
        push = 0 if self.p.grad is None else 0.1 * self.p.grad
        self.p.data += push
        closure()
        self.p.data -= push + self.lr * self.p.grad


class Newton(Plain):
    def step(self, closure=None):
        (curvature,) = torch.autograd.grad(self.p.grad.sum(), self.p)
        self.p.data -= self.lr * self.p.grad.detach() / curvature


class OnModule(Plain):
    def __init__(self, model, lr=0.1):
        super().__init__(model.parameters(), lr)


class Climber:
    def __init__(self, start, sigma=0.5):
        self.best, self.loss, self.sigma = start.numpy(), np.inf, sigma

    def ask(self):
        return self.best + self.sigma * np.random.normal(size=len(self.best))

    def tell(self, point, loss):
        if loss < self.loss:
            self.best, self.loss = point, loss


def factory(params, **options):
    return torch.optim.Adam(params, eps=1e-3, **options)


def climber(start, sigma=0.5):
    return Climber(start, sigma)


class MySophia(pytorch_optimizer.SophiaH):
    pass


@pytest.mark.parametrize(
    ("optimizer", "convention"),
    [
        (Plain, Convention()),
        (factory, Convention()),
        (functools.partial(torch.optim.Adam, eps=1e-3), Convention()),
        (Polyak, Convention("closure")),
        (Sharp, Convention("step-closure")),
        (Newton, Convention(gradient="create-graph")),
        (MySophia, Convention(gradient="create-graph")),
        (OnModule, Convention(takes="module")),
        (Climber, Convention("ask-tell", "none")),
        (climber, Convention("ask-tell", "none")),
    ],
)
def test_a_convention_is_found_without_registration(optimizer, convention):
    assert field.get_entry(optimizer).convention == convention
    losses = history(optimizer, steps=30)
    assert losses.min() < losses[0]


def test_keywords_follow_kwargs_to_where_they_go():
    class Forwards(torch.optim.Adam):
        def __init__(self, params, extra=1, **kwargs):
            super().__init__(params, betas=(0.5, 0.5), **kwargs)

    class Swallows(torch.optim.Adam):
        def __init__(self, params, **kwargs):
            super().__init__(params)

    class Spelt(Plain):
        def __init__(self, params, learning_rate=0.1, beta1=0.9, beta2=0.999):
            super().__init__(params, learning_rate)

    sizes = [space_of(field.get_entry(o)).size for o in (Forwards, Swallows, Spelt, factory)]
    assert sizes == [16, 1, 144, 144]
    assert {"extra", "eps"} <= field.keywords_of(Forwards)
    assert "eps" not in field.keywords_of(factory)


def test_a_subclass_inherits_its_parents_quirks():
    mine = type("Mine", (pytorch_optimizer.Muon,), {})
    np.testing.assert_array_equal(history(mine, lr=0.3), history("muon", lr=0.3))
    assert field.get_entry(torch.optim.Adam) == field.get_entry("adam")


NOTEBOOK = """
import torch
SCALE = {scale}
def helper(g): return g * SCALE * ("a" in {{"a", "b", "c"}})
def make(extra):
    class Mine(torch.optim.{base}):
        @torch.no_grad()
        def step(self, closure=None, more={default}):
            for p in self.param_groups[0]["params"]:
                p -= helper(p.grad) {sign} extra + more
    return Mine
Mine = make({cell})
"""
CELLS = {"scale": 0.1, "base": "SGD", "default": 0, "sign": "+", "cell": 0.0}


def typed(before="", **changes):
    exec(before + NOTEBOOK.format(**CELLS | changes), scope := {"__name__": "__main__"})
    return scope["Mine"]


def test_a_live_class_is_known_by_its_content():
    first = field.get_entry(mine := typed()).code.digest
    assert field.get_entry(mine).code.digest == first  # torch has wrapped its step by now
    assert field.get_entry(typed("\n\nlr = data = 3\n")).code.digest == first
    edits = {"scale": 0.2, "base": "Adam", "default": 1, "sign": "-", "cell": 1.0}
    others = {field.get_entry(typed(**{key: value})).code.digest for key, value in edits.items()}
    assert len(others - {first}) == len(edits)
    script = NOTEBOOK.format(**CELLS)
    script += "import optimizerbench.usercode.source as s; print(s.describe_live(Mine).digest)"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    fresh = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert fresh.stdout.strip() == first


def test_a_containers_settings_are_part_of_a_live_class():
    containers = "deque(maxlen=2)", "deque(maxlen=3)", "defaultdict(int)", "defaultdict(float)"
    classes = [typed("from collections import *", cell=container) for container in containers]
    assert len({source.describe_live(each).digest for each in classes}) == len(containers)


def test_compiled_modules_are_told_apart():
    roots = [source.load(source.describe(f"{module}:sqrt")) for module in ("math", "cmath")]
    assert [root.__module__ for root in roots] == ["math", "cmath"]


LEAKY = """import random, torch
steps, seen, drift, rng = 0, [], torch.zeros(()), random.Random(0)
class Leaky(torch.optim.SGD):
    count = 0
    def step(self, log={}):
        global steps
        steps, Leaky.count, log[len(log)] = steps + 1, Leaky.count + 1, seen.append(drift.add_(1))
        size = rng.random() / (steps + Leaky.count + len(seen) + len(log) + drift)
        for p in self.param_groups[0]["params"]:
            p.data -= size * p.grad
"""


def test_no_state_carries_over_between_runs(tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKY)
    exec(LEAKY, scope := {"__name__": "__main__"})
    for optimizer in (f"{tmp_path / 'leaky.py'}:Leaky", scope["Leaky"]):
        run = Run(field.get_entry(optimizer), (), SPHERE, 0, 5)
        a, _, b = engine.compute([run, dataclasses.replace(run, seed=1), run], "eager", "cpu")
        assert a.history[-1] < a.history[0]
        np.testing.assert_array_equal(a.history, b.history)


def test_a_folder_of_installed_packages_is_not_the_users(tmp_path, monkeypatch):
    (tmp_path / "libs" / "some-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "libs")
    monkeypatch.setattr(libraries, "_library_folders", libraries._library_folders.__wrapped__)
    assert not libraries.is_users(str(tmp_path / "libs" / "some" / "module.py"))
    assert libraries.is_users(str(tmp_path / "libs-of-mine" / "module.py"))


def test_a_new_release_of_an_imported_library_is_new_code(tmp_path, monkeypatch):
    installed = tmp_path / "libs"
    (about := installed / "helps-1.dist-info").mkdir(parents=True)
    (about / "top_level.txt").write_text("helping")
    (installed / "helping.py").write_text("from torch.optim import SGD")
    (tmp_path / "mine.py").write_text(
        "import helping\nclass Mine(helping.SGD): pass\ndef loss(z): return (z * z).sum()"
    )
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setattr(libraries, "_library_folders", libraries._library_folders.__wrapped__)
    monkeypatch.setattr(libraries, "release", libraries.release.__wrapped__)
    found = []
    for release in ("1.0", "1.0", "2.0"):
        (about / "METADATA").write_text(f"Name: helps\nVersion: {release}")
        path = tmp_path / "mine.py"
        found.append((field.get_entry(f"{path}:Mine"), ob.get_task(f"{path}-4")))
    for first, again, upgraded in zip(*found, strict=True):
        assert first == again != upgraded
        assert first.code.digest != upgraded.code.digest


def test_a_class_that_a_library_has_dropped_is_only_unknown(monkeypatch):
    found = {name: cls for name, cls in catalogue._found().items() if name != "dash"}
    monkeypatch.setattr(catalogue, "_found", lambda: found)
    monkeypatch.delattr(pytorch_optimizer, "ApolloDQN")
    assert catalogue.known().keys() - catalogue.known.__wrapped__().keys() == {"dash", "apollo"}
