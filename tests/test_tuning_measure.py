"""A search goes by the measure that its cell is ranked by."""

import math

import numpy as np
import pytest

import optimizerbench as ob
from optimizerbench.ranking import mean_log_loss

TASK = """import torch
BATCH_SIZE = 2
def model():
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)
    return line
def datasets():
    return torch.full((4, 1), 1.0), torch.full((4, 1), 0.25)
def loss(model, batch):
    return (model(torch.ones_like(batch)) - batch).square().mean() + {shift}
"""
"""Training pulls the weight to 1, and the validation loss is lowest a quarter of the way there."""
RATES = [0.0001, 0.003, 0.014, 0.1, 0.4]
STEPS = 10


@pytest.mark.parametrize("shift", [1, -5])
@pytest.mark.parametrize("method", ["grid", "random", "tpe", "adaptive"])
def test_a_training_task_is_tuned_by_its_final_validation_loss(tmp_path, method, shift):
    def by_hand(lr):
        return (0.75 - (1 - 2 * lr) ** STEPS) ** 2 + shift

    (task := tmp_path / "line.py").write_text(TASK.format(shift=shift))
    sgd = {"optimizer": "sgd", "fixed": {"momentum": 0, "weight_decay": 0}, "space": {"lr": RATES}}
    tuning = {"method": method, "budget": 4, "seeds": 2, "repeats": 1}
    suite = {"tasks": [str(task)], "optimizers": [sgd], "seeds": 1, "steps": STEPS}
    (search,) = ob.run(suite, tmp_path / "out", tuning=tuning, jobs=0).searches("line", "sgd")
    scores = {trial.setting["lr"]: trial.mean_log_loss for trial in search.trials}
    assert search.winner["lr"] == min(scores, key=by_hand) != max(scores)
    assert sorted(scores, key=scores.get) == sorted(scores, key=by_hand)
    if shift > 0:
        assert scores == pytest.approx({lr: math.log(by_hand(lr)) for lr in scores}, abs=1e-5)


def test_a_lower_loss_has_a_lower_score_also_at_zero_and_below():
    losses = np.float32([-3e38, -2, -1, -1e-30, 0, 1e-30, 1, np.inf])
    scores = mean_log_loss(losses[:, None, None])
    assert np.isfinite(scores).all()
    assert (np.diff(scores) > 0).all()
