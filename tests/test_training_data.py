"""The shipped training tasks and their data, apart from the harness."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from build_data import halved, word_ranks
from plain_training import OPTIMIZERS, load, plain_training

TASKS = Path(__file__).parents[1] / "tasks"
NAMES = ["words", "words_large", "fashion", "autoencoder"]


@pytest.fixture(params=NAMES)
def task(request, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield load(TASKS / f"{request.param}.py")
    for name in NAMES:
        sys.modules.pop(name, None)


def test_no_validation_input_is_trained_on(task):
    inputs = [data[0] if isinstance(data, tuple) else data for data in task.datasets()]
    train, validation = [{row.tobytes() for row in rows.numpy()} for rows in inputs]
    assert validation
    assert train.isdisjoint(validation)


def test_a_few_steps_lower_the_validation_loss(task):
    with torch.random.fork_rng(devices=[]):
        _, (early, late) = plain_training(
            task, task.datasets(), OPTIMIZERS["adamw"], lr=0.01, seed=0, steps=20, points=2
        )
    assert late < early


@pytest.mark.parametrize("task", ["words"], indirect=True)
def test_the_language_model_cannot_see_ahead(task):
    with torch.random.fork_rng(devices=[]):
        model = task.model()
    tokens = torch.arange(task.CONTEXT).repeat(2, 1)
    tokens[1, 9] = 100
    first, second = model(tokens)
    torch.testing.assert_close(first[:9], second[:9])
    assert not torch.allclose(first[10], second[10])


def test_words_are_ranked_by_frequency_without_verse_labels():
    assert word_ranks("Ge1:1 Light, and day.\n1Sm2:3 And night.\n").tolist() == [
        *[2, 3, 0, 4, 1],
        *[0, 5, 1],
    ]


def test_a_pixel_is_the_rounded_mean_of_four():
    image = np.zeros((28, 28), dtype=np.uint8)
    image[2:4, 4:6] = [[255, 255], [255, 1]]
    small = halved(image)[0]
    assert small[1, 2] == small.sum() == 192


def test_the_data_take_at_most_6_mb():
    assert sum(file.stat().st_size for file in (TASKS / "data").iterdir()) <= 6e6
