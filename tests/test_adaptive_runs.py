"""The adaptive search in whole sweeps, and what the tables say of it."""

import made_up
import numpy as np
import pytest
import torch
from sweeps import everything, note_runs

import optimizerbench as ob
from optimizerbench.ranking import Standings
from optimizerbench.report import sensitivity, tables
from optimizerbench.suite import read_suite

SUITE = {
    "tasks": ["sphere-4"],
    "optimizers": ["sgd"],
    "seeds": 2,
    "steps": 8,
    "offset": "vector",
    "tuning": {"budget": 14, "repeats": 2},
}
HERE = {"engine": "eager", "device": "cpu", "jobs": 0}
NET = """import torch
BATCH_SIZE = 4
def model():
    return torch.nn.Linear(3, 1)
def datasets():
    x = torch.arange(24.0).view(8, 3).sin()
    return x, x
def loss(model, batch):
    return (model(batch) - batch[:, :1]).square().mean()
"""


class Tiny(torch.optim.SGD):
    def __init__(self, params, lr=0.1, head_lr=0.5, wd=0.1, eps=0.5):
        super().__init__(params, (lr + head_lr) * 1e-9, weight_decay=wd)


def settings(results, task, name):
    return [trial.setting for search in results.searches(task, name) for trial in search.trials]


def test_each_method_has_its_own_defaults():
    def tuning(keys, **overrides):
        suite = read_suite({"tasks": "t", "optimizers": "o", "tuning": keys}, **overrides)
        return tuple(dict(suite.tuning).values())

    assert tuning({}) == ("adaptive", 32, 1, 5)
    assert tuning({"method": "random"}) == tuning({}, tuning={"method": "random"})
    assert tuning({"method": "random"}) == ("random", 8, 2, 1)
    assert tuning({"method": "random", "seeds": 3}, tuning={"method": "adaptive"})[1:] == (32, 3, 5)


def test_order_workers_and_a_second_command_change_nothing(tmp_path):
    names = ["sgd", "adam", "esgd"]
    first = everything(ob.run(SUITE, tmp_path / "a", optimizers=names, **HERE))
    other = ob.run(SUITE, tmp_path / "b", optimizers=names[::-1], **HERE | {"jobs": 2})
    assert everything(other) == first
    files = set(tmp_path.glob("a/runs/*/*"))
    for record in tmp_path.glob("a/cells/*"):
        record.unlink()
    assert everything(ob.run(SUITE, tmp_path / "a", optimizers=names, **HERE)) == first
    assert set(tmp_path.glob("a/runs/*/*")) == files


def test_decay_is_off_on_a_function_and_tuned_on_a_network_in_one_folder(tmp_path):
    (net := tmp_path / "net.py").write_text(NET)
    keys = {"tasks": ["sphere-4", str(net)], "optimizers": ["adam", "adamw"]}
    results = ob.run(SUITE, tmp_path / "out", tuning={"budget": 20}, **keys, **HERE)
    assert {s["weight_decay"] for s in settings(results, "sphere-4", "adamw")} == {0}
    assert results.flags("sphere-4")["adam"] == {"twin": "has the same losses as adamw"}
    decays = [s["weight_decay"] for s in settings(results, "net", "adamw")]
    assert min(decays) == 0 < max(decays)
    assert results.standings("sphere-4").correction == "Holm"
    assert results.standings("net").correction == "Benjamini-Hochberg"


def test_a_newcomer_gets_the_fields_budget_also_with_a_range(tmp_path):
    field = ob.run(SUITE, tmp_path / "field", **HERE)
    keys = {"against": field, "out": tmp_path / "out", **HERE}
    plain = ob.compare(Tiny, **keys).as_json()["newcomers"]["Tiny"]
    assert plain["untuned"] == {"eps": 0.5}
    for best in plain["tasks"]["sphere-4"]["best_settings"]:
        assert 1e8 < best["lr"] == best["head_lr"] < 4e8  # Sphere's best step is 0.5.
        assert best["wd"] == 0
    ranged = ob.compare(Tiny, space={"eps": [1, 2, 3]}, tasks=["sphere-4", "ackley-3"], **keys)
    assert ranged.settings_tried("Tiny") == ranged.settings_tried("sgd") == 14
    assert len({s["eps"] for s in settings(ob.load(tmp_path / "out"), "ackley-3", "Tiny")}) > 1


def test_the_runs_length_is_given_also_while_a_convention_is_found(tmp_path):
    class Paced(torch.optim.Optimizer):
        def __init__(self, params, total_steps, lr=0.1, eps=0.5):
            super().__init__(params, {"lr": lr / total_steps})

        def step(self, closure=None):
            closure()
            for p in self.param_groups[0]["params"]:
                p.data -= self.param_groups[0]["lr"] * p.grad

    paced = {"optimizer": Paced, "space": {"eps": {"kind": "scale"}}}
    results = ob.run(SUITE, tmp_path, optimizers=[paced], **HERE)
    tried = settings(results, "sphere-4", "Paced")
    assert {setting["total_steps"] for setting in tried} == {SUITE["steps"]}
    assert len({setting["eps"] for setting in tried}) > 2
    assert results.statuses("sphere-4", "Paced") == ["completed"] * 2


@pytest.mark.parametrize("method", ["adaptive", "random"])
def test_an_untuned_length_that_has_no_default_is_the_runs(tmp_path, method):
    (net := tmp_path / "net.py").write_text(NET)
    keys = {"tasks": ["sphere-4", str(net)], "space": {"num_iterations": {"tune": False}}}
    keys |= {"optimizers": ["ranger21"], "tuning": {"method": method, "budget": 2}}
    results = ob.run(SUITE, tmp_path / "out", **keys, **HERE)
    for task in results.tasks:
        assert {s["num_iterations"] for s in settings(results, task, "ranger21")} == {8}
        assert "failed" not in results.statuses(task, "ranger21")


def test_checks_use_tuning_seeds_of_their_own_search_within_the_budget(tmp_path, monkeypatch):
    runs = note_runs(monkeypatch, steps := 21)
    keys = {"tasks": ["rosenbrock-4"], "steps": steps, "tuning": {"budget": 32}}
    results = ob.run(SUITE, tmp_path, **keys, **HERE)
    assert sorted(run.seed for run in runs[-2:]) == [0, 1]
    for repeat in range(2):
        seeds = [run.seed for run in runs if run.seed // 1000 == 1000 + repeat]
        assert len(seeds) == len(results.searches("rosenbrock-4", "sgd")[repeat].trials) == 32
        assert len(set(seeds)) >= 5
    assert len(runs) == 2 * 32 + 2


def test_a_suite_that_ranks_by_final_loss_is_tuned_by_it(tmp_path):
    keys = {"tasks": ["rosenbrock-4"], "optimizers": ["adam", "lion"], "steps": 30}
    results = ob.run(SUITE, tmp_path, by="final", **keys, **HERE)
    search = results.searches("rosenbrock-4", "adam")[0]
    task = ob.get_task("rosenbrock-4", offset="vector")
    runs = (ob.run_optimizer("adam", task, [1_000_000], 30, t.setting) for t in search.trials)
    assert search.winner == search.trials[np.argmin([run[0, -1] for run in runs])].setting
    assert results.ranking() == results.ranking(by="final")
    assert "by final loss" in ob.table_of(results).title
    with pytest.raises(ob.InputError, match="whole histories"):
        read_suite(SUITE, by="final", aggregate="mean-history")


def test_a_budget_too_small_to_bracket_is_flagged(tmp_path):
    small = ob.run(SUITE, tmp_path, optimizers=[Tiny], tuning={"budget": 4}, **HERE)
    edge = "the best lr is the highest that was tried in 2 of 2 searches"
    assert small.flags("sphere-4") == {"Tiny": {"edge": edge}}
    assert ob.run(SUITE, tmp_path, optimizers=[Tiny], **HERE).flags("sphere-4") == {}


def test_the_sensitivity_chart_has_its_valley_at_the_best_step_size(tmp_path):
    results = ob.run(SUITE, tmp_path, space={"momentum": 0}, **HERE)
    keyword, points, _ = sensitivity.sensitivity(results, "sphere-4", "sgd")
    values, shares, losses = np.transpose(points)
    assert keyword == "lr"
    assert values[shares.argmax()] == values[losses.argmin()] == pytest.approx(10 ** (-1 / 3))


@pytest.mark.parametrize(("method", "scope"), [("grid", "this grid"), ("tpe", "this one search")])
def test_one_search_says_what_its_intervals_hold_for(tmp_path, method, scope):
    field = {"t-1": made_up.field("ab", 3, 5)}
    results = made_up.write(tmp_path, field, tuning={"method": method})
    assert f"holds for {scope} alone" in ob.table_of(results).notes[0]


def test_level_with_leaves_out_a_place_between_that_differs():
    order = np.array([[0, 1, 2, 3, 4], [3, 0, 1, 2, 4]] * 3)
    standings = Standings("abcde", [order[:, :, None] < order[:, None]])
    standings.level_with = lambda name: ["a", "c", "d"]
    assert standings.place == {"b": 1, "a": 2, "c": 2, "d": 4, "e": 5}
    assert tables.level_places(standings, "a") == "2 to 4"
    standings.level_with = lambda name: ["b", "d", "e"]
    assert tables.level_places(standings, "d") == "1, 4 to 5"
    standings.level_with = lambda name: ["b", "a"]  # The second place is also c's.
    assert tables.level_places(standings, "b") == "1"
