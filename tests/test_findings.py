"""Every figure in the prose of the findings follows from the published data."""

import re

import findings
import numpy as np
import pandas as pd
import pytest
from findings import data, evolution, field, prediction
from study import RESULTS, VARIANTS

from optimizerbench.ranking import statistics
from optimizerbench.report import effects

GIVEN = (
    *("from 1, the best", "from 0, the worst", "95% interval", "10k", "100k", "et al. 2025"),
    *("130M to 1.2B", "box ±2", "box ±32.768", "decay to 0", "near 0", "a2grad", "sm3", "ranger21"),
)
"""Words with digits that state the method, or are names."""


def nth(place):
    ending = "th" if 10 < place % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(place % 10, "th")
    return f"{place}{ending}"


def loss(task, name):
    return effects.losses(data.suite("all"), task)[name].value


def leaders():
    results = data.suite("all")
    overall = results.standings()
    first, second = overall.names[:2]
    level = len(overall.level_with(first)) - 1
    assert second in overall.level_with(first)
    yield f"`{first}` is first, and cannot be told apart from {level} others, `{second}` among them"
    margin = np.median(list(overall.margin.values()))
    yield f"The median interval is ±{margin:.1f} ranks of {len(overall.names)}"
    yield f"AdamW is {nth(overall.place['adamw'])}"
    yield f"SGD, whose momentum is tuned, is {nth(overall.place['sgd'])}"
    ranks = pd.DataFrame({task: results.standings(task).average_rank for task in results.tasks})
    rho = ranks.corr("spearman").to_numpy()[np.triu_indices(len(results.tasks), 1)]
    yield f"ρ between two of them is from {rho.min():.2f} to {rho.max():.2f}"
    assert results.standings("rosenbrock-10k").names[0] == "rprop"
    yield f"`rprop` ends Rosenbrock at {loss('rosenbrock-10k', 'rprop'):.1f}"
    yield f"where AdamW ends at {round(loss('rosenbrock-10k', 'adamw'), -3):,.0f}"
    yield f"and it is {nth(overall.place['rprop'])} overall"


def tuning():
    both, results = field.grid_and_search(), data.suite("all")
    yield f"{results.suite.tuning.repeats} searches of {results.suite.tuning.budget} settings"
    yield f"agree at ρ = {statistics.agreement(dict(both['rank']), dict(both.rank_fair)):.2f}"
    assert both.place["adatam"] == 1
    yield f"`adatam` falls from first to {nth(both.place_fair['adatam'])}"
    assert both.place_fair["adamw"] == both.place_fair["adam"]
    yield f"AdamW is {nth(both.place['adamw'])} and Adam {nth(both.place['adam'])}"
    ackley = field.grid_and_search("ackley-10k").loc["adatam"]
    yield f"ends Ackley at {ackley.loss:.2f} on the grid and at {ackley.loss_fair:.1f} here"
    paper, grid = (data.suite(name).standings() for name in ("paper", "grid"))
    yield f"{data.suite('paper').suite.tuning.budget} random settings"
    yield f"whole grid at ρ = {statistics.agreement(paper.average_rank, grid.average_rank):.2f}"


def predictions():
    ours = data.suite("all").standings().average_rank
    settings = [theirs for theirs in prediction.large_runs().values() if len(theirs) > 4]
    found = [prediction.correlation(ours, theirs) for theirs in settings]
    low, high = (end(each.value for each in found) for end in (min, max))
    assert all(each.interval[0] < 0 < each.interval[1] for each in found)
    assert {len(theirs) for theirs in settings} == {9, 10}
    where = f"In the {len(found)} settings with nine or ten optimizers"
    yield f"{where}, ρ is from {low:.2f} to {high:.2f}"
    assert all("muon" in sorted(theirs, key=theirs.get)[-3:] for theirs in settings)
    place = data.suite("all").standings().place["muon"]
    yield f"Muon, which is among the first three in each, is {nth(place)} here"
    rho = [each.value for each in prediction.transfer().rows[-1][2:]]
    yield f"ρ is from {min(rho):.2f} to {max(rho):.2f}"


def family():
    results = data.suite("all")
    place = results.standings().place
    pairs = [results.beats(task, ("esgd", "sgd")).sum(0) for task in results.tasks]
    assert all(won[0, 1] < won[1, 0] for won in pairs)
    yield f"ESGD is {nth(place['esgd'])}, and loses most seeds of every task to SGD"
    best = min(evolution.FAMILY, key=place.get)
    yield f"The best of the family is `{best}`, at {nth(place[best])}"
    start = np.median(results.histories("sphere-10k", "sgd")[:, 0])
    yield f"take {1 - loss('sphere-10k', 'es') / start:.0%} off Sphere's loss"
    yield f"the CMA-ES variants {1 - loss('sphere-10k', 'lm-ma-es') / start:.0%} at best"


def article():
    theirs = data.study("article").average_rank.sort_values(ascending=False)
    assert list(theirs.index[:2]) == ["esgd", "sgd"]
    yield f"ESGD first of {len(theirs)} on Ackley"
    studies = pd.concat({name: data.study(name) for name in VARIANTS}, names=["study"])
    esgd = studies.xs("esgd", level="optimizer").reset_index()
    ours = esgd[(esgd.study == "paper") & (esgd.form == "plain")].set_index("task").place
    yield f"ESGD is {nth(ours['ackley-10k'])} at 10k and {nth(ours['ackley-100k'])} at 100k"
    plain = studies.loc["paper"].query("form == 'plain' and task == 'ackley-10k'")
    rho = statistics.agreement(dict(theirs), dict(plain["rank"]))
    yield f"unrelated to the article's (ρ = {rho:.2f} at 10k)"
    (won,) = esgd[esgd.place == 1].itertuples()
    assert (won.study, won.form) == ("grid-box-2", "antithetic master")
    yield f"never above {nth(esgd[esgd.form.isin(['plain', 'antithetic'])].place.min())}"
    yield f"At 100k no reading is above {nth(esgd[esgd.task == 'ackley-100k'].place.min())}"
    second = esgd[(esgd.study == "grid") & (esgd.form == "antithetic master")].set_index("task")
    assert second.place["ackley-10k"] == 2


CLAIMS = (leaders, tuning, predictions, family, article)


@pytest.fixture(scope="module")
def prose():
    """The faults in the libraries are `check`'s findings, which the manual's commands repeat."""
    page = (RESULTS.parent / "docs" / "findings.md").read_text("utf-8")
    page = findings.BLOCK.sub("", page.partition("## Suspected faults")[0])
    return " ".join(re.sub(r"```.*?```|\]\(.*?\)", "", page, flags=re.S).split())


def test_each_figure_is_the_datas_and_none_is_unchecked(prose):
    claims = [claim for section in CLAIMS for claim in section()]
    assert [claim for claim in claims if claim not in prose] == []
    for words in (*claims, *GIVEN):
        prose = prose.replace(words, "")
    assert re.findall(r".{0,30}\d.{0,30}", prose) == []


def test_a_correlations_interval_worked_by_hand():
    """One swap of neighbours among five gives 0.9, and atanh(0.9) ± 1.96 · √(1.405 / 2)."""
    ours, theirs = (dict(zip("abcde", x, strict=True)) for x in (range(5), (1, 0, 2, 3, 4)))
    found = prediction.correlation(ours, theirs)
    assert (found.value, *found.interval) == pytest.approx((0.9, -0.169, 0.996), abs=1e-3)
