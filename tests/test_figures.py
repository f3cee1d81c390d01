import math
import shutil

import made_up
import numpy as np
import pytest
from made_up import HOSTILE
from matplotlib.figure import Figure
from PIL import Image

import optimizerbench as ob
from optimizerbench import ranking
from optimizerbench.cli import main
from optimizerbench.report import plotdata, sensitivity
from optimizerbench.results.costs import Cost, write_cost
from optimizerbench.results.store import Search, Trial

INF = np.inf
STEPS = np.arange(1, 21)


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Return a function that gives the figures by name, and saves none."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))

    def draw(results, optimizers=()):
        figures.clear()
        paths = ob.write_figures(results, tmp_path / "figures", optimizers)
        return {path.stem: figure for path, figure in zip(paths, figures, strict=True)}

    return draw


def lines(figure, marker, panel=0):
    return [line.get_xydata() for line in figure.axes[panel].lines if line.get_marker() == marker]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def searched(monkeypatch, ranks, losses):
    """Make every search give `made_up.RATES` these ranks and losses. The highest rank wins."""
    scores = ranking.mean_log_loss(np.float32(losses)[:, None, None]).tolist()
    trials = [
        Trial(setting={"lr": lr}, rank=rank, mean_log_loss=score)
        for lr, rank, score in zip(made_up.RATES, ranks, scores, strict=True)
    ]
    search = Search(winner=max(trials, key=lambda trial: trial.rank).setting, trials=trials)
    monkeypatch.setattr(made_up, "_search", lambda _: search)


def test_the_files(tmp_path, capsys):
    field = made_up.field([HOSTILE, r"_$\bad$", "sgd"], 4, 20)
    field |= {"zero": np.zeros((4, 20)), "lost": np.full((4, 20), INF)}
    tasks = {"a-1": field, "b-1": field | {"sgd": -np.ones((4, 20))}}
    made_up.write(tmp_path / "run", tasks)
    flags = [f"--out={tmp_path}/r.html", f"--figures={tmp_path}", f"--optimizers={','.join(field)}"]
    assert main(["report", str(tmp_path / "run"), *flags]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + 6 * 3
    for name in ("leaderboard", "curves", "rank-over-time", "sensitivity", "wins", "cost"):
        assert r"_$\bad$" in (tmp_path / f"{name}.svg").read_text()
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        with Image.open(tmp_path / f"{name}.png") as image:
            assert np.asarray(image).std() > 0


def test_figures_draw_the_data(tmp_path, draw):
    """`fast` is lower than `slow` throughout, and each seed scales both."""
    scales = np.array([[1], [2], [3]])
    field = {"slow": scales * 8 / STEPS, "fast": scales / STEPS**2}
    results = made_up.write(tmp_path / "run", {"a-1": field})
    shutil.rmtree(results.folder / "costs")
    figures = draw(results, ["slow", "fast"])
    board = figures["leaderboard"]
    assert [t.get_text() for t in board.axes[0].get_yticklabels()] == ["1. fast", "2. slow"]
    np.testing.assert_array_equal(lines(board, "o"), [[[1, 0]], [[0, 1]]])
    wins = figures["wins"].axes[0].images[0].get_array()
    np.testing.assert_array_equal(wins, [[50, 100], [0, 50]])
    assert [xy[:, 1].tolist() for xy in lines(figures["rank-over-time"], "o")] == [[0, 0], [1, 1]]
    medians = [np.column_stack([STEPS, losses[1]]) for losses in field.values()]
    np.testing.assert_allclose(lines(figures["curves"], "None"), medians, rtol=1e-3)
    assert len(figures["curves"].axes[0].collections) == 2
    assert "cost" not in figures


def test_diverged_runs_and_zeros_have_marks_in_every_figure(tmp_path, draw):
    falling = np.tile(10 / STEPS, (4, 1))
    field = {
        "zero": np.where(STEPS < 8, falling, 0),
        "plain": falling,
        "shaky": np.vstack([2 * falling[:3], np.full(20, INF)]),
        "lost": np.where(STEPS < 5, 3 * falling, INF),
    }
    results = made_up.write(tmp_path / "run", {"a-1": field})
    figures = draw(results, list(field))
    curves = figures["curves"]
    foot, top = curves.axes[0].get_ylim()
    np.testing.assert_allclose(lines(curves, "X"), [[[5, top]]])
    np.testing.assert_allclose(lines(curves, "v"), [[[8, foot]]])
    np.testing.assert_allclose(lines(curves, "x"), [[[20, 1]]])
    assert sorted(np.isfinite(xy[:, 1]).sum() for xy in lines(curves, "None")) == [5, 8, 20, 20]
    signed = ["zero ▽", "plain", "shaky ×", "lost ✖"]
    assert [t.get_text() for t in figures["wins"].axes[0].get_yticklabels()] == signed
    assert [t.get_text()[3:] for t in figures["leaderboard"].axes[0].get_yticklabels()] == signed
    ranks = results.standings().average_rank
    for name in ("rank-over-time", "cost"):
        marked = [lines(figures[name], marker)[0][0, 1] for marker in "vxX"]
        assert marked == [ranks["zero"], ranks["shaky"], ranks["lost"]]
    for name in figures.keys() - {"sensitivity"}:
        assert legend(figures[name])[-3:] == [
            "diverged",
            "diverged on some seeds",
            "a loss of exactly 0",
        ]


@pytest.mark.parametrize(
    ("losses", "marks", "hidden"),
    [
        ([5, 1e6, 1e20, INF, INF], {1: "diverged"}, [2, 3, 4]),
        ([5, 1e6, 1e6, 1e6, 4], {1: "high", 3: "high"}, [2]),
        ([5, 0, 1, 0, 0], {1: "zero", 3: "zero"}, [4]),
        ([5, -1, -2], {}, []),
    ],
)
def test_a_line_is_marked_where_it_leaves_the_scale(losses, marks, hidden):
    assert plotdata.curve(np.array(losses), 100)[1:] == (marks, hidden)


def test_every_loss_off_the_scale_is_marked_or_hidden():
    rng = np.random.default_rng(0)
    for losses in rng.choice([0, 1, 1e9, INF], (300, 8)):
        track = plotdata.curve(losses, 100)
        off = {index for index, loss in enumerate(losses) if loss != 1}
        assert {*track.marks, *track.hidden} == off
        assert bool(off) == bool(track.marks)


def test_sensitivity_shows_the_rank_that_chose_the_setting(tmp_path, monkeypatch, draw):
    """The lowest mean loss is at another value than the winner."""
    searched(monkeypatch, ranks=[0, 3, 1.5, 1.5], losses=[9, 5, 1, 7])
    results = made_up.write(
        tmp_path / "run", {"a-1": made_up.field(["sgd"], 2, 20)}, best={"sgd": [0.01]}
    )
    figure = draw(results)["sensitivity"]
    np.testing.assert_allclose(lines(figure, ".")[0].T, [made_up.RATES, [0, 100, 50, 50]])
    np.testing.assert_allclose(lines(figure, "*"), [[[0.01, 100]]])


def test_sensitivity_shows_the_loss_where_that_chose_the_setting(tmp_path, monkeypatch, draw):
    searched(monkeypatch, ranks=[1, 2, 3, 0], losses=[5, 0, -2, INF])
    suite = {"by": "final", "tuning": {"method": "grid", "seeds": 1}}
    results = made_up.write(tmp_path / "run", {"a-1": made_up.field(["sgd"], 2, 20)}, **suite)
    points = sensitivity.sensitivity(results, "a-1", "sgd").points
    assert [point.loss for point in points] == pytest.approx([5, 0, -2, math.inf], rel=1e-4)
    figure = draw(results)["sensitivity"]
    np.testing.assert_allclose(lines(figure, "*"), [[[0.1, -2]]], rtol=1e-4)
    np.testing.assert_allclose(lines(figure, "v"), [[[0.01, 0]]])
    np.testing.assert_allclose(lines(figure, "X"), [[[1, figure.axes[0].get_ylim()[1]]]])


def test_quality_against_cost(tmp_path, draw):
    """`waste` is both worse and slower than `fair`, but keeps the least state."""
    costs = {"best": (8, 40), "fair": (2, 20), "waste": (4, 0), "cheap": (1, 10)}
    field = {name: np.full((2, 20), place + 1) for place, name in enumerate(costs)}
    results = made_up.write(tmp_path / "run", {"a-1": field})
    for name, (seconds, size) in costs.items():
        cost = Cost(seconds=seconds, adamw_seconds=2, state_bytes=size, adamw_state_bytes=20)
        write_cost(results.folder, results.cell("a-1", name), cost)
    figure = draw(results)["cost"]
    dots = sorted(xy[0].tolist() for xy in lines(figure, "o"))
    assert dots == [[0.5, 0], [1, 2], [2, 1], [4, 3]]
    assert lines(figure, "None")[0].tolist() == [[0.5, 0], [1, 2], [4, 3]]
    assert lines(figure, "None", panel=1)[0].tolist() == [[0, 1], [1, 2], [2, 3]]


def test_the_users_optimizers_are_drawn_though_they_come_last(tmp_path, draw):
    own = [f"mine{index}" for index in range(13)]
    names = ["a", "b", "c", "d", "sgd", *own]
    field = {name: np.full((2, 20), place + 1) for place, name in enumerate(names)}
    results = made_up.owning(made_up.write(tmp_path / "run", {"a-1": field}), own)
    curves = draw(results)["curves"]
    assert sorted(legend(curves)) == sorted([*own, "a", "b", "c", "sgd"])
    assert len({(line.get_color(), line.get_linestyle()) for line in curves.axes[0].lines}) == 17
    assert set(plotdata.drawn(results, ["d"])) == {*own, "d"}
    assert plotdata.drawn(results, ["d", "mine3"]) == ["d", "mine3"]
