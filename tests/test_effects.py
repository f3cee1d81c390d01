"""Losses, speed-ups and the ranking by evaluations, on cases worked by hand."""

import csv
import json
import math
import shutil
import subprocess

import made_up
import numpy as np
import pytest
from made_up import HOSTILE
from scipy.stats import binom

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.ranking.effects import median_interval
from optimizerbench.report import TABLES, Amount, effects, notes

INF = math.inf
STEPS = 24


def falls(*evaluations):
    """A run for each seed: 100 until it falls to 1 at that evaluation, or for None never."""
    return [[1 if at and t >= at else 100 for t in range(1, STEPS + 1)] for at in evaluations]


FIELD = {
    "adamw": falls(*[24] * 5, *[12] * 5),
    # The ratios are 24, 12, 8, 6, 4 and 3, 2, 1.5, 1, 0.5.
    "quick": falls(1, 2, 3, 4, 6, 4, 6, 8, 12, 24),
    "mostly": falls(*[12] * 7, None, None, None),
    "half": falls(*[2] * 5, *[None] * 5),
    "stuck": falls(*[None] * 10),
    "wild": [[100] + [INF] * (STEPS - 1)] * 10,
    HOSTILE: [[100] + [0] * (STEPS - 1)] * 10,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return made_up.write(tmp_path_factory.mktemp("results"), {"t-1": FIELD})


def cells(table):
    return {row[0]: str(row[1]) for row in table.rows}


def test_speedups_and_their_intervals_by_hand(results):
    """Five of ten lie below the median, so that share's margin is 2.262 · √(0.25 / 9) = 0.377.

    The shares 0.123 and 0.877 are reached at the second value and the ninth.
    """
    assert cells(ob.table_of(results, "speedup")) == {
        "adamw": "1.00× (1.00 to 1.00)",
        "quick": "3.50× (1.00 to 12.0)",
        "mostly": "1.50× (never to 2.00)",
        "half": "never (never to 12.0)",
        "stuck": "never",
        "wild": "never",
        HOSTILE: "9.00× (6.00 to 12.0)",
    }


def test_searches_widen_the_interval(tmp_path):
    """Seeds s and s + 5 share a search. Two searches lie below the median, two above, one across.

    The margin is 2.776 · 0.5 / √5 = 0.62, which leaves no value out.
    """
    field = {"adamw": falls(*[24] * 10), "a": falls(24, 8, 4, 3, 2, 12, 6, 5, 3, 1)}
    one, five = (made_up.write(tmp_path / str(r), {"t-1": field}, r) for r in (1, 5))
    assert effects.speedups(one, "t-1")["a"].interval == (2, 12)
    assert effects.speedups(five, "t-1")["a"].interval == (1, 24)
    assert "only 94% of the time" in str(ob.table_of(five, "speedup"))


@pytest.mark.parametrize("form", ["json", "csv"])
def test_a_target_that_is_never_reached_is_no_number(results, form):
    text = ob.table_of(results, "speedup", target=0.5).render(form)
    if form == "json":
        table = json.loads(text, parse_constant=pytest.fail)
        header, rows = table["columns"], table["rows"]
    else:
        header, *rows = csv.reader(text.splitlines())
    found = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert not any(row["t-1"] for row in found.values())
    assert [found[name]["t-1 outcome"] for name in ("adamw", HOSTILE)] == ["never", "only it"]


def test_a_speedup_in_training_is_interpolated_between_validations(tmp_path):
    line = np.arange(10.0, 0, -1)  # after 2, 4, ..., 20 evaluations
    validation = {"adamw": [line], "a": [line - 2.5], "b": [line + 0.5], "c": [line - 20]}
    runs = {"net": {name: np.ones((1, 20)) for name in validation}}
    trained = made_up.write(tmp_path, runs, validation={"net": validation}, tie_tolerance=0)
    assert trained.speedups("net")[:, 0].tolist() == [1, 20 / 15, 0, 20 / 2]


def test_adam_stands_in_for_adamw_and_nothing_else_does(tmp_path, capsys):
    field = {"sgd": falls(6), "adam": falls(12)}
    table = ob.table_of(made_up.write(tmp_path / "a", {"t-1": field}), "speedup")
    assert ("over adam," in table.title, cells(table)["sgd"]) == (True, "2.00×")
    made_up.write(tmp_path / "b", {"t-1": {"sgd": falls(6)}})
    assert main(["rank", str(tmp_path / "b"), "--table=speedup"]) == 2
    assert "neither has run on t-1" in capsys.readouterr().err


def test_a_reference_that_diverges_sets_its_lowest_loss_as_the_target(tmp_path):
    field = {"adamw": [[9, 7, 5, 3, 8, INF]], "a": [[9, 3, 3, 3, 3, 3]]}
    assert made_up.write(tmp_path, {"t-1": field}).speedups("t-1").tolist() == [[1], [2]]


def test_losses_by_hand(results):
    shown = cells(ob.table_of(results, "losses"))
    assert [shown[name] for name in ("mostly", "half", "wild", HOSTILE)] == [
        "1.000 (1.000 to 100.0)",
        "50.50 (1.000 to 100.0)",
        "diverged",
        "0 (0 to 0)",
    ]


@pytest.mark.parametrize("count", [6, 10, 20, 50, 100])
def test_independent_seeds_get_about_the_exact_interval(count):
    low, high = median_interval(np.arange(1, count + 1))
    assert low + high == count + 1
    assert 0.94 < 1 - 2 * binom.cdf(low - 1, count, 0.5) < 0.99


@pytest.mark.parametrize(("seeds", "repeats"), [(100, 20), (100, 10), (10, 5)])
def test_the_interval_covers_the_median_when_searches_differ(seeds, repeats):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        luck = np.resize(rng.normal(size=repeats), seeds)
        low, high = median_interval(np.exp(luck + 0.3 * rng.normal(size=seeds)), repeats)
        covered.append(low <= 1 <= high)
    print(f"{seeds} seeds, {repeats} searches: {np.mean(covered):.1%}")
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize("after", [None, 5])
def test_the_ranking_by_evaluations_is_that_of_a_plain_loop(results, after, capsys):
    def needed(losses):
        return next((t for t, loss in enumerate(losses[:after], 1) if loss <= 50), INF)

    spent = {name: list(map(needed, runs)) for name, runs in FIELD.items()}
    expected = {
        name: sum(
            (a < b) + (a == b) / 2
            for other in spent.keys() - {name}
            for a, b in zip(own, spent[other], strict=True)
        )
        / 10
        for name, own in spent.items()
    }
    flags = ["--by=evaluations", "--target=50", "--format=json", f"--after={after or STEPS}"]
    assert main(["rank", str(results.folder), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["overall"]["average_rank"] == expected


@pytest.mark.parametrize(
    ("margin", "text"), [(0, "±0"), (0.001, "±0.01"), (0.104, "±0.10"), (10.0, "±10.00")]
)
def test_only_an_exact_margin_of_0_reads_as_0(margin, text):
    assert str(Amount(3, margin=margin)) == f"3.00 {text}"


def test_each_skip_is_said_once(tmp_path):
    some = {"a": [[1]], "b": None, "c": None, "d": [[1]]}
    results = made_up.write(tmp_path, {"t-1": some, "u-1": some | {"d": None}})
    assert notes.left_out(results) == [
        "b, c are skipped: each is too large",
        "d is skipped on u-1: it is too large",
    ]


def test_the_notes_of_the_published_field_name_each_skip_once():
    results = ob.load("all")
    skipped = {name for name, cell in results.cells("sphere-10k").items() if cell.skipped}
    said = [note for note in ob.table_of(results).notes if " skipped" in note]
    named = [
        name for note in said for name in note.split(" skipped")[0].rsplit(" ", 1)[0].split(", ")
    ]
    assert sorted(named) == sorted(skipped) != []


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_the_latex_of_every_table_compiles(results, tmp_path):
    validation = {"net": {name: np.array(runs)[:, -10:] for name, runs in FIELD.items()}}
    tasks = {"net": FIELD, "t_1": FIELD | {"half": None}}
    metrics = {"net": {"adamw": np.linspace(0, 1, 10)}}
    mixed = made_up.write(tmp_path / "mixed", tasks, validation=validation, metrics=metrics)
    tables = [ob.table_of(each, name) for each in (results, mixed) for name in TABLES]
    verdict = ob.compare("adam", against="transfer")
    body = "\n\n".join(each.render("latex") for each in [*tables, verdict])
    document = f"\\documentclass{{article}}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"
    (tmp_path / "tables.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
