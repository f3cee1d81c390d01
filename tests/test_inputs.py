"""An edit to anything that a user's code reads gives new results, in the same process too."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sweeps import contents, everything, note_runs

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.cli import main
from optimizerbench.experiment import calls, contestants, pools, repeating
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.plan import plan
from optimizerbench.experiment.workers import process
from optimizerbench.records import Run
from optimizerbench.suite import read_suite
from optimizerbench.task import Instance

HERE = {"jobs": 0, "device": "cpu"}
SUITE = {"tasks": ["sphere-4"], "optimizers": ["mine.py:Mine"], "seeds": 2, "steps": 5}
SUITE |= {"space": {"lr": [0.1]}, "dtype": "float64", "tuning": {"method": "random"}}
OPTIMIZER = """import importlib, json, os, runpy, sys, torch
from pathlib import Path
{top}
class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {{"lr": lr}})
        self.count = 0
        {init}
    def step(self):
        self.count += 1
        {step}
        for p in self.param_groups[0]["params"]:
            p.data -= self.param_groups[0]["lr"] * float({gain}) * p.grad
"""
UNSEEN = "torch.from_file('gain.bin', size=1, dtype=torch.float64).item()"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GAIN", "")
    monkeypatch.setattr(sys, "path", [*sys.path])
    if "workers" not in request.node.name:  # A worker takes seconds to start.
        monkeypatch.setattr(pools, "check_tasks", lambda *_: None)
    monkeypatch.setattr(contestants, "_check_values", lambda *_: None)
    yield
    sys.modules.pop("knob", None)


@pytest.fixture
def computed(monkeypatch):
    return note_runs(monkeypatch, SUITE["steps"])


def set_gain(gain):
    """Put one number in every place that the optimizers below read."""
    os.environ["GAIN"] = str(gain)
    Path("lib").mkdir(exist_ok=True)
    Path("lib/knob.py").write_text(f"GAIN = {gain}")
    Path("gain.json").write_text(str(gain))
    np.save("gain.npy", gain)
    np.array([gain], float).tofile("gain.bin")
    torch.save(torch.tensor(gain), "gain.pt")
    pd.DataFrame({"gain": [gain]}).to_csv("gain.csv")
    pd.DataFrame({"gain": [gain]}).to_parquet("gain.parquet")


def optimizer(gain, top="", init="", step="", file="mine.py"):
    Path(file).write_text(text := OPTIMIZER.format(top=top, init=init, step=step, gain=gain))
    return text


def gain_of(losses):
    """On a sphere, a step multiplies the loss by (1 - 2 lr gain)²."""
    return pytest.approx((1 - np.sqrt(losses[0, -1] / losses[0, -2])) / 0.2, rel=1e-4)


def run(out="out", **overrides):
    return ob.run(SUITE, out, **HERE | overrides)


def alone(target):
    return ob.run_optimizer(target, "sphere-4", steps=6, dtype="float64", device="cpu")


ON_PATH = "sys.path.insert(0, 'lib')"
WAYS = {
    "a file at import": {"top": "with open('gain.json') as file: G = json.load(file)", "gain": "G"},
    "a file in the constructor": {
        "init": "self.g = Path(__file__).with_name('gain.json').read_text()",
        "gain": "self.g",
    },
    "a file in a late step": {"gain": "Path('gain.json').read_text() if self.count > 3 else 1"},
    "numpy": {"top": "import numpy", "gain": "numpy.load('gain.npy')"},
    "pandas": {"top": "import pandas", "gain": "pandas.read_csv('gain.csv').gain[0]"},
    "pyarrow": {
        "top": "from pyarrow.parquet import read_table",
        "gain": "read_table('gain.parquet')['gain'][0].as_py()",
    },
    "torch": {"gain": "torch.load('gain.pt')"},
    "a variable at import": {"top": "G = os.getenv('GAIN')", "gain": "G"},
    "a variable in a step": {"gain": "os.environ['GAIN']"},
    "a path": {"top": f"{ON_PATH}; import knob", "gain": "knob.GAIN"},
    "a late path": {"step": f"{ON_PATH}; import knob", "gain": "knob.GAIN"},
    "importlib": {"top": ON_PATH, "gain": "importlib.import_module('kn' + 'ob').GAIN"},
    "a package": {"step": "from lib import knob", "gain": "knob.GAIN"},
    "a spec": {
        "top": "spec = importlib.util.spec_from_file_location('k', 'lib/knob.py')\n"
        "spec.loader.exec_module(k := importlib.util.module_from_spec(spec))",
        "gain": "k.GAIN",
    },
    "runpy": {"gain": "runpy.run_path('lib/knob.py')['GAIN']"},
}


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_is_seen_and_going_back_computes_nothing(way, computed, monkeypatch):
    monkeypatch.setattr(repeating, "repeats", lambda *_: True)  # The key alone must tell.
    optimizer(**WAYS[way])
    counts = []
    for gain in (1, 2, 1):
        set_gain(gain)
        assert gain_of(alone("mine.py:Mine")) == gain
        assert gain_of(run().histories("sphere-4", "Mine")) == gain
        counts.append(len(computed))
    assert counts == [2, 4, 4]


def test_a_compiled_optimizer_is_recorded_again_after_an_edit(compiler):
    optimizer(init="self.g = float(Path('gain.json').read_text())", gain="self.g")
    for gain in (1, 2):
        set_gain(gain)
        losses = ob.run_optimizer("mine.py:Mine", "sphere-4", steps=6, engine="compiled")
        assert gain_of(losses) == gain


@pytest.mark.parametrize("style", ["path", "finder"])
@pytest.mark.parametrize("target", ["mine.py:Mine", "knob.rule:Mine"])
def test_an_editable_package_is_the_users_code(tmp_path, monkeypatch, style, target):
    class Finder:
        def find_spec(self, name, path=None, target=None):
            if name == "knob":
                return importlib.util.spec_from_file_location(name, package / "__init__.py")
            return None

    (package := tmp_path / "elsewhere" / "knob").mkdir(parents=True)
    (package / "__init__.py").touch()
    if style == "path":
        sys.path.append(str(package.parent))
    else:
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    Path("mine.py").write_text("from knob.rule import Mine")
    stored = run("field", optimizers=["sgd"])
    for gain in (1, 2):
        optimizer(gain, file=package / "rule.py")
        assert gain_of(run(optimizers=[target]).histories("sphere-4", "Mine")) == gain
        comparison = ob.compare(target, against=stored, **HERE)
        assert gain_of(comparison.histories("sphere-4", "Mine")) == gain


@pytest.mark.parametrize("jobs", [pytest.param(0, id="here"), pytest.param(1, id="workers")])
def test_a_module_that_a_class_in_memory_imports_in_a_step(tmp_path, jobs, caplog):
    sys.path.insert(0, str(tmp_path / "lib"))
    exec(optimizer("knob.GAIN", step="import knob"), scope := {"__name__": "__main__"})
    set_gain(1)
    importlib.import_module("knob")
    for gain in (1, 2):
        set_gain(gain)
        results = run(optimizers=[scope["Mine"]], jobs=jobs)
        assert gain_of(results.histories("sphere-4", "Mine")) == gain
        assert gain_of(alone(scope["Mine"])) == gain
    assert "no longer repeat" not in caplog.text


def test_two_folders_keep_their_own_helpers_and_files():
    for gain in (1, 2):
        Path(f"v{gain}").mkdir()
        Path(f"v{gain}/gain.json").write_text(str(gain))
        Path(f"v{gain}/knob.py").write_text("import pathlib\nAT = pathlib.Path(__file__).parent")
        optimizer("(knob.AT / 'gain.json').read_text()", step="import knob", file=f"v{gain}/a.py")
    listed = [{"optimizer": f"v{gain}/a.py:Mine", "name": f"v{gain}"} for gain in (1, 2)]
    for order in (1, -1):
        results = run(optimizers=listed[::order])
        assert [gain_of(results.histories("sphere-4", name)) for name in ("v1", "v2")] == [1, 2]


def test_a_log_a_login_and_a_move_change_nothing(tmp_path, monkeypatch, computed):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    set_gain(1)
    log = "Path('log').write_text(Path('log').read_text() + '.'); os.environ.copy()"
    optimizer(**WAYS["a file in the constructor"], step=log)
    Path("log").touch()
    before = everything(run())
    monkeypatch.chdir(Path(tmp_path, "here").rename(tmp_path / "there"))
    monkeypatch.setenv("GAIN", "another")
    assert (everything(run()), len(computed)) == (before, 2)


def test_variables_that_differ_for_workers_are_no_inputs(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    differing = {name for name, _ in os.environ.items() ^ process._environment("cpu").items()}
    assert {"CUDA_VISIBLE_DEVICES", "MALLOC_TRIM_THRESHOLD_"} < differing
    reading = f"list(os.environ.get(name) for name in {sorted(differing)})"
    optimizer(2, top=reading, step=reading)
    assert gain_of(run(jobs=1).histories("sphere-4", "Mine")) == 2


def test_a_file_that_is_edited_during_a_sweep_adds_no_runs(monkeypatch):
    set_gain(1)
    optimizer("Path('gain.json').read_text()")
    run()
    compute, before = engine.compute, contents(Path("out/runs"))

    def editing(runs, *rest):
        if runs[0].seed == 2:
            set_gain(2)
        return compute(runs, *rest)

    monkeypatch.setattr(engine, "compute", editing)
    assert "the file gain.json" in run(seeds=3).stopped("sphere-4")["Mine"]
    assert contents(Path("out/runs")) == before


TASK = """import numpy, os, pandas, random, time, torch
{top}
def data(dim):
    return {{"weight": torch.tensor(float({data}))}}
def loss(z, weight):
    return weight * {loss} * (z * z).sum()
"""


def task(top="", data="1", loss="1"):
    Path("bowl.py").write_text(TASK.format(top=top, data=data, loss=loss))
    return "bowl.py-4"


@pytest.mark.parametrize(
    "way",
    [
        {"data": "pandas.read_csv('gain.csv').gain[0]"},
        {"data": UNSEEN},
        {"top": "G = float(os.environ['GAIN'])", "loss": "G"},
        {"top": f"G = {UNSEEN}", "loss": "G"},
        {"loss": "float(numpy.load('gain.npy'))"},
        {"loss": UNSEEN},
    ],
)
def test_runs_on_old_and_new_data_are_never_ranked_together(way):
    set_gain(1)
    name = task(**way)
    old = run(tasks=[name, "bowl.py-3"], optimizers=["sgd"]).histories("bowl-4", "sgd")
    ob.run_optimizer("sgd", name, steps=1)
    set_gain(2)
    with pytest.raises(ob.InputError, match="bowl-4 is not the task"):
        ob.compare("adam", against="out", tasks=["bowl-4"], **HERE)
    results = run(tasks=[name], optimizers=["adam"])
    assert (results.tasks, results.ranked("bowl-4")) == (["bowl-4"], ["adam"])
    np.testing.assert_allclose(results.histories("bowl-4", "adam")[:, 0], 2 * old[:, 0])


def test_a_notebook_gets_a_tasks_new_data_and_makes_it_once():
    name = task(data="open('made', 'a').close() or numpy.load('gain.npy')")
    starts = []
    for gain in (1, 1, 2):
        set_gain(gain)
        starts.append(ob.run_optimizer("sgd", name, steps=1)[0, 0])
        assert Path("made").exists() == (len(starts) != 2)
        Path("made").unlink(missing_ok=True)
    assert starts == [starts[0], starts[0], 2 * starts[0]]


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ({"data": "torch.rand(())"}, r"`weight` of data\(\) differs .*bowl.py, line 3"),
        ({"data": "numpy.random.default_rng().random()"}, "`weight` of data"),
        ({"top": "G = random.random()", "loss": "G"}, "the loss differs .*bowl.py, line 5"),
    ],
)
def test_a_task_that_draws_without_a_seed_is_refused(way, cause):
    name = task(**way)
    for attempt in (lambda: ob.run_optimizer("sgd", name), lambda: run(tasks=[name])):
        with pytest.raises(ob.InputError, match=cause):
            attempt()
    assert not Path("out").exists()


def test_workers_refuse_a_task_of_one_process_and_take_one_that_is_seeded_at_import():
    with pytest.raises(ob.InputError, match=r"`weight` of data\(\) differs between two processes"):
        run(tasks=[task(data="1 + os.getpid() % 1000")], optimizers=["sgd"])
    assert not Path("out").exists()
    tasks = [task(top="torch.manual_seed(0)", data="torch.rand(())"), "bowl.py-3"]
    with torch.random.fork_rng([]):
        here, there = (run(str(n), tasks=tasks, optimizers=["sgd"], jobs=n) for n in (0, 1))
    assert len(everything(here)) == 2
    assert everything(here) == everything(there)


def test_a_sample_catches_what_was_read_unseen(caplog, computed):
    optimizer(f"{UNSEEN} if self.count > 3 else 1")
    set_gain(1)
    names = {"optimizers": ["mine.py:Mine", "sgd"], "tasks": [task()]}
    run(**names)
    before = contents(Path("out/runs"))
    set_gain(1.01)
    for _ in range(2):
        assert gain_of(run(**names).histories("bowl-4", "Mine")) == 1.01
    assert [each.entry.name for each in computed[4:]] == ["Mine"] * 2
    assert [("of Mine no longer repeat" in line) for line in caplog.messages] == [True]
    assert before.items() < contents(Path("out/runs")).items()


@pytest.mark.parametrize(("gain", "stopped"), [("1", []), ("1 + torch.rand(())", ["Mine"])])
def test_a_machine_without_a_compiler_refutes_no_compiled_runs(
    compiler, monkeypatch, gain, stopped
):
    Path("mine.py").write_text(optimizer(gain).replace("float(", "("))
    before = everything(run(engine="compiled"))
    monkeypatch.setattr(calls, "missing_compiler", lambda device: "there is no compiler")
    experiment = Experiment(plan(read_suite(SUITE)), "out", "cpu")
    assert everything(experiment.run(jobs=0)) == before
    assert [name for _, name in experiment.stopped] == stopped


@pytest.mark.parametrize("gain", [UNSEEN, "os.environ['GAIN']"])
@pytest.mark.parametrize("out", [None, "kept"])
def test_compare_checks_its_own_runs_and_the_fields(gain, out, caplog):
    optimizer(gain)
    set_gain(1)
    run("field", optimizers=["mine.py:Mine", "sgd"])
    before = contents(Path("field"))
    for gain in (1, 2):
        set_gain(gain)
        comparison = ob.compare("mine.py:Mine", against="field", out=out, **HERE)
        for name in ("Mine", "Mine-new"):
            assert gain_of(comparison.histories("sphere-4", name)) == gain
        assert ("the field's Mine" in caplog.text) == (gain == 2)
    assert contents(Path("field")) == before


def test_folders_merge_if_they_read_the_same(capsys):
    for out, gain, comment in (("a", 1, ""), ("b", 1, "# Harmless."), ("c", 2, "")):
        set_gain(gain)
        optimizer("Path('gain.json').read_text()", top=comment)
        run(out, tasks=[f"sphere-{ord(out)}"])
    assert main(["merge", "a", "b", "--out=both"]) == 0
    assert len(everything(ob.load("both"))) == 2
    assert main(["merge", "a", "c", "--out=both"]) == 2
    assert "the file gain.json is" in capsys.readouterr().err
    assert "gain.json" in json.dumps(json.loads(Path("a/manifest.json").read_text())["editions"])


@pytest.mark.parametrize("name", ["sgd", "adam", "lion", "esgd"])
@pytest.mark.parametrize("lr", [1e-3, 0.3, 30.0])
def test_another_rounding_is_no_difference_even_in_chaos(name, lr, monkeypatch):
    def history_of(run):
        return engine.compute([run], "eager", "cpu")[0].history

    def rounded_otherwise(problem, point, *draw):
        return loss_of(problem, [x * 3 / 3 for x in point], *draw) * 7 / 7

    sample = Run(field.get_entry(name), (("lr", lr),), ob.get_task("rastrigin-16"), 0, 200)
    loss_of = Instance.loss_of
    with monkeypatch.context() as patch:
        patch.setattr(Instance, "loss_of", rounded_otherwise)
        elsewhere = history_of(sample)
    assert not np.array_equal(elsewhere, history_of(sample))
    assert repeating.repeats(sample, elsewhere, history_of)
    assert not repeating.repeats(sample, elsewhere * np.float32(1.01), history_of)
