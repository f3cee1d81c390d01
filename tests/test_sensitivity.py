"""The sensitivity chart of the adaptive search, on made-up losses whose checks are known."""

import math
from types import SimpleNamespace

import pandas as pd

import optimizerbench as ob
from optimizerbench import field
from optimizerbench.experiment.adaptive import Outcome, propose
from optimizerbench.field.kinds import adaptive_space
from optimizerbench.report.sensitivity import sensitivity
from optimizerbench.results.searches import best_setting
from optimizerbench.results.store import Search, Trial


def searched(optimizer, budget, repeat, loss):
    """Return a stored search, its details, and how many of its trials ran on its own seed."""
    space, losses, own = adaptive_space(field.get_entry(optimizer), 100), {}, 0
    rounds = propose(
        space, budget, repeat, lambda: {s: Outcome(v == math.inf, 0, v) for s, v in losses.items()}
    )
    try:
        while True:
            for setting, seeds in next(rounds).items():
                losses[setting] = loss(dict(setting)["lr"], seeds)
                own += not seeds
    except StopIteration as end:
        winner = dict(end.value)
    trials = [
        Trial(setting=dict(s), rank=sum(v < o for o in losses.values()), mean_log_loss=min(v, 89))
        for s, v in losses.items()
    ]
    details = {
        "space": {axis.name: axis.values for axis in space.axes},
        "kinds": {axis.name: axis.kind for axis in space.axes},
    }
    return Search(winner=winner, trials=trials, checks=len(trials) - own), details, own


def cliff(lr, seeds):
    """Other seeds have far lower losses, and a lower limit of stability."""
    return math.inf if lr > (0.7 if seeds else 1) else -math.log(lr) - 20 * bool(seeds)


def test_a_stored_search_counts_the_trials_that_ran_on_other_seeds(tmp_path):
    tuning = {"budget": 20, "repeats": 1}
    suite = {"tasks": "sphere-4", "optimizers": "sgd", "seeds": 1, "steps": 200, "tuning": tuning}
    results = ob.run(suite, tmp_path, jobs=0, engine="eager")
    [search] = results.searches("sphere-4", "sgd")
    runs = pd.concat(map(pd.read_parquet, tmp_path.rglob("*.parquet")))
    on_its_own_seed = runs.seed.value_counts().max()
    assert len(search.trials) - search.checks == on_its_own_seed < 20


def test_the_chart_has_no_check_and_marks_a_winner_that_is_no_trial():
    search, details, own = searched("sgd", 32, 0, cliff)
    assert search.winner not in [trial.setting for trial in search.trials]
    results = SimpleNamespace(
        manifest=SimpleNamespace(optimizers={"sgd": SimpleNamespace(details=details)}),
        searches=lambda task, name: [search],
        suite=SimpleNamespace(dtype="float32"),
    )
    _, points, chosen = sensitivity(results, "task", "sgd")
    best = math.exp(min(trial.mean_log_loss for trial in search.trials[:own]))
    assert min(point.loss for point in points) == best == chosen.loss
    assert (chosen.value, chosen.share > 95) == (search.winner["lr"], True)


def test_a_winner_with_no_score_loses_a_tie():
    trials = [Trial(setting={"lr": 1.0}, rank=0, mean_log_loss=5)]
    searches = [Search(winner={"lr": lr}, trials=trials) for lr in (0.8, 1.0)]
    assert best_setting(searches) == ((("lr", 1.0),), 1)
