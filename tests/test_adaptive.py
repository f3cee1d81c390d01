"""The adaptive search on made-up losses, and the spaces that it is given."""

import inspect
import math
import random
from statistics import NormalDist

import numpy as np
import pytest
import torch

from optimizerbench import InputError, field
from optimizerbench.engine import schedules
from optimizerbench.experiment.adaptive import Outcome, propose
from optimizerbench.field.kinds import adaptive_space, kinds_of
from optimizerbench.field.space import space_of

STEPS = 321


def space(optimizer, **own):
    return adaptive_space(field.get_entry(optimizer), STEPS, own=own)


def kinds(found):
    return {axis.name: axis.kind or axis.values for axis in found.axes}


def searched(found, loss, budget=14, repeat=0):
    """Return the winner, and the rounds that led to it. A loss may take its set of `seeds`."""
    takes_seeds = "seeds" in inspect.signature(loss).parameters
    losses, rounds = {}, []
    proposals = propose(
        found, budget, repeat, lambda: {s: Outcome(v == math.inf, 0, v) for s, v in losses.items()}
    )
    try:
        while True:
            rounds.append(next(proposals))
            for setting, seeds in rounds[-1].items():
                losses[setting] = loss(**dict(setting), **{"seeds": seeds} if takes_seeds else {})
    except StopIteration as end:
        return dict(end.value), [[dict(setting) for setting in each] for each in rounds]


def bowl(best):
    return lambda lr, **_: math.log10(lr / best) ** 2


def tried(rounds):
    return [setting for each in rounds for setting in each]


@pytest.mark.parametrize("budget", [1, 2, 3, 4, 5, 8, 14, 64])
def test_every_space_gets_the_budget_in_distinct_settings(budget):
    lists = {"lr": [1, 2, 3, 4, 5], "eps": [*range(13)], "betas": [0.9, 0.9], "weight_decay": 0}
    spaces = [*map(space, ["fromage", "adam", "adan", "es-esgd"]), space("adam", **lists)]
    for found in [*spaces, space("adam", lr=1.0)]:
        winner, rounds = searched(found, bowl(1), budget)
        assert len({str(setting) for setting in tried(rounds)}) == len(tried(rounds)) == budget
        assert winner in tried(rounds)
        assert len(rounds) <= 11


def test_a_repeat_is_the_same_again_and_has_its_own_values():
    first, again, other = (searched(space("adam"), bowl(1), repeat=r)[1] for r in (0, 0, 1))
    assert first == again
    assert not {s["lr"] for s in tried(first)} & {s["lr"] for s in tried(other)}


@pytest.mark.parametrize(("budget", "error"), [(14, 0.3), (64, 0.03)])
@pytest.mark.parametrize("best", [1e-13, 1e-7, 0.01, 0.016, 1e3, 1e11])
def test_the_best_step_size_is_found_and_bracketed_wherever_it_lies(best, budget, error):
    errors = []
    for repeat in range(20):
        winner, rounds = searched(space("adam"), bowl(best), budget, repeat)
        steps = [setting["lr"] for setting in tried(rounds)]
        assert min(steps) < winner["lr"] < max(steps)
        errors.append(abs(math.log10(winner["lr"] / best)))
    assert np.median(errors) < error


@pytest.mark.parametrize("budget", [8, 14, 27])
@pytest.mark.parametrize("best", [1e-8, 1e-3, 0.1, 1e2, 1e6])
def test_at_a_small_budget_the_step_size_costs_the_same_wherever_it_lies(best, budget):
    def loss(lr, **_):  # Far below the best step size, nothing moves.
        return bowl(best)(lr) if lr > best else min(bowl(best)(lr), 9)

    for repeat in range(20):
        settings = tried(searched(space("adam").without_decay(), loss, budget, repeat)[1])
        assert all(setting["betas"] == (0.9, 0.999) for setting in settings[:8])
        errors = sorted(abs(math.log10(setting["lr"] / best)) for setting in settings[:8])
        assert errors[0] < 0.21
        assert errors[2] < 0.61
        assert budget == 8 or any(s["betas"] != (0.9, 0.999) for s in settings[8:11])


@pytest.mark.parametrize("budget", [14, 32, 64])
def test_a_narrow_valley_beside_a_long_plateau_is_found(budget):
    def loss(lr):
        return 1 if lr < 1e5 else abs(math.log10(lr / 1e6))

    for repeat in range(20):
        assert loss(**searched(space("fromage"), loss, budget, repeat)[0]) < 0.25


@pytest.mark.parametrize("best", [1e-12, 1e10])
def test_it_leaves_a_range_in_which_all_diverge_or_none_moves(best):
    def loss(lr, **_):
        return math.inf if lr > 3 * best else min(bowl(best)(lr), 16)

    for repeat in range(10):
        assert 0.03 < searched(space("sgd"), loss, repeat=repeat)[0]["lr"] / best < 3


def test_a_step_size_that_ceases_to_matter_does_not_end_at_an_edge():
    for loss in (lambda lr, **_: 1 / min(lr, 5), lambda **_: 1):
        winner, rounds = searched(space("fromage"), loss)
        steps = [setting["lr"] for setting in tried(rounds)]
        assert min(steps) < winner["lr"] < max(steps)


def test_a_winner_keeps_its_distance_from_divergence():
    for repeat in range(20):
        winner, _ = searched(space("sgd"), lambda lr, **_: -lr if lr < 1 else math.inf, 64, repeat)
        assert 0.6 < winner["lr"] < 1 / 1.2


@pytest.mark.parametrize(("budget", "share"), [(14, 0.1), (32, 0.03), (64, 0.01)])
def test_a_winner_seldom_diverges_where_the_limit_varies_with_the_seed(budget, share):
    """A margin from the limit of one seed alone would leave about a quarter."""
    limits, winners = NormalDist(0, 0.1), []
    for repeat in range(100):

        def loss(lr, seeds, repeat=repeat):
            limit = limits.inv_cdf(random.Random(f"{repeat} {seeds}").random())
            return -lr if math.log10(lr) < limit else math.inf

        winner, rounds = searched(space("fromage"), loss, budget, repeat)
        assert len({setting["lr"] for setting in tried(rounds)}) == len(tried(rounds)) == budget
        assert len(rounds) <= 11
        winners.append(math.log10(winner["lr"]))
    assert np.mean([limits.cdf(winner) for winner in winners]) < share
    assert np.median(winners) > -0.4


def test_where_a_smaller_step_size_is_no_cure_another_setting_wins():
    def loss(lr, momentum, seeds, **_):
        fails = not 0.2 < lr < 5 or (seeds and momentum)
        return math.inf if fails else bowl(1)(lr) - min(momentum, 0.1) + (momentum > 0.9)

    found = space("sgd", momentum=[0, 0.5, 0.95]).without_decay()
    for repeat in range(10):
        winner, rounds = searched(found, loss, 64, repeat)
        stable = min(loss(**setting, seeds=1) for setting in tried(rounds[:-3]))
        assert loss(**winner, seeds=1) == stable < math.inf


def test_a_lucky_setting_among_diverging_ones_does_not_win():
    def loss(lr):
        return math.inf if lr > 2 or (lr > 1 and math.sin(1e4 * lr) > 0) else -lr

    winners = [searched(space("fromage"), loss, 64, repeat)[0]["lr"] for repeat in range(20)]
    assert 0.6 < np.median(winners) < 1.2


def test_a_winner_whose_neighbours_both_diverge_gives_way():
    seen = []

    def loss(lr):
        seen.append(lr)
        return math.inf if lr > 1 or len(seen) > 12 else -lr

    for repeat in range(10):
        seen.clear()
        assert searched(space("fromage"), loss, 14, repeat)[0]["lr"] < min(seen[-2:])


def test_a_momentum_that_is_off_by_default_is_tried_off_and_on():
    _, rounds = searched(space("sgd"), bowl(1))
    assert {0, 0.9} < {setting["momentum"] for setting in tried(rounds)}


def test_the_defaults_are_tried_and_then_improved_on():
    def loss(lr, betas, weight_decay):
        rates = math.log10((1 - betas[0]) / 0.5) ** 2 + math.log10((1 - betas[1]) / 0.05) ** 2
        return bowl(1)(lr) + rates + abs(math.log10(weight_decay / 0.1 + 0.01))

    found = [searched(space("adamw"), loss, 64, repeat) for repeat in range(10)]
    for _, rounds in found:
        assert {(s["betas"], s["weight_decay"]) for s in rounds[0]} == {((0.9, 0.999), 0)}
        assert all(0 <= beta < 1 for setting in tried(rounds) for beta in setting["betas"])
    at_defaults = loss(1, (0.9, 0.999), 0)
    assert np.median([loss(**winner) for winner, _ in found]) < at_defaults / 10


def test_a_users_values_are_the_only_ones_tried():
    found = space("adam", lr={"geomspace": [1e-3, 1, 4]}, eps=[1e-8, 1e-4], weight_decay=0.5)
    winner, rounds = searched(found, lambda lr, eps, **_: -lr - eps, 32)
    assert {s["lr"] for s in tried(rounds)} == {0.001, 0.01, 0.1, 1}
    assert {(s["eps"], s["weight_decay"]) for s in tried(rounds)} == {(1e-8, 0.5), (1e-4, 0.5)}
    assert (winner["lr"], winner["eps"]) == (1, 1e-4)


class Mine(torch.optim.Optimizer):
    def __init__(
        self,
        params,
        total_steps,
        learning_rate=0.02,
        momentum=0,
        vector_lr=3e-4,
        min_lr=2e-4,
        lr_decay=0.5,
        vector_wd=0.1,
        wd=0.01,
        num_steps=5,
        rho=0.05,
        alpha=0.99,
        eps=1e-8,
        nesterov=True,
    ):
        super().__init__(params, {})

    def step(self):
        pass


def test_a_users_optimizer_needs_no_flags():
    found = space(Mine)
    assert kinds(found) == {
        "alpha": "rate",
        "learning_rate": "step size",
        "momentum": "momentum",
        "rho": "scale",
        "total_steps": (STEPS,),
        "vector_wd": (0,),
        "wd": "weight decay",
    }
    for setting in tried(searched(found.without_decay(), lambda **_: 0)[1]):
        assert setting["wd"] == 0
        assert setting["vector_lr"] == setting["learning_rate"]
        assert setting["min_lr"] == pytest.approx(setting["learning_rate"] / 100)


def test_adam_and_adamw_are_offered_the_same_on_a_function():
    adam, adamw = (
        tried(searched(space(name).without_decay(), bowl(1))[1]) for name in ("adam", "adamw")
    )
    assert [setting | {"weight_decay": 0} for setting in adam] == adamw


def test_the_whole_field_has_one_step_size_and_no_decay_on_a_function():
    for entry in map(field.get_entry, field.fields()["all"]):
        found = adaptive_space(entry, STEPS).without_decay()
        assert entry.skip or list(kinds(found).values()).count("step size") == 1, entry.name
        assert found.keywords <= entry.defaults.keys()
        given = entry.defaults | dict(found.middle)
        names = "weight_decay", "weight_decay_1d", "adamw_wd", "lambd", "norm_loss_factor"
        assert entry.name == "bsam" or not any(map(given.get, names)), entry.name
        assert given.get("num_iterations", STEPS) == STEPS


def test_a_subclass_gets_the_rules_of_its_parent():
    from pytorch_optimizer import SCION

    class Child(SCION):
        pass

    assert kinds(space(Child))["momentum"] == kinds(space("scion"))["momentum"] == "share"


def test_a_schedule_scales_every_second_step_size():
    class Child(torch.optim.SGD):
        def __init__(self, params, lr=0.1, head_lr=0.5):
            super().__init__(params, lr)

    assert field.get_entry(Mine, fixed={"total_steps": 5}).recipe.step_sizes == ("vector_lr",)
    assert field.get_entry(Child).recipe.step_sizes == ("head_lr",)
    inner = kinds_of(dict.fromkeys(schedules.INNER_STEP_SIZES, 0.1))
    assert inner == dict.fromkeys(schedules.INNER_STEP_SIZES, "second step size")


@pytest.mark.parametrize("make", [space_of, lambda entry, own: adaptive_space(entry, 1, own=own)])
def test_one_keyword_can_be_tied_to_another(make):
    adam, tie = field.get_entry("adam"), {"same_as": "lr", "times": 0.1}
    setting = dict(make(adam, own={"eps": tie}).middle)
    assert setting["eps"] == pytest.approx(setting["lr"] / 10)
    assert dict(make(adam, own={"eps": tie, "lr": {"tune": False}}).middle)["eps"] == 1e-4


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"eps": {"same_as": "lrr"}}, "'lr'"),
        ({"eps": {"same_as": "eps"}}, "itself tied"),
        ({"eps": {"same_as": "lr", "time": 2}}, "'times'"),
        ({"eps": {"same_as": "betas", "times": 2}}, "2 times"),
        ({"eps": {"kind": "scal"}}, "'scale'"),
        ({"amsgrad": {"kind": "rate"}}, "its default, False"),
    ],
)
def test_bad_rules_are_named(own, cause):
    with pytest.raises(InputError, match=cause):
        space("adam", **own)


def test_a_grid_refuses_a_kind():
    with pytest.raises(InputError, match="only the adaptive search"):
        space_of(field.get_entry("adam"), {"eps": {"kind": "scale"}})
