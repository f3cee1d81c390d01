import numpy as np
import pytest

from optimizerbench import InputError
from optimizerbench.experiment.search import propose
from optimizerbench.field.space import space_of
from optimizerbench.records import Code, Entry


def entry(fixed=(), space=None, **defaults):
    return Entry("x", Code("0", ""), fixed=fixed, defaults=defaults, space=space or {})


def axes(*arguments):
    return {axis.name: list(axis.values) for axis in space_of(*arguments).axes}


ADAM = space_of(entry(lr=1e-3, betas=(0.9, 0.999), eps=1e-8))


def test_the_articles_values():
    found = axes(entry(lr=None, betas=(0.9, 0.99, 0.995, None), sigma=1, p=0.1, update_period=9))
    g = np.geomspace(1e-3, 0.99, 3)
    assert found.pop("betas[3]") == [None]
    assert found == {
        "betas[0]": pytest.approx(1 - g ** (1 / 3)),
        "betas[1]": pytest.approx(1 - g ** (1 / 1.5)),
        "betas[2]": pytest.approx(1 - g),
        "lr": pytest.approx(np.geomspace(1e-4, 128, 16)),
        "p": [1, 2],
        "sigma": [0.01, 0.5075, 1.005, 1.5025, 2],
        "update_period": [2],
    }
    assert ADAM.size == 144
    assert dict(ADAM.setting((0, 0, 15))) == {"betas": (0.9, 0.999), "lr": 128}


def test_separate_betas_are_tuned_like_the_pair():
    separate = space_of(entry(lr=1, beta1=0.9, beta2=0.999))
    assert [axis.values for axis in separate.axes] == [axis.values for axis in ADAM.axes]
    assert axes(entry(beta1=None)) == {}


def test_the_more_particular_rule_wins():
    quirky = entry(space={"max_lr": {"like": "lr"}, "lr": {"tune": False}}, lr=1, max_lr=1, eps=0)
    assert axes(quirky, {"lr": [1, 2], "absent": 3}) == {"max_lr": [1, 2]}
    assert axes(quirky, {}, {"max_lr": 5, "eps": [0, 1]}) == {"eps": [0, 1], "max_lr": [5]}
    assert axes(entry(fixed=(("lr", 1),), lr=1), {"lr": [1, 2]}) == {}


def test_a_flat_list_is_one_value_of_a_tuple():
    pair = entry(betas=(0.9, 0.99))
    assert axes(pair, {"betas": [0.5, 0.5]}) == {"betas": [(0.5, 0.5)]}
    assert axes(pair, {"betas": [[0, 1], [1, 0]]}) == {"betas": [(0, 1), (1, 0)]}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"geomspac": [1, 2, 3]}, "geomspace"),
        ({"geomspace": [0, 1, 3]}, "from 0 to 1"),
        ({"linspace": [0, 1]}, "COUNT"),
        ({"like": "lr"}, "circle"),
        ({"like": "sigm"}, "sigma"),
        ([], "expected"),
        (float("nan"), "nan"),
    ],
)
def test_bad_rules_are_named(rule, cause):
    with pytest.raises(InputError, match=cause):
        space_of(entry(lr=1), {"lr": rule})


def offered(method, budget, repeat=0, space=ADAM):
    proposals = propose(space, method, budget, repeat)
    points = list(batch := next(proposals))
    while True:
        try:
            batch = proposals.send([abs(point[-1] - 11) for point in batch])
        except StopIteration:
            return points
        points += batch


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_budget_is_that_many_distinct_settings(method):
    points = offered(method, 8)
    assert len(set(points)) == len(points) == 8
    assert points == offered(method, 8) != offered(method, 8, repeat=1)
    assert offered(method, 500) == offered("grid", 1)
    assert len(set(offered(method, 15, space=space_of(entry(lr=1))))) == 15


def test_a_larger_budget_keeps_the_draws():
    assert offered("random", 20)[:8] == offered("random", 8)


def test_tpe_follows_its_scores():
    def distance(method):
        return np.mean([abs(p[-1] - 11) for r in range(3) for p in offered(method, 24, r)[10:]])

    assert distance("tpe") < 0.7 * distance("random")
