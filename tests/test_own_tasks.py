import re

import numpy as np
import pytest
import torch

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.records import Run

SHIPPED = [
    "matrix-quadratic-12",
    "noisy-gradient-9",
    "noisy-parameters-9",
    "rotated-ellipsoid-37",
    "spirals",
]


def gradient(problem, evaluation=0):
    x = problem.start.clone().requires_grad_()
    return torch.autograd.grad(problem.loss(x, evaluation), x)[0]


@pytest.mark.parametrize("name", SHIPPED)
def test_adam_learns_each_task_repeatably_and_it_is_recorded(name):
    options = {"steps": 400, "hyperparameters": {"lr": 0.03 if name == "spirals" else 1.0}}
    a, b = ob.run_optimizer("adam", name, [0, 0], engine="eager", **options)
    np.testing.assert_array_equal(a, b)
    assert a[-20:].mean() < 0.8 * a[0]
    run = Run(field.get_entry("adam"), (("lr", 0.1),), ob.get_task(name), 0, 5)
    assert engine.why_not_compiled(run) == ""


@pytest.mark.parametrize("dim", [1, 5, 16, 37, 256, 300])
def test_the_rotation_keeps_the_spectrum_and_mixes_every_coordinate(dim):
    problem = ob.get_task(f"rotated-ellipsoid-{dim}").instance(dtype="float64")
    hessian = torch.func.jacrev(torch.func.grad(problem.loss))(problem.start) / 2
    np.testing.assert_allclose(torch.linalg.eigvalsh(hessian), np.logspace(-3, 3, dim), rtol=1e-6)
    assert (hessian != 0).all()


def test_the_matrix_task_is_a_kronecker_quadratic():
    problem = ob.get_task("matrix-quadratic-12").instance(dtype="float64")
    both = np.kron(problem.data["left"].numpy(), problem.data["right"].numpy().T)
    z = (problem.start - problem.offset).numpy()
    assert problem.shapes == ((3, 4),)
    assert problem.loss(problem.start).item() == pytest.approx(((both @ z) ** 2).sum())
    assert np.linalg.cond(both.T @ both) == pytest.approx(1e4)


def test_gradient_noise_has_its_stated_size_and_leaves_the_loss_alone():
    noisy, exact = (ob.get_task(f"{name}-10k").instance() for name in ("noisy-gradient", "sphere"))
    first, second = (gradient(noisy, evaluation) - gradient(exact) for evaluation in (0, 1))
    assert noisy.loss(noisy.start, 3) == exact.loss(exact.start)
    assert first.std().item() == pytest.approx(5, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


LOSS = "def loss(z):\n    return "


@pytest.mark.parametrize(
    ("text", "complaint", "line"),
    [
        (LOSS + "z * z", "scalar tensor, not shape .4.", 2),
        (LOSS + "z.sum().item()", "not a float", 2),
        (LOSS + "z.log().sum()", "is nan at the start", 2),
        (LOSS + "z.detach().sum()", "has no gradient", 2),
        (LOSS + "(0 * z).sum().sqrt()", "gradient that is not finite", 2),
        (LOSS + "(z * torch.randn(4)).sum()", "`noise` argument", 2),
        (LOSS + "z[9]", "IndexError", 3),
        ("def loss(z, w):\n    return z.sum()", "missing 1 required", 2),
        (LOSS + "z.sum()\ndef shapes(dim):\n    return [(2, 3)]", "6 parameters, not 4", 4),
        (LOSS + "z.sum()\ndef shapes(dim):\n    return 4", "`shapes` cannot be used", 4),
        (LOSS + "z.sum()\ndef data(dim):\n    return {'a': 1}", "`data` cannot be used", 4),
    ],
)
def test_a_faulty_task_is_refused_with_its_line(tmp_path, text, complaint, line):
    (tmp_path / "mine.py").write_text(f"import torch\n{text}\n")
    with pytest.raises(ob.InputError, match=f"{complaint}.*mine.py, line {line}"):
        ob.get_task(f"{tmp_path / 'mine.py'}-4")


def test_a_reversed_box_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text(f"BOX = (1, -1)\n{LOSS}z.sum()")
    with pytest.raises(ob.InputError, match=r"BOX must be.*mine\.py"):
        ob.get_task(f"{tmp_path / 'mine.py'}-4")


def test_a_late_error_in_a_task_is_not_the_optimizers_failure(tmp_path):
    text = "def loss(z):\n    assert z.norm() > 1\n    return (z * z).sum()"
    (tmp_path / "mine.py").write_text(text)
    suite = {"tasks": f"{tmp_path / 'mine.py'}-4", "optimizers": "sgd", "seeds": 1, "steps": 9}
    results = ob.run(suite, tmp_path / "out", jobs=0, tuning={"method": "grid"})
    assert results.ranked("mine-4") == []
    assert re.search(r"task's loss raised.*mine\.py, line 2", results.stopped("mine-4")["sgd"])


@pytest.mark.parametrize("box", [(-1e39, 1e39), (-3e38, 3e38), (1, 1 + 1e-12), (1e-50, 1e-49)])
def test_a_box_that_float32_cannot_hold_is_refused_there(tmp_path, box):
    (tmp_path / "mine.py").write_text(f"BOX, SHIFTED = {box}, False\n{LOSS}(z * z).sum()")
    suite = {"optimizers": "sgd", "seeds": 1, "steps": 2}
    for keys in ({"tasks": "sphere-100k", "box": box}, {"tasks": f"{tmp_path / 'mine.py'}-4"}):
        with pytest.raises(ob.InputError, match=r"the box .* for float32; use dtype"):
            ob.run(suite | keys, tmp_path / "out")
    with pytest.raises(ob.InputError, match="for float32"):
        ob.run_optimizer("sgd", keys["tasks"])
    assert np.isfinite(ob.run_optimizer("sgd", keys["tasks"], steps=2, dtype="float64")).all()


@pytest.mark.parametrize("dim", ["4", "100k"])
def test_a_box_in_which_the_loss_overflows_is_refused(dim):
    with pytest.raises(ob.InputError, match="is inf at the start"):
        ob.get_task(f"sphere-{dim}", box=(-1e30, 1e30))


def test_a_constant_loss_is_refused_but_not_a_staircase_or_a_needle(tmp_path):
    with pytest.raises(ob.InputError, match=r"rosenbrock-1: `loss` is constant: 0"):
        ob.get_task("rosenbrock-1")
    (tmp_path / "flat.py").write_text(f"{LOSS}0 * z.sum() + 2")
    with pytest.raises(ob.InputError, match="is constant: 2"):
        ob.get_task(f"{tmp_path / 'flat.py'}-4")
    for loss in ("z.round().square().sum()", "-(-1e4 * z.square().sum()).exp()"):
        (tmp_path / "mine.py").write_text(LOSS + loss)
        assert not gradient(ob.get_task(f"{tmp_path / 'mine.py'}-4").instance()).any()
