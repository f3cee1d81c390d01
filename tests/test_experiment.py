import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from sweeps import everything

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench.cli import main
from optimizerbench.experiment import execute
from optimizerbench.experiment.contestants import contestants_of
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.plan import plan
from optimizerbench.suite import read_suite

SUITE = {
    "tasks": ["sphere-6", "ackley-5"],
    "optimizers": ["sgd", "adam"],
    "seeds": 3,
    "steps": 6,
    "tuning": {"budget": 3, "seeds": 1, "repeats": 2},
}
MINE = """import torch
class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr * {})
"""


def run(out, **overrides):
    return ob.run(SUITE, out, **{"engine": "eager", "device": "cpu", "jobs": 0} | overrides)


@pytest.fixture
def computed(monkeypatch):
    """The runs that reach the engine."""
    runs, compute = [], engine.compute
    monkeypatch.setattr(engine, "compute", lambda u, *rest: runs.extend(u) or compute(u, *rest))
    return runs


def test_sgd_on_sphere_worked_by_hand(tmp_path):
    # A step multiplies the loss by (1 - 2 lr)², here 0.64, 0.04 and 9.
    space = {"lr": [0.1, 0.4, 2]}
    keys = {"space": space, "dtype": "float64", "tuning": {"method": "random"}}
    results = run(tmp_path, tasks=["sphere-6"], optimizers=["sgd"], **keys)
    assert [trial.rank for trial in results.cell("sphere-6", "sgd").searches[1].trials] == [1, 2, 0]
    assert results.winners("sphere-6", "sgd") == [(("lr", 0.4),)] * 2
    losses = results.histories("sphere-6", "sgd")
    np.testing.assert_allclose(losses / losses[:, :1], [0.04 ** np.arange(6)] * 3)
    assert results.statuses("sphere-6", "sgd") == ["completed"] * 3


def test_each_seed_uses_its_repeats_winner_and_no_seed_does_both(tmp_path, computed):
    results = run(tmp_path, tasks=["ackley-5"], optimizers=["adam"])
    first, second = results.winners("ackley-5", "adam")
    assert first != second
    assert {r.seed: r.setting for r in computed[6:]} == {0: first, 1: second, 2: first}
    assert sorted(r.seed for r in computed[:6]) == [1_000_000] * 3 + [1_001_000] * 3


@pytest.mark.parametrize("method", ["adaptive", "random", "tpe"])
def test_only_what_is_new_is_computed(tmp_path, computed, method):
    tuning = {"method": method}
    before = everything(run(tmp_path, tuning=tuning))
    assert len(computed) == 4 * (6 + 3)
    computed.clear()
    for record in list(tmp_path.glob("cells/*"))[:2]:
        record.unlink()
    assert everything(run(tmp_path, tuning=tuning, optimizers=["adam", "sgd"])) == before
    assert computed == []
    run(tmp_path, tuning=tuning, seeds=4)
    assert [r.seed for r in computed] == [3] * 4
    computed.clear()
    run(tmp_path, tuning=tuning, seeds=2, optimizers=["lion"])
    assert {r.entry.name for r in computed} == {"lion"}
    results = run(tmp_path, tuning=tuning, seeds=4, optimizers=["lion"], tasks=["sphere-6"])
    assert results.ranked("sphere-6") == ["sgd", "adam", "lion"]
    assert results.ranking()["tasks"]["ackley-5"]["missing"] == ["lion"]
    assert sum(results.ranking()["overall"]["average_rank"].values()) == 1


def test_an_interrupted_sweep_ends_like_a_whole_one(tmp_path, computed, monkeypatch):
    whole = everything(run(tmp_path / "whole"))
    computed.clear()
    compute = engine.compute

    def failing(*arguments):
        if len(computed) > 10:
            raise KeyboardInterrupt
        return compute(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "compute", failing)
        run(tmp_path / "cut")
    assert everything(run(tmp_path / "cut")) == whole
    assert len(computed) == 36 + 2  # the start of the unit that was in flight


def test_changed_code_or_protocol_is_not_answered_from_old_results(tmp_path):
    file, out = tmp_path / "my opt.py", tmp_path / "out"
    file.write_text(MINE.format(1))
    old = run(out, optimizers=[f"{file}:Mine", "sgd"]).histories("sphere-6", "Mine")
    file.write_text(MINE.format(0))
    results = run(out, optimizers=[f"{file}:Mine"], tasks=["sphere-6"])
    assert (results.histories("sphere-6", "Mine") == old[:, :1]).all()
    assert results.ranked("ackley-5") == ["sgd"]
    assert run(out, optimizers=["sgd"], steps=4).ranked("sphere-6") == ["sgd"]


def test_workers_give_the_same_results_also_for_a_live_class(tmp_path):
    class Twin(torch.optim.Adam):
        pass

    one, two = (run(tmp_path / str(n), optimizers=["adam", Twin], jobs=n) for n in (0, 2))
    assert everything(one) == everything(two)
    assert two.ranking()["overall"]["average_rank"] == {"adam": 0.5, "Twin": 0.5}


def test_the_folder_keeps_its_engine_and_device(tmp_path, computed, monkeypatch):
    run(tmp_path)
    monkeypatch.setattr(engine, "choose_engine", lambda *_: ("compiled", ""))
    assert run(tmp_path, engine="auto", seeds=4).cell("sphere-6", "adam").engine == "eager"
    with pytest.raises(ob.InputError, match="eager runs of sgd"):
        run(tmp_path, engine="compiled")
    monkeypatch.setattr(execute, "resolve_device", lambda device: device)
    with pytest.raises(ob.InputError, match="device cpu"):
        run(tmp_path, device="cuda")


def test_given_winners_are_not_tuned_again(tmp_path, computed):
    field = run(tmp_path / "field")
    computed.clear()
    cells = [
        dataclasses.replace(cell, searches=field.cell(cell.task.name, cell.entry.name).searches)
        for cell in plan(read_suite(SUITE))
    ]
    assert everything(Experiment(cells, tmp_path / "again", "cpu", "eager").run()) == everything(
        field
    )
    assert len(computed) == 4 * 3


def test_a_skipped_optimizer_is_left_out(tmp_path):
    suite = read_suite(SUITE, optimizers=["sgd", "adam", "lion"])
    cells = [
        dataclasses.replace(cell, entry=dataclasses.replace(cell.entry, max_dim=5))
        if cell.entry.name == "lion"
        else cell
        for cell in plan(suite)
    ]
    ranking = Experiment(cells, tmp_path, "cpu", "eager").run().ranking()
    assert list(ranking["tasks"]["sphere-6"]["skipped"]) == ["lion"]
    assert sum(ranking["tasks"]["ackley-5"]["average_rank"].values()) == pytest.approx(3)
    assert set(ranking["overall"]["average_rank"]) == {"sgd", "adam"}


def test_one_optimizer_under_two_names(tmp_path):
    still = {"optimizer": "sgd", "name": "still", "fixed": {"lr": 0.0}}
    moving = {"optimizer": "sgd", "fixed": {"lr": 0.1}}
    ranking = run(tmp_path, optimizers=[still, moving], tasks=["sphere-6"]).ranking()
    assert ranking["overall"]["final_ranking"] == {"sgd": 1, "still": 0}
    suite = read_suite(SUITE | {"optimizers": [still, moving]}, optimizers=["still"])
    assert [c.entry.fixed for c in contestants_of(suite)] == [(("lr", 0.0),)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("seedz = 1", "'seeds'"),
        ("tuning.budgte = 1", "'budget'"),
        ("tuning.method = 'gird'", "'grid'"),
        ("steps = 0", "steps"),
        ("box = [1, -1]", "lower bound"),
        ("tasks = ['akley-5']", "'ackley'"),
        ("optimizers = ['adamm']", "'adam'"),
        ("space.momentun = 1", "'momentum'"),
        ("space.lr = [1, -1]", "sgd refuses lr=-1"),
        ("optimizers = [{optimizer = 'adam', fixed.beta = 1}]", "'betas'"),
        ("optimizers = [{optimizer = 'adam', fixed.betas = [0.9, 2.0]}]", "adam refuses"),
        ("optimizers = ['sgd', {optimizer = 'adam', name = 'sgd'}]", "two optimizers"),
        ("optimizers = [{optimizer = 'adam', name = ' '}]", "must be visible text"),
        ("optimizers = [{optimizer = 'adam', name = ''}]", "must be visible text"),
        ('optimizers = [{optimizer = "adam", name = "a\\nb"}]', "on one line"),
        ("tasks = ['./ .py-4']", "name of a task must be visible"),
        ("seeds = ", "cannot read"),
        ("steps = 10_000_001", "10000000"),
        ("space.lr = {linspace = [0, 1, 1_000_000_000_000]}", "at most 10,000 values"),
    ],
)
def test_bad_input_exits_2_before_any_work(tmp_path, capsys, keys, cause):
    lines = {"tasks": "tasks = ['sphere-4']", "optimizers": "optimizers = ['sgd']"}
    (tmp_path / "s.toml").write_text("\n".join((lines | {keys.split()[0]: keys}).values()))
    assert main(["run", str(tmp_path / "s.toml"), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_commands(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(MINE.format(1))
    (tmp_path / "s.toml").write_text("tasks = ['sphere-4']\noptimizers = ['mine.py:Mine', 'adam']")
    out = tmp_path / "out"
    command = ["run", str(tmp_path / "s.toml"), f"--out={out}", "--seeds=2", "--steps=5"]

    def printed(*arguments):
        assert main(arguments) == 0
        captured = capsys.readouterr()
        assert captured.err == ""
        return captured.out

    assert printed(*command, "--dry-run").split()[-5:] == ["2", "128", "4", "132", "660"]
    assert not out.exists()
    assert printed(*command, "--engine=eager", "--jobs=0") == printed("rank", str(out))
    assert printed(*command, "--dry-run").split()[-2:] == ["0", "0"]
    text = printed("rank", str(out), "--format=json")
    assert text == (out / "ranking.json").read_text()
    assert json.loads(text)["tasks"]["sphere-4"]["settings_tried"] == {"Mine": 32, "adam": 32}
    assert "paper" in printed("list", "suites")
    assert "ackley-DIM" in printed("list", "tasks")
    assert "144" in printed("list", "optimizers", "adam")

    script = "import sys, optimizerbench.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, "rank", out], text=True)
    assert not {"torch", "pandas", "optuna", "scipy.stats", "matplotlib"} & set(modules.split())


@pytest.mark.parametrize(("name", "tuning_runs"), [("paper", 160), ("grid", 432)])
def test_the_articles_suites(name, tuning_runs):
    cells = plan(read_suite(name))
    assert len(cells) == 62 * 8
    assert {cell.planned() for cell in cells if cell.entry.name == "adam"} == {tuning_runs + 100}
