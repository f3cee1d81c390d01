import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import optimizerbench as ob
from optimizerbench.ranking import beats, final_ranking, mean_log_loss

INF, NAN = math.inf, math.nan
LOSSES = [0, 1e-45, -1e-45, 1, 1 + 5e-6, 1 + 2e-5, -1, -1 - 5e-6, -1 - 2e-5, 2, 3e38, INF, NAN]
FIELDS = arrays(
    np.float32,
    st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(1, 70)),
    elements=st.sampled_from([np.float32(loss) for loss in LOSSES]),
)


@pytest.mark.parametrize(
    ("histories", "expected"),
    [
        ([[1, 1, 9], [2, 2, 0], [3, 3, 10]], [2, 1, 0]),
        ([[1, 2], [2, 1], [3, 3]], [1.5, 1.5, 0]),
        ([[1, 2, 3], [2, 3, 1], [3, 1, 2]], [1, 1, 1]),
        ([[0, INF, INF], [1e30, 1e30, 1e30], [0, 0, NAN]], [0, 1, 2]),
        ([[INF, INF], [NAN, -INF]], [0.5, 0.5]),
        ([[1, 1], [1 + 9e-6, 1 + 9e-6], [1 + 18e-6, 1 + 18e-6]], [1.5, 1, 0.5]),
        ([[5]], [0]),
    ],
    ids=["most steps", "tie", "cycle", "diverged", "not finite", "tolerance", "alone"],
)
def test_cases_worked_by_hand(histories, expected):
    named = {str(place): [losses] for place, losses in enumerate(histories)}
    assert list(ob.average_ranks(named).values()) == expected


def test_no_tolerance_is_the_literal_rule():
    assert ob.average_ranks({"a": [[1.0]], "b": [[1 + 1e-15]]}, 0) == {"a": 1, "b": 0}


def test_the_two_readings_can_disagree():
    histories = {"a": [[1], [1], [1], [100]], "b": [[2], [2], [2], [2]]}
    assert ob.average_ranks(histories) == {"a": 0.75, "b": 0.25}
    assert ob.average_ranks(histories, aggregate="mean-history") == {"a": 0, "b": 1}


def test_equal_ranks_go_by_name():
    assert final_ranking({"c": 1.5, "b": 1.5, "z": 0}) == {"z": 0, "b": 1, "c": 2}


def test_mean_log_loss_is_finite_and_prefers_late_divergence():
    histories = np.array([[[1, math.e**2, math.e]], [[1, 1, INF]], [[1, INF, INF]], [[0, 0, 0]]])
    exact, late, early, zero = mean_log_loss(histories)
    assert exact == pytest.approx(1)
    assert -INF < zero < exact < late < early < INF


@pytest.mark.parametrize(
    "arguments", [({"a": [[1, 2]], "b": [[1]]},), ({"a": [[]]},), ({"a": [[1]]}, -1)]
)
def test_bad_input_is_refused(arguments):
    with pytest.raises(ob.InputError):
        ob.average_ranks(*arguments)


def plain_beats(a, b, tolerance):
    score = 0
    for pair in zip(a.tolist(), b.tolist(), strict=True):
        x, y = (loss if math.isfinite(loss) else INF for loss in pair)
        if not math.isclose(x, y, rel_tol=tolerance):
            score += 1 if x < y else -1
    return score > 0


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(FIELDS, st.sampled_from([0, 1e-5, 0.3]))
def test_properties(histories, tolerance):
    seeds = histories.swapaxes(0, 1)
    expected = [[[plain_beats(a, b, tolerance) for b in seed] for a in seed] for seed in seeds]
    assert beats(histories, tolerance).tolist() == expected
    once = [[[plain_beats(a[:1], b[:1], tolerance) for b in seed] for a in seed] for seed in seeds]
    assert beats(histories[..., :1], tolerance).tolist() == once
    named = dict(zip("abcde", histories, strict=False))
    ranks = ob.average_ranks(named, tolerance)
    assert ranks == ob.average_ranks(dict(reversed(named.items())), tolerance)
    assert np.mean(list(ranks.values())) == pytest.approx((len(named) - 1) / 2)


def test_a_field_of_many_blocks_equals_a_broadcast():
    histories = np.random.default_rng(0).integers(0, 9, (77, 1, 1001)).astype(np.float32)
    lower = (histories < histories.swapaxes(0, 1)).sum(-1)
    assert (beats(histories)[0] == (lower > lower.T)).all()


def test_long_histories_overflow_no_counter():
    histories = np.random.default_rng(0).integers(1, 4, (9, 2, 4500)).astype(np.float32)
    histories[0], histories[1, :, :2300] = 0.5, 0.25
    lower = (histories[:, None] < histories).sum(-1).transpose(2, 0, 1)
    assert (beats(histories) == (lower > lower.swapaxes(1, 2))).all()
