import math

import benchmark_ranking
import numpy as np
import pytest
from scipy import stats

from optimizerbench.ranking import Standings, beats, measures, statistics

INF = math.inf


def simulated(rng, skill, seeds=100, repeats=10, luck=1.0):
    """Ranks of normal scores, where the seeds of a search share its luck."""
    searches = luck * rng.standard_normal((repeats, len(skill)))[np.arange(seeds) % repeats]
    scores = skill + searches + 0.3 * rng.standard_normal((seeds, len(skill)))
    return scores.argsort(1).argsort(1).astype(float)


def true_ranks(skill, luck):
    gaps = (skill[:, None] - skill) / math.sqrt(2 * (luck**2 + 0.3**2))
    return stats.norm.cdf(gaps).sum(1) - 0.5


@pytest.mark.parametrize(("repeats", "luck"), [(10, 1.0), (1, 0.0)])
def test_intervals_cover_the_truth(repeats, luck):
    rng, skill = np.random.default_rng(0), np.linspace(0, 3, 62)
    trials = [simulated(rng, skill, repeats=repeats, luck=luck) for _ in range(200)]
    errors = [abs(trial.mean(0) - true_ranks(skill, luck)) for trial in trials]
    covered = np.mean(errors <= np.array([statistics.margins(t, repeats) for t in trials]))
    print(f"coverage {covered:.3f}")
    assert 0.90 <= covered <= 0.98
    if luck:
        assert np.mean(errors <= np.array([statistics.margins(t) for t in trials])) < 0.6


@pytest.mark.parametrize(
    ("n", "seeds", "repeats"),
    [(62, 100, 10), (10, 100, 10), (10, 100, 1), (7, 20, 2), (2, 100, 10), (2, 100, 1), (2, 2, 1)],
)
def test_identical_optimizers_are_seldom_told_apart(n, seeds, repeats):
    rng = np.random.default_rng(0)
    trials = (simulated(rng, np.zeros(n), seeds, repeats, repeats > 1) for _ in range(1000))
    rate = np.mean([(statistics.p_values(trial, repeats) < 0.05).any() for trial in trials])
    print(f"told apart {rate:.3f}")
    assert rate <= 0.05


@pytest.mark.parametrize("n", [3, 4, 7])
def test_one_test_on_five_searches_holds_its_level_in_a_small_field(n):
    rng = np.random.default_rng(0)
    trials = (simulated(rng, np.zeros(n), 100, 5, luck=0.3) for _ in range(2000))
    assert np.mean([statistics.paired_tests(t, 5)[0, 1:] < 0.05 for t in trials]) <= 0.05


@pytest.mark.parametrize(("repeats", "errors"), [(1, 6), (10, 10)])
def test_a_real_gap_is_found(repeats, errors):
    """Six groups of ten equals, each that many standard errors of a difference above the last."""
    rng, units = np.random.default_rng(0), 100 if repeats == 1 else repeats
    means = np.arange(60) // 10 * errors * math.sqrt(2 / units)
    trials = (means + rng.standard_normal((units, 60))[np.arange(100) % units] for _ in range(100))
    found = np.mean([statistics.p_values(t, repeats).diagonal(10) < 0.05 for t in trials])
    print(f"found {found:.3f}")
    assert found >= 0.9


def test_intervals_and_tests_equal_scipy():
    sample = np.random.default_rng(1).normal([0, 3, 9], 4, (30, 3))
    means = sample.reshape(5, 6, 3).mean(0)
    high = stats.ttest_1samp(means, 0).confidence_interval().high
    assert statistics.margins(sample, 6) == pytest.approx(high - means.mean(0))
    raw = stats.ttest_rel(means[:, [0, 0, 1]] + 1 / 6, means[:, [1, 2, 2]]).pvalue
    assert statistics.paired_tests(sample, 6)[[0, 0, 1], [1, 2, 2]] == pytest.approx(raw)
    found = statistics.p_values(sample, 6)
    assert found[[0, 0, 1], [1, 2, 2]] == pytest.approx(
        statistics.holm(raw).clip(statistics.friedman(means))
    )
    assert (found == found.T).all()


def test_friedman_equals_scipy():
    sample = stats.rankdata(np.random.default_rng(0).integers(0, [3, 4, 5, 6], (12, 4)), axis=1)
    assert statistics.friedman(sample) == pytest.approx(stats.friedmanchisquare(*sample.T).pvalue)


def test_holm_by_hand():
    adjusted = statistics.holm(np.array([0.04, 0.01, 0.03, 0.005, 0.6, 0.7]))
    assert adjusted == pytest.approx([0.12, 0.05, 0.12, 0.03, 1, 1])


def test_benjamini_hochberg_equals_scipy():
    p = np.random.default_rng(0).random(40) ** 3
    assert statistics.benjamini_hochberg(p) == pytest.approx(stats.false_discovery_control(p))


def test_five_searches_part_clear_gaps_in_a_large_field_and_seldom_equals():
    """A gap is five times the deviation between searches."""
    rng, correction = np.random.default_rng(0), "Benjamini-Hochberg"
    skill = np.repeat(rng.normal(0, 10, 75), 2)
    trials = [simulated(rng, skill, 10, 5) for _ in range(20)]
    apart = np.array([statistics.p_values(trial, 5, correction) < 0.05 for trial in trials])
    clear, equal = abs(skill[:, None] - skill) >= 5, np.triu(skill[:, None] == skill, 1)
    by_holm = (statistics.p_values(trials[0], 5) < 0.05)[clear].mean()
    print(f"clear {apart[:, clear].mean():.4f} ({by_holm:.3f}), equal {apart[:, equal].mean():.3f}")
    assert apart[:, clear].mean() > 0.99 > 0.6 > by_holm
    assert apart[:, equal].mean() <= 1 / 16  # the chance that one of two equals wins all five
    equals = (simulated(rng, np.zeros(10), 10, 5) for _ in range(1000))
    assert np.mean([(statistics.p_values(t, 5, correction) < 0.05).any() for t in equals]) <= 0.05


def test_groups_are_the_longest_runs_without_a_difference():
    rng = np.random.default_rng(0)
    for _ in range(100):
        apart = np.triu(rng.random((7, 7)) < 0.25, 1)
        apart |= apart.T
        runs = [range(a, b) for a in range(7) for b in range(a + 1, 8) if not apart[a:b, a:b].any()]
        longest = [run for run in runs if not any(set(run) < set(other) for other in runs)]
        assert statistics.groups(apart) == longest


def test_standings_by_hand():
    losses = np.array([[3] * 8, [1] * 8, [1] * 8, [2] * 6 + [4] * 2], float)[..., None]
    standings = Standings(["c", "a", "b", "d"], [beats(losses)])
    assert standings.average_rank == {"b": 2.5, "a": 2.5, "d": 0.75, "c": 0.25}
    assert standings.place == {"b": 1, "a": 1, "d": 3, "c": 4}
    assert standings.groups == [["b", "a"], ["d", "c"]]
    assert standings.wins[2].tolist() == [0, 0, 0.5, 0.75]
    assert standings.interval("c") == pytest.approx([0, 0.25 + 2.3646 * 0.16366], abs=1e-4)


def test_one_seed_gives_no_interval_and_tells_nothing_apart():
    standings = Standings(["a", "b"], [beats(np.array([[[1.0]], [[2.0]]]))])
    assert (standings.interval("a"), standings.groups) == (None, [["a", "b"]])


def test_twins_follow_each_other_and_a_tie_is_not_enough():
    rows = [[1, 2], [2, 1], [1, 2 + 1e-6], [1, INF], [1, INF], [1, 2]]
    histories = np.array(rows)[:, None]
    assert measures.twins(histories, beats(histories), 1e-5).tolist() == [0, 1, 0, 3, 4, 0]


def test_quantile_curves_keep_infinities():
    histories = np.array([[[1, 1], [2, 2], [3, INF], [4, INF]]], np.float32)
    assert measures.curves(histories).tolist() == [[[1, 1], [2, 2], [3, INF]]]


def test_the_benchmark_compares_equal_work():
    histories = np.random.default_rng(0).integers(1, 5, (9, 4, 70)).astype(np.float32)
    assert (benchmark_ranking.ours(histories) == benchmark_ranking.broadcast(histories)).all()


def test_ranking_leaves_numpy_as_it_was():
    before = np.getbufsize(), np.geterr()
    beats(np.ones((2, 1, 3)))
    assert (np.getbufsize(), np.geterr()) == before
