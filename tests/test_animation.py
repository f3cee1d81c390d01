import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyArrowPatch
from PIL import Image

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.field import get_entry
from optimizerbench.tools.animate.panel import Panel
from optimizerbench.tools.animate.surface import Surface, surface_of
from optimizerbench.tools.animate.track import BATCH, setting_for, track

TASK = ob.get_task("sphere-2")
PROBLEM = TASK.instance(0, "float64")
OFFSET = PROBLEM.offset.numpy()


def tracked(name, steps=12, **given):
    entry = get_entry(name)
    return track(entry, setting_for(entry, given, TASK, 0, steps), TASK, 0, steps)


def artists(run, spent, phase, kind):
    axis = np.linspace(-10, 10, 5)
    surface = Surface(axis, axis, np.add.outer(axis, axis), axis[:2])
    panel = Panel(Figure().subplots(), surface, run)
    return [artist for artist in panel.artists(spent, phase) if isinstance(artist, kind)]


def test_esgd_steps_along_the_mean_of_the_arrows_that_are_drawn():
    run = tracked("esgd", lr=0.1)
    assert [len(update.points) for update in run.updates] == [BATCH] * 2
    for update in run.updates:
        assert np.array(update.gradients) == pytest.approx(2 * (np.array(update.points) - OFFSET))
        assert update.end == pytest.approx(update.start - 0.1 * np.mean(update.gradients, 0))
    moments = [(1, "sample"), (BATCH, "sample"), (BATCH, "mean"), (BATCH + 2, "sample")]
    counts = [len(artists(run, *moment, FancyArrowPatch)) for moment in moments]
    assert counts == [1, BATCH, BATCH + 1, 2]


def test_the_film_shows_the_run_that_the_benchmark_scores():
    points = [update.points[0] for update in tracked("adam", lr=0.5).updates]
    losses = ob.run_optimizer(
        "adam", "sphere-2", seeds=[0], steps=12, hyperparameters={"lr": 0.5}, engine="eager"
    )
    assert ((np.array(points) - OFFSET) ** 2).sum(1) == pytest.approx(losses[0], rel=1e-4)


def test_the_ellipse_is_two_deviations_of_the_samples():
    run = tracked("cma-es", sigma=1.5)
    (first,), (second,) = (artists(run, spent, "sample", Ellipse) for spent in (1, 7))
    assert (first.width, first.height) == pytest.approx((6, 6))
    rim = (
        second.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - run.updates[1].start
    )
    distances = np.einsum("ia,ab,ib->i", rim, np.linalg.inv(run.updates[1].covariance), rim)
    assert distances == pytest.approx([4, 4, 4])


def test_the_inner_evaluations_of_a_closure_are_a_path():
    run = tracked("lbfgs", lr=0.1)
    assert {len(update.points) for update in run.updates} == {1}
    assert (run.updates[0].end == run.updates[1].start).all()
    assert not artists(run, 12, "mean", FancyArrowPatch)


def test_the_step_size_is_tuned():
    assert dict(tracked("sgd", steps=4).setting)["lr"] == pytest.approx(0.46, abs=0.01)


def test_the_step_size_is_tuned_on_a_negative_loss(tmp_path):
    (tmp_path / "low.py").write_text("def loss(z):\n    return z.square().sum() - 1000\n")
    setting = setting_for(get_entry("sgd"), {}, ob.get_task(f"{tmp_path}/low.py-2"), 0, 4)
    assert dict(setting)["lr"] == pytest.approx(0.46, abs=0.01)


@pytest.mark.parametrize(("function", "at"), [("rosenbrock", 1), ("rastrigin", 0), ("ackley", 0)])
def test_the_star_is_at_the_minimum(function, at):
    problem = ob.get_task(f"{function}-2", (-5, 5)).instance(0, "float64")
    assert surface_of(problem).lowest == pytest.approx([problem.offset.item() + at] * 2, abs=1e-2)


def test_a_tasks_own_box_is_used(tmp_path):
    (tmp_path / "log.py").write_text("BOX = (1, 3)\ndef loss(z):\n    return z.log().sum()\n")
    flags = ["--optimizers=SGD", "--set=SGD.lr=0.1", "--steps=2", f"--out={tmp_path}/a.gif"]
    assert main(["animate", f"{tmp_path}/log.py", *flags]) == 0


def test_the_command_writes_a_frame_for_each_moment(tmp_path):
    flags = ["--steps=6", "--set=sgd.lr=1e200", "--set=adam.lr=0.1", f"--out={tmp_path}/a.gif"]
    assert main(["animate", "rosenbrock", *flags]) == 0
    with Image.open(tmp_path / "a.gif") as film:
        assert film.n_frames == 6 + 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["akley"], "'ackley'"),
        (["ackley", "--steps=0"], "steps must be"),
        (["ackley", "--box=1e308"], "box must be"),
        (["ackley-10k"], "10000 dimensions, not 2"),
        (["ackley", "--out=a.png"], ".gif"),
        (["ackley", "--set=esgd.lrr=1"], "'lr'"),
        (["ackley", "--set=lion.lr=1"], "'lion'"),
        (["ackley", "--optimizers=adam", "--set=adam.lr=-1"], "adam fails"),
    ],
)
def test_bad_input_exits_2(flags, cause, capsys):
    assert main(["animate", *flags]) == 2
    assert cause in capsys.readouterr().err
