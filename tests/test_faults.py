"""Sweeps that meet a bad optimizer, an interruption or a bad disk."""

import errno
import json
import os
import random
import shutil
import signal
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from sweeps import CAP_SECONDS, LOGGED, PIPES, contents, everything, gone, lines, python, until

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench.cli import main
from optimizerbench.engine.methods import Stepper
from optimizerbench.experiment import pools, units
from optimizerbench.experiment.plan import plan
from optimizerbench.experiment.workers import Here
from optimizerbench.results.store import Store
from optimizerbench.suite import read_suite
from optimizerbench.task import Instance

SUITE = {
    "tasks": ["sphere-6"],
    "optimizers": ["sgd", "adam"],
    "seeds": 3,
    "steps": 6,
    "tuning": {"method": "random", "budget": 2, "seeds": 1},
}
BAD = """import os, sys, time, torch
print("imported")
class Base(torch.optim.SGD):
    def __init__(self, params):
        super().__init__(params, 0.1)
class Prints(Base):
    def step(self):
        os.write(1, b"stepped")
class Hangs(Base):
    def step(self):
        time.sleep(200)
class Hoards(Base):
    def step(self):
        torch.empty(2**50)
class Crashes(Base):
    def step(self):
        os.kill(os.getpid(), 9)
"""


def run(out, **overrides):
    return ob.run(SUITE, out, **{"engine": "eager", "device": "cpu", "jobs": 0} | overrides)


def command(folder, optimizers, *flags, keys=""):
    text = f"tasks = ['sphere-6']\noptimizers = {optimizers}\nseeds = 3\nsteps = 6\n{keys}"
    (folder / "s.toml").write_text(text)
    return ["run", str(folder / "s.toml"), f"--out={folder / 'out'}", "--device=cpu", *flags]


@pytest.fixture
def computed(monkeypatch):
    runs, compute = [], engine.compute
    monkeypatch.setattr(engine, "compute", lambda u, *rest: runs.extend(u) or compute(u, *rest))
    return runs


def test_a_bad_optimizer_costs_only_its_own_runs(tmp_path, capfd):
    (tmp_path / "bad.py").write_text(BAD)
    names = [f"bad.py:{name}" for name in ("Hangs", "Hoards", "Crashes", "Prints")]
    assert main(command(tmp_path, [*names, "sgd"], "--jobs=2", "--timeout=6", "--memory=2")) == 1
    printed, messages = capfd.readouterr()
    causes = {"Hangs": "time limit of 6 s", "Hoards": "ran out of memory", "Crashes": "signal 9"}
    ranking = json.loads((tmp_path / "out" / "ranking.json").read_text())["tasks"]["sphere-6"]
    for name, cause in causes.items():
        assert cause in ranking["stopped"][name]
        assert f"{name} was stopped: it {ranking['stopped'][name]}" in printed
    assert ranking["missing"] == list(causes)
    assert ranking["average_rank"] == {"sgd": 1, "Prints": 0}
    assert all(word in messages and word not in printed for word in ("imported", "stepped"))
    assert not psutil.Process().children()


def test_a_users_code_stays_out_of_the_calling_process(tmp_path):
    guard = f"        assert os.getpid() != {os.getpid()} or open({str(tmp_path / 'in')!r}, 'w')\n"
    (tmp_path / "mine.py").write_text(LOGGED + guard)
    mine = {"optimizer": f"{tmp_path / 'mine.py'}:Logged", "fixed": {"lr": -1.0}}
    with pytest.raises(ob.InputError, match="refuses lr=-1"):
        run(tmp_path / "out", optimizers=[mine])
    mine = f"{tmp_path / 'mine.py'}:Logged"
    with pytest.raises(ob.InputError, match="cannot be compiled"):
        (tmp_path / "mine.py").write_text(LOGGED + guard + UNRECORDABLE)
        run(tmp_path / "out", optimizers=[mine], engine="compiled", jobs=1)
    assert not (tmp_path / "in").exists()
    assert not (tmp_path / "out").exists()


UNRECORDABLE = """    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= torch.tensor(p.grad.numpy())
"""


@pytest.mark.parametrize("where", ["step", "loss"])
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ModuleNotFoundError("No module named 'absent'"), "absent"),
        (PermissionError(errno.EACCES, "Permission denied"), "Permission denied"),
        (OSError(errno.ENOSPC, "No space left"), "No space left"),
        (torch.AcceleratorError("illegal memory access"), "the device failed"),
        (torch.OutOfMemoryError("no room"), "ran out of memory"),
    ],
)
def test_a_fault_of_the_machine_is_no_result(tmp_path, monkeypatch, where, error, cause):
    def failing(*_):
        raise error

    monkeypatch.setattr(
        *{"step": (Stepper, "update"), "loss": (Instance, "loss_of")}[where], failing
    )
    results = run(tmp_path, optimizers=["adam"])
    assert cause in results.stopped("sphere-6")["adam"]
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    "error", [SystemExit(1), MemoryError(), ob.HarnessError("the device failed")]
)
def test_a_stopped_cell_keeps_what_it_had_and_is_tried_again(tmp_path, monkeypatch, error):
    whole, before = everything(run(tmp_path / "whole", seeds=4)), everything(run(tmp_path / "out"))
    compute = engine.compute

    def failing(runs, *rest):
        results = compute(runs, *rest)
        if runs[0].entry.name == "sgd":
            return results
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(engine, "compute", failing)
        results = run(tmp_path / "out", seeds=4)
        assert (results.ranked("sphere-6"), list(results.stopped("sphere-6"))) == (
            ["sgd"],
            ["adam"],
        )
        assert everything(run(tmp_path / "out")) == before
    assert everything(run(tmp_path / "out", seeds=4)) == whole


def test_a_machine_that_fails_every_optimizer_ends_the_sweep(tmp_path, monkeypatch):
    def failing(*_):
        raise ob.HarnessError("the device failed")

    monkeypatch.setattr(engine, "compute", failing)
    with pytest.raises(ob.HarnessError, match="the device failed"):
        run(tmp_path)
    assert ob.load(tmp_path).ranking()["overall"]["average_rank"] == {}


def test_a_second_command_is_refused_and_ctrl_c_leaves_nothing_behind(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(LOGGED)
    arguments = command(tmp_path, ["mine.py:Logged"])
    env = {"RUNS_LOG": tmp_path / "log", "RUN_SECONDS": 1000}
    # A shell's background jobs inherit an ignored SIGINT.
    script = "import signal, sys; signal.signal(2, signal.default_int_handler)\n"
    script += "from optimizerbench.cli import main; sys.exit(main())"
    with python("-c", script, *arguments, env=env, **PIPES) as first:
        worker = psutil.Process(int(until(lambda: lines(tmp_path / "log"))[0]))
        assert main(arguments) == 2
        assert "another command is writing" in capsys.readouterr().err
        os.killpg(first.pid, signal.SIGINT)
        printed, messages = first.communicate(timeout=CAP_SECONDS)
    assert (first.returncode, printed, gone(worker)) == (130, "", True)
    assert messages.splitlines() == [
        "optimizerbench: interrupted",
        f"Finished work is kept in {tmp_path / 'out'}. The same command resumes.",
    ]


def test_a_sweep_that_is_killed_again_and_again_ends_like_one_left_alone(tmp_path):
    """`KILLS=20 pytest -s -k killed_again` is the long form."""
    kills, rng = int(os.environ.get("KILLS", 2)), random.Random(0)
    (tmp_path / "mine.py").write_text(LOGGED)
    tasks = ",".join(f"sphere-{dim}" for dim in range(2, 2 + 4 * kills))
    keys = "tuning = {method = 'tpe', budget = 4, seeds = 1}"
    flags = f"--tasks={tasks}", "--engine=eager"
    arguments = command(tmp_path, ["mine.py:Logged"], *flags, keys=keys)
    log, out = tmp_path / "log", tmp_path / "out"
    env = {"RUNS_LOG": log, "RUN_SECONDS": 0.05}

    def stored():
        frames = [pd.read_parquet(p).assign(key=p.parent) for p in out.glob("runs/*/*.parquet")]
        return [run for f in frames for run in zip(f.key, f.setting, f.seed, strict=True)]

    for _ in range(kills):
        started, repeated = len(lines(log)), len(lines(log)) - len(stored())
        goal = started + rng.randint(1, 24)
        with python("-m", "optimizerbench", *arguments, "--jobs=2", env=env) as sweep:
            until(lambda: len(lines(log)) >= goal or sweep.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            workers = sweep.children()
            sweep.kill()
            assert sweep.wait() == -signal.SIGKILL
            assert until(lambda: all(map(gone, workers)))  # noqa: B023
        # Two workers have two units each in flight, of at most three runs.
        assert len(lines(log)) - len(stored()) - repeated <= 2 * 2 * 3
        ranking = ob.load(out).ranking()["tasks"].values()
        assert all(bool(task["missing"]) != bool(task["average_rank"]) for task in ranking)
    print(f"{kills} kills: {len(lines(log))} runs started, {len(stored())} of them stored")
    assert main([*arguments, "--jobs=0"]) == 0
    assert main([*arguments, "--jobs=0", f"--out={tmp_path / 'alone'}"]) == 0
    assert everything(ob.load(out)) == everything(ob.load(tmp_path / "alone"))
    assert (out / "ranking.json").read_text() == (tmp_path / "alone" / "ranking.json").read_text()
    assert len(stored()) == len(set(stored())) == 4 * kills * (4 + 3)
    assert not list(out.rglob("*.tmp"))


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path, monkeypatch, capsys, computed):
    keys = "tuning.method = 'random'"
    arguments, sync = command(tmp_path, ["sgd", "adam"], "--jobs=0", keys=keys), os.fsync

    def filling(descriptor):
        if len(computed) > 16:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        assert main(arguments) == 1
    printed, messages = capsys.readouterr()
    assert (printed, "No space left on device" in messages, "resumes" in messages) == (
        "",
        True,
        True,
    )
    assert main(arguments) == 0
    assert len(computed) == 2 * (16 + 3) + 3


def flip_a_loss(path):
    history = pq.read_metadata(path).row_group(0).column(7)
    data = bytearray(path.read_bytes())
    data[history.data_page_offset + history.total_compressed_size - 5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("runs/*/*", lambda path: path.write_bytes(b"")),
        ("runs/*/*", lambda path: path.write_bytes(path.read_bytes()[:-20])),
        ("runs/*/*", flip_a_loss),
        ("runs/*/*", lambda path: pd.DataFrame({"seed": [1]}).to_parquet(path)),
        ("cells/*", lambda path: path.write_text('{"task"')),
        ("cells/*", lambda path: path.write_bytes(b"\xff\0")),
        ("manifest.json", lambda path: path.write_text("")),
    ],
)
def test_a_damaged_file_is_named_set_aside_and_computed_again(
    tmp_path, computed, caplog, pattern, damage
):
    whole = everything(run(tmp_path))
    in_runs = pattern.startswith("runs")
    path = next(p for p in tmp_path.glob(pattern) if not in_runs or len(pd.read_parquet(p)) == 3)
    damage(path)
    damaged = path.read_bytes()
    with pytest.raises(ob.HarnessError, match=f"{path.name} is damaged"):
        ob.load(tmp_path).ranking()
    computed.clear()
    assert everything(run(tmp_path)) == whole
    assert len(computed) == 3 * in_runs
    assert f"{path} is damaged" in caplog.text
    assert list(contents(tmp_path / "damaged").values()) == [damaged]


def test_damage_outside_the_command_makes_a_cell_missing(tmp_path):
    key = run(tmp_path).cell("sphere-6", "adam").runs
    Store(tmp_path).runs(key).files()[0].write_bytes(b"")
    assert run(tmp_path, optimizers=["sgd"]).ranking()["tasks"]["sphere-6"]["missing"] == ["adam"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("manifest.json", '{"format": 3}', "format 3"),
        ("manifest.json", '{"name": "my app"}', "not a results folder"),
        ("runs/notes.txt", "mine", "not a results folder"),
    ],
)
def test_a_foreign_folder_is_left_as_it_is(tmp_path, name, text, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    with pytest.raises(ob.InputError, match=cause):
        run(tmp_path)
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def test_opening_results_runs_none_of_their_code(tmp_path):
    mark = tmp_path / "ran"
    (tmp_path / "mine.py").write_text(f"{LOGGED}open({str(mark)!r}, 'w').close()")
    run(tmp_path / "out", optimizers=[f"{tmp_path / 'mine.py'}:Logged", "sgd"])
    mark.unlink()
    assert {path.suffix for path in contents(tmp_path / "out")} == {".json", ".parquet"}
    script = "from optimizerbench.cli import main\n"
    script += "raise SystemExit(main(['rank', 'out']) or main(['merge', 'out', '--out=copy']))"
    with python("-c", script, env={"PYTHONIOENCODING": "ascii"}, cwd=tmp_path, **PIPES) as reader:
        assert "Logged" in reader.communicate(timeout=CAP_SECONDS)[0]
    assert (reader.returncode, mark.exists()) == (0, False)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"seeds": 10**6, "steps": 10**7}, "ranking 1,000,000 seeds .* 240,002.4 GB of memory"),
        ({"tasks": ["sphere-100m"], "memory": 1}, "5.2 GB of memory; --memory allows 1.0 GB"),
        ({"seeds": 98, "steps": 10_000}, "8.0 MB on disk, and .* has 5.0 MB free"),
        ({"tuning": {"method": "grid"}, "space": {"lr": list(range(1200))}}, "10,800 settings"),
        ({"timeout": 0}, "timeout must be above 0"),
    ],
)
def test_work_that_cannot_fit_is_refused_at_once(tmp_path, monkeypatch, keys, cause):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e6))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    monkeypatch.setattr("optimizerbench.experiment.contestants._check_values", lambda *_: None)
    with pytest.raises(ob.InputError, match=cause):
        run(tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


def test_spare_cores_compile_the_later_cells_of_a_gpu(monkeypatch):
    cells, prepared = plan(read_suite(SUITE, optimizers=["sgd", "adam", "lion", "lamb"])), []

    def choose(asked, sample, planned, device):
        return "eager" if sample.entry.name == "lion" else "compiled", ""

    monkeypatch.setattr(engine, "choose_engine", choose)
    monkeypatch.setattr(
        engine, "prepare", lambda runs, on: prepared.append((runs[0].entry.name, on))
    )
    monkeypatch.setattr(pools, "cpu_count", lambda: 4)
    monkeypatch.setattr(pools, "local_pool", lambda devices, *_: nullcontext(Here(devices[0])))
    for device in ("cpu", "cuda"):
        with pools.compiling_ahead(cells, "auto", device, SimpleNamespace(workers=1)):
            pass
    assert prepared == [("adam", "cuda:0"), ("lamb", "cuda:0")]


def test_a_smaller_command_loses_nothing_and_says_so(tmp_path, computed, caplog):
    whole = everything(run(tmp_path, tuning={"repeats": 3}))
    assert run(tmp_path, tuning={"repeats": 3}, seeds=2).histories("sphere-6", "sgd").shape == (
        2,
        6,
    )
    assert "uses 2 of 3 seeds" in caplog.text
    assert run(tmp_path, steps=2, optimizers=["sgd"], only=True).optimizers == ["sgd"]
    assert "other steps, tuning" in caplog.text
    computed.clear()
    assert everything(run(tmp_path, tuning={"repeats": 3})) == whole
    assert computed == []


def test_a_gpu_unit_is_whole_blocks_of_a_few_seconds():
    sample = SimpleNamespace(steps=1000, task=SimpleNamespace(dim=100_000, anatomy=None))
    each = engine.estimated_seconds(sample, "compiled", "cuda:1")
    assert 128 * each == pytest.approx(0.2, rel=0.05)
    assert [len(unit) for unit in units.split(range(4000), sample, each, 128, 1)] == [
        1408,
        1408,
        1184,
    ]
