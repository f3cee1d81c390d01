"""Optimizers in the shapes that their authors publish, each against a loop written for it."""

import contextlib

import numpy as np
import pytest
import torch
from plain_loop import draw
from test_training import NET, assert_same, by_hand, computed, split

import optimizerbench as ob
from optimizerbench import field
from optimizerbench.tools.compare import contest

LR = 0.02


def sgd(params, lr, change=lambda p: p.grad):
    for p in params:
        p.data -= lr * change(p)


def signs(p):
    return p.grad.sign()


class AuxiliaryGroups(torch.optim.Optimizer):
    def __init__(self, groups):
        for group in groups:
            assert "is_matrix" in group
            group.setdefault("lr", 0.5 if group["is_matrix"] else 1e-4)
            group.setdefault("weight_decay", 0)
            assert set(group) == {"params", "lr", "weight_decay", "is_matrix"}
        super().__init__(groups, {})

    def step(self):
        for group in self.param_groups:
            sgd(group["params"], group["lr"], *[signs] * group["is_matrix"])


class OptionalFlag(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            sgd(group["params"], group["lr"], *[signs] * group.get("use_muon", False))


class Lists(torch.optim.Optimizer):
    def __init__(self, lr=0.1, adamw_params=None, matrix_params=None):
        groups = [{"params": matrix_params}, {"params": adamw_params}]
        super().__init__([group for group in groups if group["params"]], {"lr": lr})
        self.matrices, self.rest = matrix_params, adamw_params

    def step(self):
        sgd(self.matrices, self.param_groups[0]["lr"], signs)
        sgd(self.rest, self.param_groups[0]["lr"])


class Pairs(torch.optim.Optimizer):
    """Its argument's name does not say that it wants names."""

    def __init__(self, params, lr=0.1):
        self.named = {name: p for name, p in params}  # noqa: C416
        super().__init__(self.named.values(), {"lr": lr})

    def step(self):
        for name, p in self.named.items():
            sgd([p], self.param_groups[0]["lr"], *[signs] * (name in ("0.weight", "4.weight")))


class Orthogonal(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            assert p.ndim >= 2
            sgd([p], self.param_groups[0]["lr"], signs)


class InTheGradient(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, momentum=0.25):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def step(self):
        (group,) = self.param_groups
        sgd(group["params"], group["lr"])
        for p in group["params"]:
            p.grad.mul_(1 - group["momentum"])


class TwoRates(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, vector_lr=1e-3):
        super().__init__(params, {"lr": lr, "vector_lr": vector_lr})

    def step(self):
        (group,) = self.param_groups
        for p in group["params"]:
            sgd([p], group["lr" if p.ndim > 1 else "vector_lr"])


class Slow:
    """Every fifth step, it goes half of the way back."""

    def __init__(self, optimizer, share=0.5):
        self.inner, self.share, self.count = optimizer, share, 0
        self.marks = {p: p.data.clone() for g in optimizer.param_groups for p in g["params"]}

    def step(self):
        self.inner.step()
        self.count += 1
        for p, mark in self.marks.items() if self.count % 5 == 0 else ():
            mark.copy_(p.data.lerp_(mark, self.share))


class Curved(torch.optim.SGD):
    def refresh_curvature(self):
        for p in self.param_groups[0]["params"]:
            self.state[p]["h"] = p.grad.abs()

    def gradient_norm(self):
        return self.param_groups[0]["params"][0].grad.norm()

    def step(self):
        group = self.param_groups[0]
        sgd(group["params"], group["lr"], lambda p: p.grad / (1 + self.state[p].get("h", 0)))


class TwoCalls(torch.optim.SGD):
    def climb(self):
        self.ups = {p: 0.05 * p.grad for p in self.param_groups[0]["params"]}
        sgd(self.ups, -1, self.ups.get)

    def descend(self):
        sgd(self.ups, 1, self.ups.get)
        super().step()

    def step(self, closure=None):
        raise NotImplementedError


class NoStep:
    def __init__(self, optimizer, model):
        self.optimizer = optimizer

    def descent_step(self):
        self.optimizer.step()


class Samples(torch.optim.SGD):
    @contextlib.contextmanager
    def sampled(self):
        yield
        self.seen = True

    def step(self, closure=None):
        del self.seen
        super().step()


def curved_step(optimizer, loss):
    optimizer.zero_grad()
    loss().backward()
    optimizer.refresh_curvature()
    optimizer.step()


def two_call_step(optimizer, loss):
    for half in (optimizer.climb, optimizer.descend):
        optimizer.zero_grad()
        loss().backward()
        half()


def no_step(optimizer, loss):
    optimizer.zero_grad()
    loss().backward()
    NoStep(optimizer, None).descent_step()


def sampled_step(optimizer, loss):
    with optimizer.sampled():
        optimizer.zero_grad()
        loss().backward()
    optimizer.step()


def plain_step(optimizer, loss):
    getattr(optimizer, "inner", optimizer).zero_grad()
    loss().backward()
    optimizer.step()


def keeping_step(optimizer, loss):
    loss().backward()
    optimizer.step()


def on_the_bowl(construct, step=plain_step):
    offset, start = draw(8, 0)
    x, losses = torch.tensor(start, dtype=torch.float32, requires_grad=True), []
    optimizer = construct([x])

    def loss():
        losses.append(((x - offset) ** 2).sum())
        return losses[-1]

    while len(losses) < 20:
        step(optimizer, loss)
    return torch.stack(losses).detach()


def ours(optimizer):
    return ob.run_optimizer(optimizer, "sphere-8", 1, 20, {"lr": LR})[0]


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    return str(tmp_path / "net.py")


@pytest.mark.parametrize("cls", [AuxiliaryGroups, OptionalFlag, Lists, Pairs])
def test_matrices_and_the_rest_each_get_their_rule(cls, net):
    def construct(model):
        groups = split(model, "use_muon")
        return OptionalFlag(groups, LR)

    np.testing.assert_allclose(ours(cls), on_the_bowl(lambda x: torch.optim.SGD(x, LR)), rtol=1e-5)
    assert_same(computed(net, cls, 0, {"lr": LR}, "linear"), by_hand(net, construct, 0, "linear"))


@pytest.mark.parametrize("lr", [1e-6, LR, 10.0])
def test_a_kept_gradient_is_found_under_a_sign_at_any_step_size(lr):
    class Signed(InTheGradient):
        def step(self):
            (group,) = self.param_groups
            sgd(group["params"], group["lr"], signs)
            group["params"][0].grad.mul_(1 - group["momentum"])

    assert field.get_entry(Signed, fixed={"lr": lr}).convention.keeps_grad


def test_a_second_step_size_follows_the_schedule():
    def history(cls, **setting):
        return ob.run_optimizer(cls, "sphere-8", 1, 20, setting, schedule="linear")

    np.testing.assert_allclose(history(TwoRates, vector_lr=LR), history("sgd", lr=LR), rtol=1e-5)


def test_a_kept_gradient_and_a_wrapper():
    expected = on_the_bowl(lambda x: InTheGradient(x, LR), keeping_step)
    np.testing.assert_allclose(ours(InTheGradient), expected, rtol=1e-5)
    expected = on_the_bowl(lambda x: Slow(torch.optim.SGD(x, LR)))
    np.testing.assert_allclose(ours(Slow), expected, rtol=1e-5)


@pytest.mark.parametrize("cls", [AuxiliaryGroups, Lists, Slow, TwoRates])
def test_its_step_size_is_tuned_wherever_it_lies(cls, tmp_path):
    suite = {"tasks": "sphere-4", "optimizers": [cls], "seeds": 1, "steps": 4}
    results = ob.run(
        suite, tmp_path, jobs=0, space={"lr": [0.01, 0.45, 3]}, tuning={"method": "grid"}
    )
    assert dict(results.winners("sphere-4", cls.__name__)[0])["lr"] == 0.45
    assert "lr" in field.keywords_of(cls)


def test_a_method_for_matrices_is_skipped_on_a_vector_and_gets_adamw_on_a_network(net):
    class Both:
        def __init__(self, model):
            hidden, *rest = split(model)
            self.parts = Orthogonal([hidden], LR), torch.optim.AdamW(rest, LR)
            self.param_groups = [group for part in self.parts for group in part.param_groups]
            self.zero_grad = model.zero_grad

        def step(self):
            for part in self.parts:
                part.step()

    with pytest.raises(ob.InputError, match="takes matrices only"):
        ours(Orthogonal)
    assert_same(computed(net, Orthogonal, 0, {"lr": LR}), by_hand(net, Both, 0))


@pytest.mark.parametrize(
    ("cls", "cause", "step"),
    [
        (Curved, r"a method refresh_curvature\(\)", curved_step),
        (TwoCalls, "NotImplementedError: raise NotImplementedError", two_call_step),
        (NoStep, "is not an optimizer", no_step),
        (Samples, "AttributeError", sampled_step),
    ],
)
def test_a_refusal_gives_advice_that_works(cls, cause, step):
    with pytest.raises(ob.InputError, match=f"{cause}.*returns `optimizer, step`"):
        ours(cls)
    kind = torch.optim.SGD if cls is NoStep else cls

    def build(model, lr=0.01):
        optimizer = kind(model.parameters(), lr)
        return optimizer, lambda loss: step(optimizer, loss)

    np.testing.assert_allclose(ours(build), on_the_bowl(lambda x: kind(x, LR), step), rtol=1e-5)


def test_a_step_of_its_own_trains_a_network_under_a_schedule(net):
    def build(model, lr=0.01):
        optimizer = Curved(model.parameters(), lr)
        return optimizer, lambda loss: curved_step(optimizer, loss)

    expected = by_hand(net, lambda model: build(model, 0.1)[0], 0, "cosine", curved_step)
    assert_same(computed(net, build, 0, {"lr": 0.1}, "cosine"), expected)


def test_a_method_that_only_reads_is_no_cause_for_a_refusal():
    reads = type(
        "Reads", (torch.optim.SGD,), {"step": Orthogonal.step, "size": Curved.gradient_norm}
    )
    assert field.get_entry(reads).matrices_only


def test_a_schedule_free_optimizer_of_yours_gets_no_decay():
    class Averaged(torch.optim.SGD):
        """Schedule-Free SGD."""

        def eval(self):
            pass

    assert field.get_entry(Averaged).recipe.takes_schedule == "warmup"


def test_a_file_inside_a_package(tmp_path, monkeypatch):
    (folder := tmp_path / "lab" / "optim").mkdir(parents=True)
    for package in (folder, folder.parent):
        (package / "__init__.py").touch()
    (folder / "mine.py").write_text(
        "import torch\nfrom ..rates import SCALE\nclass Mine(torch.optim.SGD):\n"
        "    def __init__(self, params, lr=0.1):\n        super().__init__(params, lr * SCALE)"
    )
    for scale in (1, 2):
        (folder.parent / "rates.py").write_text(f"SCALE = {scale}")
        expected = on_the_bowl(lambda x, scale=scale: torch.optim.SGD(x, LR * scale))
        np.testing.assert_allclose(ours(f"{folder}/mine.py:Mine"), expected, rtol=1e-5)
    suite = {"tasks": "sphere-4", "optimizers": f"{folder}/mine.py:Mine", "seeds": 1, "steps": 4}
    stored = ob.run(suite, tmp_path / "field", jobs=0, tuning={"method": "grid"})
    more = ob.compare("sgd", against=stored, seeds=2, out=tmp_path / "out", jobs=0)
    assert set(more.standings().names) == {"Mine", "sgd"}


@pytest.fixture(scope="module")
def small_field(tmp_path_factory):
    tasks = ["sphere-4", "matrix-quadratic-16"]
    suite = {"tasks": tasks, "optimizers": "sgd", "seeds": 2, "steps": 8}
    return ob.run(suite, tmp_path_factory.mktemp("field"), jobs=0, tuning={"method": "grid"})


def test_compare_says_where_a_rule_for_matrices_never_runs(small_field):
    notes = ob.compare(Lists, InTheGradient, against=small_field, jobs=0).as_json()["notes"]
    idle = [note.partition(":")[0] for note in notes if "rule for matrices never runs" in note]
    assert idle == ["Lists on sphere-4"]


def test_a_comparison_runs_while_another_one_does(small_field, monkeypatch):
    usual, inner = contest._run, []

    def run_another_meanwhile(experiment, *rest):
        monkeypatch.setattr(contest, "_run", usual)
        with experiment._store.locked():
            inner.append(ob.compare(Slow, against=small_field, jobs=0))
        return usual(experiment, *rest)

    monkeypatch.setattr(contest, "_run", run_another_meanwhile)
    outer = ob.compare(Lists, against=small_field, jobs=0)
    assert set(outer.standings().names) == {"Lists", "sgd"}
    assert set(inner[0].standings().names) == {"Slow", "sgd"}
