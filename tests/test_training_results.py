"""How training tasks are ranked, shown, merged and published, on made-up runs."""

import json
import shutil

import made_up
import numpy as np
import pyarrow.parquet as pq
import pytest
from made_up import PROVENANCE

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.report import FORMATS, TABLES
from optimizerbench.results import publish
from optimizerbench.results.store import Store
from optimizerbench.results.store.repair import repair

INF = np.inf
STEPS = 20  # validated after 2, 4, ..., 20


def series(early, late):
    """Two seeds: one value at the first five points, and each seed's own at the last five."""
    return [[early] * 5 + [value] * 5 for value in late]


VALIDATION = {
    "fits": series(4, [6, 6]),
    "adamw": series(7, [2, 5]),
    "sgd": series(8, [3, 3]),
    "wild": series(9, [1, INF]),
}
TRAINING = {name: np.linspace([10, 10], 1 + i, STEPS).T for i, name in enumerate(VALIDATION)}
METRICS = {"fits": [0.5, 0.7], "adamw": [0.8, 0.9], "sgd": [0.1, 0.2], "wild": [0.25, np.nan]}
BY_VALIDATION = {"adamw": 2.0, "sgd": 2.0, "wild": 1.5, "fits": 0.5}
BY_HISTORY = {"fits": 3.0, "adamw": 2.0, "sgd": 1.0, "wild": 0.0}


def write(folder, tasks=("net",), validation=VALIDATION, metrics=METRICS, **suite):
    extra = {"validation": {"net": validation}, "metrics": {"net": metrics}}
    return made_up.write(folder, dict.fromkeys(tasks, TRAINING), **extra, **suite)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return write(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write(tmp_path_factory.mktemp("mixed"), ["net", "bowl-4"])


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ({}, BY_VALIDATION),
        ({"after": 12}, BY_VALIDATION),
        ({"after": 11}, BY_HISTORY),
        ({"by": "history"}, BY_HISTORY),
        ({"by": "final"}, BY_HISTORY),
    ],
)
def test_views_by_hand(trained, view, expected):
    assert trained.standings(**view).average_rank == expected


def test_means_are_compared_once(tmp_path):
    standings = write(tmp_path, aggregate="mean-history").standings()
    assert standings.average_rank == {"sgd": 3, "adamw": 2, "fits": 1, "wild": 0}


def test_ranks_are_those_of_a_plain_loop(tmp_path):
    rng = np.random.default_rng(0)
    losses = rng.choice([1, 1.001, 1.1, 2, INF], (4, 2, 10))
    results = write(
        tmp_path, validation=dict(zip(TRAINING, losses, strict=True)), tie_tolerance=0.01
    )
    for point, after in enumerate(range(2, STEPS + 1, 2)):
        ranks = results.standings("net", after=after).average_rank
        for name, own in zip(TRAINING, losses[..., point], strict=True):
            pairs = [
                (a, b) for other in losses[..., point] for a, b in zip(own, other, strict=True)
            ]
            scores = [1 if a < 0.99 * b else 0 if b < 0.99 * a else 0.5 for a, b in pairs]
            assert ranks[name] == sum(scores) / 2 - 0.5


def test_the_kinds_are_never_blended(mixed, trained, tmp_path):
    ranking = mixed.ranking()
    assert ranking["overall"]["average_rank"] == mixed.standings().average_rank == BY_HISTORY
    assert ranking["train"] == trained.ranking()["overall"]
    assert "train" not in trained.ranking()
    assert mixed.train.standings().average_rank == BY_VALIDATION
    ranks = mixed.frame("ranks").set_index(["task", "optimizer"]).average_rank
    assert (dict(ranks["overall"]), dict(ranks["train"])) == (BY_HISTORY, BY_VALIDATION)
    functions = made_up.write(tmp_path, {"bowl-4": TRAINING})
    for name in TABLES:
        table = ob.table_of(mixed, name)
        assert table.rows == ob.table_of(functions, name).rows
        assert table.train.rows == ob.table_of(trained, name).rows


@pytest.mark.parametrize("form", FORMATS)
def test_both_blocks_are_printed(mixed, form, capsys):
    assert main(["rank", str(mixed.folder), "--table=losses", f"--format={form}"]) == 0
    printed, message = capsys.readouterr()
    assert "bowl-4" in printed
    assert "--tasks net" in message if form == "csv" else "net metric" in printed


def test_losses_and_metrics_by_hand(trained):
    rows = ob.table_of(trained, "losses").rows
    expected = {"adamw": (3.5, 0.85), "sgd": (3, 0.15), "wild": (INF, 0.25), "fits": (6, 0.6)}
    assert {name: pytest.approx((a.value, b.value)) for name, a, b in rows} == expected
    ranks = ob.table_of(trained)
    assert "by validation loss" in ranks.title
    assert {row[1]: row[-2] and row[-2].value for row in ranks.rows}["sgd"] == 3


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("median", {"fits": [0, 0], "adamw": [12, 0], "sgd": [12, 12], "wild": [12, 0]}),
        ("50%", {"fits": [2, 2], "adamw": [12, 12], "sgd": [12, 12], "wild": [12, 0]}),
        (2, {"fits": [0, 0], "adamw": [12, 0], "sgd": [0, 0], "wild": [12, 0]}),
    ],
)
def test_success_is_by_the_validation_loss(trained, target, expected):
    spent = trained.evaluations_to("net", target).tolist()
    assert dict(zip(trained.ranked("net"), spent, strict=True)) == expected


def test_twins_have_the_same_validation_losses_too(tmp_path):
    tasks = {"net": dict.fromkeys("abc", TRAINING["sgd"])}
    other = {"a": series(8, [3, 3]), "b": series(8, [3, 3]), "c": series(7, [3, 3])}
    flags = made_up.write(tmp_path, tasks, validation={"net": other}).flags("net")
    assert [name for name in flags if "twin" in flags[name]] == ["a", "b"]


def test_frames(mixed):
    losses = mixed.frame("validation").set_index(["task", "optimizer", "seed", "evaluation"]).loss
    assert (len(losses), losses["net", "adamw", 1, 10], losses["net", "adamw", 1, 12]) == (80, 7, 5)
    run = mixed.frame("runs").set_index(["task", "optimizer", "seed"]).loc["net", "wild", 0]
    assert (run.validation_loss, run.metric, run.seed_rank, run.final_loss) == (1, 0.25, 3, 4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--by=validation"], "bowl-4 is a function"),
        (["--by=validation", "--format=json"], "bowl-4 is a function"),
        (["--tasks=net", "--after=1"], "at least 2 steps"),
    ],
)
def test_bad_input_exits_2(mixed, flags, cause, capsys):
    assert main(["rank", str(mixed.folder), *flags]) == 2
    assert cause in capsys.readouterr().err


def test_a_published_suite_ranks_from_every_seed(mixed, tmp_path, caplog):
    published = publish(mixed, tmp_path, PROVENANCE, seeds=1)
    for results in (mixed, published):
        np.testing.assert_array_equal(results.validation("net", "wild"), VALIDATION["wild"])
        np.testing.assert_array_equal(results.metrics("net", "wild"), METRICS["wild"])
        for read in (results.validation, results.metrics):
            with pytest.raises(ob.InputError, match="bowl-4 is a function"):
                read("bowl-4", "sgd")
    for name in TABLES:
        assert ob.table_of(published, name) == ob.table_of(mixed, name)
    query = {"after": 15, "target": "37%"}
    assert ob.table_of(published.train, "success", **query) == ob.table_of(
        mixed.train, "success", **query
    )
    assert not caplog.text


def test_only_a_training_task_raises_the_format(mixed, tmp_path):
    def number(path):
        return json.loads(path.read_text())["format"]

    made_up.write(tmp_path / "functions", {"bowl-4": TRAINING})
    assert number(tmp_path / "functions" / "manifest.json") == 1
    assert number(mixed.folder / "manifest.json") == 2
    for tasks, expected in ((["bowl-4"], 1), (["bowl-4", "net"], 2)):
        publish(mixed.select(tasks), tmp_path / "published", PROVENANCE)
        assert number(tmp_path / "published" / "published.json") == expected


@pytest.mark.parametrize(
    "other",
    [
        {"validation": VALIDATION | {"sgd": series(8, [3, 4])}},
        {"metrics": METRICS | {"sgd": [0.1, 0.3]}},
    ],
)
def test_merge_carries_and_compares_what_was_validated(trained, mixed, tmp_path, other, capsys):
    functions = made_up.write(tmp_path / "functions", {"bowl-4": TRAINING})
    sources = [str(results.folder) for results in (functions, trained, mixed)]
    assert main(["merge", *sources, f"--out={tmp_path / 'out'}"]) == 0
    merged = ob.load(tmp_path / "out")
    assert merged.ranking() == mixed.ranking()
    np.testing.assert_array_equal(merged.metrics("net", "wild"), METRICS["wild"])
    assert (
        main(["merge", str(write(tmp_path / "b", **other).folder), f"--out={merged.folder}"]) == 2
    )
    assert "sgd on net has other losses on seed 1" in capsys.readouterr().err


def test_repair_reads_the_new_columns(trained, tmp_path):
    shutil.copytree(trained.folder, tmp_path, dirs_exist_ok=True)
    (path,) = Store(tmp_path).runs(trained.cell("net", "sgd").runs).files()
    pq.write_table(pq.read_table(path).drop_columns("metric"), path)
    repair(Store(tmp_path))
    assert ob.load(tmp_path).ranking()["tasks"]["net"]["missing"] == ["sgd"]


def test_figures_draw_the_validation_loss(mixed, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: drawn.append(f))
    paths = ob.write_figures(mixed, tmp_path, ["sgd"])
    figures = {path.stem: figure for path, figure in zip(paths, drawn, strict=True)}
    assert [axes.get_title() for axes in figures["curves"].axes] == ["bowl-4"]
    (line,) = figures["train-curves"].axes[0].lines
    assert line.get_xydata().tolist() == [[2 * i + 2, 8 if i < 5 else 3] for i in range(10)]
