import json
import math

import numpy as np
import pytest
import torch

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.tools.minimize import Minimum

SMALL = {"population": 12, "generations": 120}


def command(capsys, *arguments):
    code = main(["minimize", *map(str, arguments)])
    out, err = capsys.readouterr()
    return code, dict(line.split(": ") for line in out.splitlines()), err


def cost_file(folder, body):
    path = folder / "my cost.py"
    path.write_text(f"import numpy as np\ncalls = []\ndef cost(x):\n    {body}\n")
    return f"{path}:cost"


def test_the_preset_solves_ackley(capsys, tmp_path):
    code, lines, _ = command(capsys, "--plot", tmp_path / "cost.png")
    costs = [float(lines[f"generation {g}"].split()[-1]) for g in range(1, 301)]
    assert code == 0
    assert costs == sorted(costs, reverse=True)
    assert float(lines["best cost"]) < 1e-10
    assert json.loads(lines["best point"]) == pytest.approx([0] * 10, abs=1e-10)
    assert lines["evaluations"] == str(300 * 110)
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("method", ["cma-es", "sep-cma-es", "lm-ma-es"])
def test_each_method_solves_sphere(method):
    assert ob.minimize("sphere-3", method=method, **SMALL).cost < 1e-10


def test_a_task_is_not_shifted():
    assert ob.minimize("rosenbrock", 2, **SMALL).point == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "cost", [lambda x: np.sum(np.square(x - 2)), lambda x: torch.sum((x - 2).square())]
)
def test_takes_numpy_and_torch_functions_and_a_box_of_vectors(cost):
    best = ob.minimize(cost, bounds=([-5, -1, 0], [5, 1, 100]), **SMALL)
    assert best.point == pytest.approx([2, 1, 2], abs=1e-4)
    assert (best.evaluations, len(best.history), best.history[-1]) == (1440, 120, best.cost)


def test_a_cost_may_overwrite_its_argument():
    def cost(x):
        x -= 3
        return x @ x

    assert ob.minimize(cost, 2, **SMALL).point == pytest.approx([3, 3])


def test_nan_ranks_last():
    best = ob.minimize(lambda x: math.nan if x[0] < 0 else (x - 1) @ (x - 1), 2, **SMALL)
    assert best.point == pytest.approx([1, 1])


def test_the_seed_decides_the_search():
    first, again, other = (ob.minimize(generations=2, seed=seed).history for seed in (0, 0, 1))
    assert first == again != other


def test_a_start_needs_no_finite_box():
    best = ob.minimize("sphere", bounds=(-math.inf, math.inf), start=[50, 50], sigma=1, **SMALL)
    assert best.point == pytest.approx([0, 0], abs=1e-6)


def test_a_tasks_own_dimension_is_the_default(tmp_path):
    (tmp_path / "three.py").write_text("DIM = 3\ndef loss(z):\n    return z.square().sum()\n")
    for dim, expected in ((None, 3), (4, 4)):
        assert len(ob.minimize(f"{tmp_path}/three.py", dim, generations=1).point) == expected


def test_whole_numbers_may_have_any_type():
    expected = ob.minimize(dim=3, generations=2, seed=1).history
    assert ob.minimize(dim=3.0, generations=2.0, seed=1.0).history == expected


def test_one_number_is_no_pair_of_bounds():
    with pytest.raises(ob.InputError, match="bounds must be"):
        ob.minimize(bounds=5)


def test_a_cost_that_raises_keeps_the_best_so_far():
    seen = []

    def cost(x):
        if len(seen) == 17:
            raise OSError("the solver broke")
        seen.append((x @ x, list(x)))
        return x @ x

    with pytest.raises(ob.CostError, match="the solver broke") as caught:
        ob.minimize(cost, 3, **SMALL)
    best = caught.value.best
    assert (best.cost, list(best.point), best.evaluations) == (*min(seen), 17)


def test_a_cost_that_takes_neither_kind_of_array_shows_both_errors():
    with pytest.raises(ob.CostError, match=r"with numpy.*with torch"):
        ob.minimize(lambda x: x.missing)


@pytest.mark.parametrize(
    ("error", "code", "message", "spent"),
    [("ValueError('no')", 1, "line 5", "25"), ("KeyboardInterrupt", 130, "interrupted", "20")],
)
def test_the_command_prints_the_best_when_stopped(capsys, tmp_path, error, code, message, spent):
    body = f"calls.append(1)\n    if len(calls) > 25: raise {error}\n    return np.sum(x)"
    options = "--dim", 2, "--bounds", -1, 1, "--population", 10
    returned, lines, err = command(capsys, cost_file(tmp_path, body), *options)
    assert (returned, lines["evaluations"]) == (code, spent)
    assert sum(json.loads(lines["best point"])) == float(lines["best cost"]) >= -2
    assert message in err


def test_the_command_says_when_no_cost_was_a_number(capsys, tmp_path):
    options = "--generations", 2, "--plot", tmp_path / "cost.svg"
    code, lines, err = command(capsys, cost_file(tmp_path, "return np.nan"), *options)
    assert (code, "best point" in lines) == (1, False)
    assert "NaN" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("akley", "'ackley'"),
        ("--method cmaes", "'cma-es'"),
        ("--dim 0", "dim must be"),
        ("sphere-5 --dim 6", "5 dimensions"),
        ("--bounds 1 -1", "below its upper"),
        ("--bounds 0 inf", "finite"),
        ("--generations 0", "generations must be"),
        ("--seed -1", "seed must be"),
        ("--dim 3 --start 1 2", "3 numbers"),
        ("--start 50 50", "within the bounds"),
        ("--start nan 1", "start must be finite"),
        ("--bounds -inf -1e3", "finite"),
        ("--sigma 1e300 --dtype float32", "sigma must be"),
        ("--population 1000000000000000", "GB of memory; this machine has"),
        ("math:fsum --dim 1000000000000000", "GB of memory; this machine has"),
        ("sphere-100k", "GiB"),
        ("missing.py:cost", "cannot read"),
        ("string:digits", "must be a function"),
        ("--plot cost.pgf", "png"),
        ("--plot missing/cost.png", "folder"),
    ],
)
def test_bad_input_exits_2_before_any_work(capsys, arguments, message):
    code, lines, err = command(capsys, *arguments.split())
    assert (code, lines) == (2, {})
    assert message in err


@pytest.mark.parametrize(
    ("history", "scale"),
    [((math.inf, 3.0, 1e-9), "log"), ((3.0, 0.0), "symlog"), ((-1.0, -5.0), "symlog")],
)
def test_the_plot_shows_every_cost(tmp_path, history, scale):
    (axes,) = Minimum(history=history).plot(tmp_path / "cost.svg").axes
    assert (axes.get_yscale(), tuple(axes.lines[0].get_ydata())) == (scale, history)
