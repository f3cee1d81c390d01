"""Each kind of bug gets its fault from `check`, and a design that resembles it gets none."""

import functools
import math

import pytest
import torch

from optimizerbench import field
from optimizerbench.tools.check import report, tensors, training
from optimizerbench.tools.check.bench import Bench
from optimizerbench.tools.check.examination import Examination
from optimizerbench.tools.check.subject import Subject


class Sound(torch.optim.Optimizer):
    """AdamW, in parts that a subclass can spoil one at a time."""

    def __init__(self, params, lr=0.01, betas=(0.9, 0.999), weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
        self.first_lr, self.count = lr, 0

    @torch.no_grad()
    def step(self, closure=None):
        loss = self.evaluate(closure) if closure else None
        for group in self.param_groups:
            for p in self.members(group):
                self.decay(p, group)
                p -= self.rate(group) * self.direction(p, self.state[p], *group["betas"])
        return loss

    def evaluate(self, closure):
        with torch.enable_grad():
            return closure()

    def members(self, group):
        return [p for p in group["params"] if p.grad is not None]

    def decay(self, p, group):
        p *= 1 - self.rate(group) * group["weight_decay"]

    def rate(self, group):
        return group["lr"]

    def direction(self, p, state, b1, b2):
        state["mean"] = b1 * state.get("mean", 0) + (1 - b1) * p.grad
        state["square"] = b2 * state.get("square", 0) + (1 - b2) * p.grad**2
        mean, square = self.corrected(state, b1, b2, self.tick(state))
        return mean / (square.sqrt() + 1e-8)

    def tick(self, state):
        state["step"] = state.get("step", 0) + 1
        return state["step"]

    def corrected(self, state, b1, b2, t):
        return state["mean"] / (1 - b1**t), state["square"] / (1 - b2**t)


def scaled_by(factor):
    """Return a class whose direction is multiplied by `factor(optimizer, parameter)`."""

    class Scaled(Sound):
        def direction(self, p, state, b1, b2):
            return super().direction(p, state, b1, b2) * factor(self, p)

    return Scaled


def everything(optimizer):
    return [p for group in optimizer.param_groups for p in optimizer.members(group)]


# Bugs that have been reported in public


class CachedRate(Sound):  # LiyuanLucasLiu/RAdam#24
    def rate(self, group):
        return self.param_groups[0]["lr"]


class CachedBetas(Sound):  # LiyuanLucasLiu/RAdam#36
    def direction(self, p, state, b1, b2):
        return super().direction(p, state, *self.param_groups[0]["betas"])


class CorrectsInPlace(Sound):  # frgfm/holocron#1
    def corrected(self, state, b1, b2, t):
        return state["mean"].div_(1 - b1**t), state["square"] / (1 - b2**t)


class StateAtFirstStepOnly(Sound):  # kozistr/pytorch_optimizer#462
    def members(self, group):
        if not group.get("begun"):
            group["begun"] = True
            for p in super().members(group):
                self.state[p]["step"] = 0
        return super().members(group)

    def tick(self, state):
        state["step"] += 1
        return state["step"]


class BreaksLate(Sound):  # kozistr/pytorch_optimizer#279
    def direction(self, p, state, b1, b2):
        if state.get("step", 0) > 512:
            state["filtered"].lerp_(p.grad, 0.02)
        return super().direction(p, state, b1, b2)


class ForgetsMomentum(Sound):  # kozistr/pytorch_optimizer#516
    def direction(self, p, state, b1, b2):
        state["mean"] = torch.zeros_like(p)
        return state["mean"].lerp_(p.grad, 1 - b1).sign()


class NeverDecays(Sound):  # kozistr/pytorch_optimizer#517
    def decay(self, p, group):
        pass


class DecaysOutward(Sound):  # chainer/chainer#261
    def decay(self, p, group):
        p.grad -= group["weight_decay"] * p


class KeepsTheGradientItself(Sound):  # huggingface/pytorch-image-models#2786
    def direction(self, p, state, b1, b2):
        change, state["last"] = p.grad - state.get("last", 0), p.grad
        return super().direction(p, state, b1, b2) + 0.2 * change


class ClosureWithoutGradients(Sound):  # Lightning-AI/pytorch-lightning#18254
    def evaluate(self, closure):
        return closure()


class FlattensConvolutions(Sound):  # LoganBooker/prodigy-plus-schedule-free#8
    def direction(self, p, state, b1, b2):
        found = super().direction(p, state, b1, b2)
        return found.flatten(1) if p.dim() > 1 else found


class EpsilonAfterTheRoot(Sound):  # kozistr/pytorch_optimizer#480
    def direction(self, p, state, b1, b2):
        super().direction(p, state, b1, b2)
        return state["mean"] * (state["square"].rsqrt() + 1e-8)


class DividesByAMeanOfRows(Sound):  # microsoft/LLM2CLIP#64
    def corrected(self, state, b1, b2, t):
        mean, square = super().corrected(state, b1, b2, t)
        if square.dim() == 2:
            square = square.mean(1, keepdim=True) * square.mean(0) / square.mean()
        return mean, square


class CountsFromZero(Sound):  # tracel-ai/burn#834
    def tick(self, state):
        return super().tick(state) - 1


class NeverStores(Sound):  # raskr/rust-autograd#16
    def corrected(self, state, b1, b2, t):
        found = super().corrected(state, b1, b2, t)
        del state["mean"], state["square"]
        return found


class LosesTheMaximum(Sound):  # pytorch/pytorch#78807
    def __init__(self, params, lr=0.01, amsgrad=False):
        super().__init__(params, lr)
        self.amsgrad = amsgrad

    def corrected(self, state, b1, b2, t):
        most = state.setdefault("most", torch.zeros_like(state["square"]))
        square = torch.maximum(most, state["square"]) if self.amsgrad else state["square"]
        return state["mean"] / (1 - b1**t), square / (1 - b2**t)


class SkipsItsParent(torch.optim.Optimizer):  # jettify/pytorch-optimizer#350
    def __init__(self, params, lr=0.01):
        self.inner = Sound(params, lr)
        self.param_groups, self.state = self.inner.param_groups, self.inner.state

    def step(self):
        self.inner.step()


# Other bugs


class MeanOverPower(Sound):
    def corrected(self, state, b1, b2, t):
        return state["mean"] / b1**t, state["square"] / (1 - b2**t)


class SquareOverPower(Sound):
    def corrected(self, state, b1, b2, t):
        return state["mean"] / (1 - b1**t), state["square"] / b2**t


class SquareCorrectedInPlace(Sound):
    def corrected(self, state, b1, b2, t):
        return state["mean"] / (1 - b1**t), state["square"].div_(1 - b2**t)


class OneCounter(Sound):
    def tick(self, state):
        self.count += 1
        return self.count


class CountsGroups(Sound):
    def members(self, group):
        self.count += 1
        return super().members(group)

    def tick(self, state):
        return self.count


class StopsAtNone(Sound):
    def members(self, group):
        missing = [p.grad is None for p in group["params"]] + [True]
        return group["params"][: missing.index(True)]


class ListsItsTensorsOnce(Sound):
    def members(self, group):
        self.listed = getattr(self, "listed", None) or super().members(group)
        return [p for p in self.listed if p.grad is not None]


class LastTensorOnly(Sound):
    def members(self, group):
        return super().members(group)[-1:]


class ReturnsInTheLoop(Sound):
    def members(self, group):
        return super().members(group) if group is self.param_groups[0] else []


class OwnRate(Sound):
    def rate(self, group):
        return self.first_lr


class StateByAddress(Sound):
    def direction(self, p, state, b1, b2):
        return super().direction(p, self.state[str(id(p))], b1, b2)


class DropsTheLoss(Sound):
    def step(self, closure=None):
        super().step(closure)


# Designs


class ClipsTheWholeGradient(Sound):
    def members(self, group):
        torch.nn.utils.clip_grad_norm_(super().members(group), 0.5)
        return super().members(group)


class TakesTurns(Sound):
    def members(self, group):
        group["turn"] = group.get("turn", -1) + 1
        found = super().members(group)
        return [found[group["turn"] % len(found)]]


class OwnNoise(Sound):
    def members(self, group):
        self.generator = getattr(self, "generator", None) or torch.Generator().manual_seed(0)
        return [p for p in super().members(group) if torch.rand((), generator=self.generator) < 0.8]


class WarmsUp(Sound):
    def __init__(self, params, lr=0.01, warmup_steps=100):
        super().__init__(params, lr)
        self.warmup_steps = warmup_steps

    def members(self, group):
        group["done"] = group.get("done", -1) + 1
        return super().members(group)

    def rate(self, group):
        done = group["done"] / self.warmup_steps
        return self.first_lr * (1 + done) / 2 if done < 1 else group["lr"]


class Plain(torch.optim.Optimizer):
    """It has a step size for vectors, reads one group, and takes no closure and no None."""

    def __init__(self, params, lr=0.01, vector_lr=0.01):
        super().__init__(params, {"lr": lr, "vector_lr": vector_lr})

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        for p in group["params"]:
            p -= group["lr" if p.dim() > 1 else "vector_lr"] * p.grad


class InABox(Sound):
    def step(self):
        super().step()
        for p in everything(self):
            p.detach().clamp_(-1, 1)


def with_its_own_step(model, lr=0.01):
    optimizer, calls = Sound(model.parameters(), lr), []

    def step(loss):
        optimizer.zero_grad()
        calls.append(loss().backward())
        if len(calls) % 2:
            optimizer.step()

    return optimizer, step


def refusing_convolutions(optimizer, p):
    if p.dim() > 2:
        raise ValueError("no convolutions")
    return 1


@functools.cache
def bench_of(optimizer):
    return Bench(Subject.of(field.get_entry(optimizer)))


QUESTIONS = report._ON_SEVERAL_TENSORS | {
    "each tensor": tensors.moves_each,
    "network": lambda bench: training.trains(bench.subject),
}


@pytest.mark.parametrize(
    ("optimizer", "question", "words"),
    [
        (CachedRate, "groups", "ignores the lr of a second group"),
        (CachedBetas, "groups", "ignores the betas of a second group"),
        (CorrectsInPlace, "steady", "explode"),
        (StateAtFirstStepOnly, "late gradient", "in update 6, it raises KeyError: 'step'"),
        (BreaksLate, "network", "KeyError: 'filtered'"),
        (ForgetsMomentum, "keywords", "ignores betas"),
        (NeverDecays, "keywords", "ignores weight_decay"),
        (DecaysOutward, "keywords", "away from 0"),
        (KeepsTheGradientItself, "zero_grad", "not a copy"),
        (ClosureWithoutGradients, "closure", "gradients disabled"),
        (FlattensConvolutions, "shapes", "on a convolution it raises RuntimeError"),
        (EpsilonAfterTheRoot, "zeros", "NaN"),
        (DividesByAMeanOfRows, "zeros", "matrix whose gradient is 0"),
        (CountsFromZero, "each tensor", "NaN"),
        (NeverStores, "keywords", "no memory"),
        (LosesTheMaximum, "keywords", "ignores amsgrad"),
        (SkipsItsParent, "state_dict", "in saving its state_dict it raises AttributeError"),
        (MeanOverPower, "steady", "explode"),
        (SquareOverPower, "steady", "vanish"),
        (SquareCorrectedInPlace, "steady", "vanish"),
        (OneCounter, "tensor count", "number of others"),
        (OneCounter, "state_dict", "its steps change"),
        (scaled_by(lambda o, p: 1 / len(everything(o))), "tensor count", "number of others"),
        (CountsGroups, "groups", "number of groups"),
        (StopsAtNone, "late gradient", "follows a tensor without a gradient"),
        (ListsItsTensorsOnce, "late gradient", "never moves a matrix whose gradient comes late"),
        (LastTensorOnly, "each tensor", "never moves a tall matrix, a vector,"),
        (scaled_by(lambda o, p: -1 if p.dim() > 1 else 1), "each tensor", "downhill on a tall"),
        (scaled_by(lambda o, p: (p / p.norm()).abs()), "zeros", "matrix of zeros it gives NaN"),
        (scaled_by(lambda o, p: p.norm()), "zeros", "never moves a matrix of zeros"),
        (scaled_by(lambda o, p: 1 / p.grad.norm()), "zeros", "gradient is 0 at first it gives NaN"),
        (scaled_by(lambda o, p: p.grad.std()), "shapes", "one number it gives NaN"),
        (ReturnsInTheLoop, "groups", "never moves the second"),
        (OwnRate, "scheduler", "ignores the lr"),
        (StateByAddress, "state_dict", "its steps change"),
        (DropsTheLoss, "closure", "returns None"),
    ],
)
def test_a_bug_gets_its_fault(optimizer, question, words):
    verdict, detail = QUESTIONS[question](bench_of(optimizer))
    assert verdict == "fault", detail
    assert words in detail


@pytest.mark.parametrize(
    ("optimizer", "notes"),
    [
        (Sound, []),
        (ClipsTheWholeGradient, []),
        (scaled_by(lambda o, p: 1 / (1 + max(q.grad.norm() for q in everything(o)))), []),
        (scaled_by(lambda o, p: 1 / math.sqrt(sum(q.numel() for q in everything(o)))), []),
        (scaled_by(refusing_convolutions), ["shapes"]),
        (with_its_own_step, ["groups", "state_dict", "closure", "zero_grad"]),
        (WarmsUp, ["groups", "scheduler"]),
        (TakesTurns, ["tensor count"]),
        (OwnNoise, ["tensor count", "state_dict"]),
        (Plain, ["late gradient", "groups", "scheduler", "closure"]),
    ],
)
def test_a_design_gets_no_fault(optimizer, notes):
    found = {name: ask(bench_of(optimizer)) for name, ask in QUESTIONS.items() if name != "network"}
    unusual = {name: verdict for name, (verdict, _) in found.items() if verdict != "ok"}
    assert unusual == dict.fromkeys(notes, "note"), found


def test_a_second_step_size_follows_the_first():
    subject = bench_of(Plain).subject
    assert subject.at(0.5) == {"lr": 0.5, "vector_lr": 0.5}
    assert Examination(subject).uses_step_size()[0] == "ok"


def test_a_search_that_ignores_the_gradients_is_not_taken_to_forget_them():
    assert QUESTIONS["keywords"](bench_of("es-adam"))[0] == "ok"


def test_a_step_size_that_is_switched_off_is_a_note():
    found = Examination(bench_of("adafactor").subject).uses_step_size()
    assert found == ("note", "lr acts only with relative_step=False")


def test_a_constraint_that_keeps_it_from_the_minimum_is_a_note(monkeypatch):
    monkeypatch.setattr("optimizerbench.tools.check.examination._MANY_UPDATES", 110)
    verdict, detail = Examination(Subject.of(field.get_entry(InABox))).descends()
    assert (verdict, "only near the origin" in detail) == ("note", True)
