"""Optimizers as users write them: each is either followed exactly or refused with the reason."""

import collections
import contextlib
import functools
import gc
import itertools
import math
import random
import time
import types
from math import sqrt

import numpy as np
import pytest
import torch

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.records import Run, as_setting

STEPS = 40
pytestmark = pytest.mark.usefixtures("uncompiled")


def optimizer_of(rule):
    class Mine(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1):
            super().__init__(params, {"lr": lr})
            self.t = 0

        @torch.no_grad()
        def step(self, closure=None):
            self.t += 1
            for p in self.param_groups[0]["params"]:
                rule(p, p.grad, self.param_groups[0]["lr"], self.t, self.state[p])

    return Mine


def both(rule):
    entry, task = field.get_entry(optimizer_of(rule)), ob.get_task("sphere-12")
    grid = itertools.product((0.01, 0.07, 0.3), range(2))
    runs = [Run(entry, as_setting({"lr": lr}), task, seed, STEPS, "float64") for lr, seed in grid]
    compiled, eager = (engine.compute(runs, name, "cpu") for name in ("compiled", "eager"))
    return compiled, eager


def clips_by_a_branch(p, g, lr, t, state):
    norm = g.norm().item()
    p.sub_(g, alpha=lr * 20 / norm if norm > 20 else lr)


def uses_math_and_builtins(p, g, lr, t, state):
    scale = min(1.0, max(0.1, 5 / sqrt(float(g.abs().sum()) + 1)))
    p -= lr * scale * math.cos(t / 50) * np.sqrt(lr + 1) * g / (1 + int(t / 7))


def switches_for_good_on_the_data(p, g, lr, t, state):
    if "velocity" not in state and g.norm() < 25:
        state["velocity"], state["since"] = torch.zeros_like(p), 0
    if "velocity" in state:
        state["since"] += 1
        g = state["velocity"].mul_(0.5).add_(g) / state["since"]
    p.add_(g, alpha=-lr)


def changes_late(p, g, lr, t, state):
    p.add_(g, alpha=-lr * (0.1 if t > 33 else 2 if t % 7 == 0 else 1))


def rebinds_data_and_keeps_a_queue(p, g, lr, t, state):
    past = state.setdefault("past", collections.deque(maxlen=3))
    past.append(p.data)
    p.data = p.data - lr * g + 0.1 * (p.data - past[0])


def swaps_two_buffers(p, g, lr, t, state):
    a, b = state.get("pair") or (torch.zeros_like(p), p.clone())
    state["pair"] = b, a.add_(g)
    p.sub_(lr * g + 1e-3 * b)


def writes_through_views(p, g, lr, t, state):
    p[::2] -= lr * g[::2]
    p.view(3, 4).t()[1].sub_(g.view(3, 4)[:, 1], alpha=lr)
    p[0] = lr


def reads_its_neighbours_in_place(p, g, lr, t, state):
    p.copy_(p - lr * g + 0.01 * (p.roll(1) - p))


def uses_old_signatures(p, g, lr, t, state):
    square = state.setdefault("square", torch.zeros_like(p))
    square.data.mul_(0.9).addcmul_(0.1, g, g)
    p.data.addcdiv_(-lr, g, square.sqrt().add_(1e-8)).add_(-lr, g)


def checks_types(p, g, lr, t, state):
    factor = 0.5
    assert isinstance(lr, float) and type(lr) is float and type(factor) is float
    p.sub_(torch.clamp(g, -100 * lr, 9.0) * torch.tensor(lr * factor, dtype=p.dtype))


def looks_up_its_step(p, g, lr, t, state):
    p.sub_(g, alpha=lr * (0.1 if t % 4 in {1, 2} else [1, 2, 0.5][t % 3]))


def loops_on_the_data(p, g, lr, t, state):
    while g.norm() > 1:
        g = g / 2
    p.sub_(g, alpha=lr)


def mixes_ints_and_floats(p, g, lr, t, state):
    p.sub_(g * torch.tensor(max(1, t / 8)) / 2, alpha=lr / int(max(1, t / 7)))


def catches_an_error(p, g, lr, t, state):
    try:
        scale = 1 / math.sqrt(t - 5)
    except (ValueError, ZeroDivisionError):
        scale = 0.0
    p.sub_(g, alpha=lr * scale)


def compares_with_true(p, g, lr, t, state):
    late, steep = t > 5, (g.norm() > 20).item()
    p.sub_(g, alpha=lr if late is True and steep is True else lr / 4)


def assigns_by_a_mask(p, g, lr, t, state):
    g[g > 1] = 1.0
    p.sub_(g, alpha=lr)


@functools.cache
def halved(number):
    return number / 2


def memoises(p, g, lr, t, state):
    p.sub_(g, alpha=halved(lr))


def writes_a_literal(p, g, lr, t, state):
    p.sub_(g * torch.tensor([0.5, 0.25]).repeat(6), alpha=lr)


def nests_tensors_behind_a_branch(p, g, lr, t, state):
    m = state.setdefault("m", torch.zeros_like(p)).mul_(0.9).add_(g)
    if g @ m > 0:
        gram = torch.tensor([[g @ g, g @ m], [g @ m, m @ m]], dtype=p.dtype)
        g = m * (gram[0, 0] / gram.trace()).sqrt()
    p.sub_(g, alpha=lr)


def has_a_default_behind_a_branch(p, g, lr, t, state):
    rates = state.setdefault("rates", collections.defaultdict(lambda: lr))
    if t > 1 and g.norm() > 1:
        p.sub_(g, alpha=rates.pop("rate", None) or rates["rate"])


def bounds_its_queue_by_the_setting(p, g, lr, t, state):
    past = state.setdefault("past", collections.deque(maxlen=2 if lr < 0.05 else 8))
    past.append(g.clone())
    p.sub_(sum(past) / len(past), alpha=lr)


class Rules:
    def sign(self, g):
        return g.sign()

    def plain(self, g):
        return g


def swaps_a_method(p, g, lr, t, state):
    rules = state.setdefault("rule", Rules().sign).__self__
    if t == 10:
        state["rule"] = rules.plain
    p.sub_(state["rule"](g), alpha=lr)


@pytest.mark.parametrize(
    "rule",
    [
        clips_by_a_branch,
        uses_math_and_builtins,
        switches_for_good_on_the_data,
        changes_late,
        rebinds_data_and_keeps_a_queue,
        swaps_two_buffers,
        writes_through_views,
        reads_its_neighbours_in_place,
        uses_old_signatures,
        checks_types,
        looks_up_its_step,
        loops_on_the_data,
        mixes_ints_and_floats,
        catches_an_error,
        compares_with_true,
        assigns_by_a_mask,
        memoises,
        writes_a_literal,
        nests_tensors_behind_a_branch,
        has_a_default_behind_a_branch,
        bounds_its_queue_by_the_setting,
        swaps_a_method,
    ],
)
def test_is_followed(rule):
    for compiled, eager in zip(*both(rule), strict=True):
        assert (compiled.engine, compiled.why_eager, eager.message) == ("compiled", "", "")
        np.testing.assert_allclose(compiled.history, eager.history, rtol=1e-9, atol=1e-20)


def goes_through_numpy(p, g, lr, t, state):
    p.sub_(g, alpha=lr * float(np.tanh(g.numpy()).mean() ** 2))


def masks_by_the_data(p, g, lr, t, state):
    p.sub_(g, alpha=lr / (1 + len(g[g > 0])))


def draws_from_python(p, g, lr, t, state):
    p.sub_(g, alpha=lr * random.random())


def draws_from_numpy(p, g, lr, t, state):
    p.sub_(g, alpha=lr * np.random.rand())


def replays_the_global_generator(p, g, lr, t, state):
    torch.manual_seed(t)
    p.sub_(g * torch.rand_like(g), alpha=lr)


def counts_opaquely(p, g, lr, t, state):
    p.sub_(g, alpha=lr if next(state.setdefault("count", itertools.count())) < 30 else 0)


def branches_on_each_coordinate(p, g, lr, t, state):
    p.sub_(g, alpha=lr / (1 + sum(1 if value > 0 else 0 for value in g)))


def catches_everything(p, g, lr, t, state):
    with contextlib.suppress(BaseException):
        g = torch.linalg.solve(torch.eye(12, dtype=g.dtype) + g.outer(g) / 1e3, g)
    p.sub_(g, alpha=lr)


def hides_its_rate_in_a_partial(p, g, lr, t, state):
    if t > 2:
        p.sub_(state.setdefault("scale", functools.partial(torch.mul, lr / t))(g))


def lists_a_tensor(p, g, lr, t, state):
    p.sub_(g / g.new([g.norm(), 1.0]).sum(), alpha=lr)


def indexes_by_listed_tensors(p, g, lr, t, state):
    p.sub_(g / g[None][:, [g.argmax(), g.argmin()]].norm(), alpha=lr)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (catches_everything, "linalg"),
        (hides_its_rate_in_a_partial, "out of sight"),
        (lists_a_tensor, "leaves torch through new"),
        (indexes_by_listed_tensors, "leaves torch through __getitem__"),
        (goes_through_numpy, "test_recorder.py, line"),
        (masks_by_the_data, "shape that depends on the data"),
        (draws_from_python, "global generator"),
        (draws_from_numpy, "global generator"),
        (replays_the_global_generator, "global generator"),
        (counts_opaquely, "holds a count"),
        (branches_on_each_coordinate, "branches on the data too often"),
    ],
)
def test_is_handed_to_the_eager_engine(rule, reason):
    for compiled, eager in zip(*both(rule), strict=True):
        assert compiled.engine == "eager"
        assert reason in compiled.why_eager
        np.testing.assert_array_equal(compiled.history, eager.history)
    with pytest.raises(ob.InputError, match=reason):
        ob.run_optimizer(optimizer_of(rule), "sphere-12", engine="compiled")


CALLS = [0]


def counts_in_a_global(p, g, lr, t, state):
    CALLS[0] += 1
    p.sub_(g, alpha=lr if CALLS[0] < 500 else 0)


TOTAL = torch.zeros(())


def adds_to_a_global_tensor(p, g, lr, t, state):
    p.sub_(g / TOTAL.add_(g.norm()), alpha=lr)


SETTINGS, GENERATOR = types.SimpleNamespace(calls=0), np.random.default_rng(0)


def counts_in_a_namespace(p, g, lr, t, state):
    SETTINGS.calls += 1
    p.sub_(g, alpha=lr if SETTINGS.calls < 500 else 0)


def tosses_a_global_coin(p, g, lr, t, state):
    p.sub_(g, alpha=lr if GENERATOR.random() < 0.999 else 0)


def tosses_its_own_coin(p, g, lr, t, state):
    p.sub_(g, alpha=lr if state.setdefault("coin", random.Random(0)).random() < 0.999 else 0)


def reads_the_clock(p, g, lr, t, state):
    p.sub_(g * (1 + time.perf_counter() % 1e-3), alpha=lr)


def reads_the_clock_behind_a_branch(p, g, lr, t, state):
    if g.norm() > 1:
        reads_the_clock(p, g, lr, t, state)


def only_every(period):
    calls = 0

    def decorate(rule):
        def sometimes(*args):
            nonlocal calls
            calls += 1
            return None if calls % period else rule(*args)

        return sometimes

    return decorate


@only_every(50)
def counts_in_a_decorator(p, g, lr, t, state):
    p.sub_(g, alpha=lr)


def remembers_everything(p, g, lr, t, state):
    state.setdefault("all", []).append(t)
    p.sub_(g, alpha=lr)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (counts_in_a_global, "outside the optimizer, in CALLS"),
        (adds_to_a_global_tensor, "a tensor outside the optimizer's state"),
        (counts_in_a_decorator, "outside the optimizer, in calls"),
        (counts_in_a_namespace, "outside the optimizer, in SETTINGS"),
        (tosses_a_global_coin, "outside the optimizer, in GENERATOR"),
        (tosses_its_own_coin, "holds a generator"),
        (reads_the_clock, "two different results"),
        (reads_the_clock_behind_a_branch, "two different results"),
        (remembers_everything, "keeps growing"),
    ],
)
def test_hidden_or_endless_state_is_refused(rule, reason):
    run = Run(field.get_entry(optimizer_of(rule)), (), ob.get_task("sphere-12"), 0)
    assert reason in engine.why_not_compiled(run)
    assert (CALLS, TOTAL) == ([0], 0)


def test_only_the_runs_that_raise_leave_the_block():
    def takes_a_root(p, g, lr, t, state):
        p.sub_(g, alpha=lr * min(1, math.sqrt(g.norm().item() - 1)))

    compiled, eager = both(takes_a_root)
    assert {result.status for result in eager} == {"completed", "failed"}
    for found, expected in zip(compiled, eager, strict=True):
        assert (found.status, found.message) == (expected.status, expected.message)
        assert found.engine == ("eager" if expected.status == "failed" else "compiled")
        np.testing.assert_allclose(found.history, expected.history, rtol=1e-9)


def test_an_op_that_raises_on_one_runs_data_spares_the_others():
    def looks_up_its_progress(p, g, lr, t, state):
        travelled = state.setdefault("travelled", torch.zeros(1)).add_(lr)
        p.sub_(g * torch.ones(5)[travelled.long()], alpha=lr)

    compiled, eager = both(looks_up_its_progress)
    assert [result.engine for result in compiled] == ["compiled"] * 4 + ["eager"] * 2
    assert [result.status for result in compiled] == [result.status for result in eager]


def test_a_collectors_callback_is_no_part_of_the_step():
    def callback(phase, info):
        CALLS.append(CALLS.pop() + 1)

    gc.callbacks.append(callback)
    try:
        compiled, _ = both(clips_by_a_branch)
    finally:
        gc.callbacks.remove(callback)
        CALLS[0] = 0
    assert {result.engine for result in compiled} == {"compiled"}


def test_recording_leaves_no_trace():
    states = random.getstate(), torch.get_rng_state(), torch.get_num_threads()
    both(uses_math_and_builtins)
    assert not {"float", "int", "max", "min", "type"} & globals().keys()
    assert (math.__name__, sqrt, torch.Generator) == ("math", math.sqrt, torch._C.Generator)
    assert (random.getstate(), torch.get_num_threads()) == (states[0], states[2])
    assert torch.equal(torch.get_rng_state(), states[1])
