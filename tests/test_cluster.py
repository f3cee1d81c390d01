"""A real Dask scheduler and workers, on loopback."""

import asyncio
import contextlib
import importlib.metadata
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import psutil
import pytest
from distributed import Client
from sweeps import CAP_SECONDS, LOGGED, everything, gone, lines, python, until
from test_training import NET

import optimizerbench as ob
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.plan import plan
from optimizerbench.experiment.workers.cluster import connected
from optimizerbench.suite import read_suite

SUITE = {
    "tasks": ["task.py-4", "ackley-5", "sphere-6"],
    "optimizers": ["mine.py:Logged", "adam"],
    "seeds": 4,
    "steps": 6,
    "tuning": {"budget": 4, "seeds": 1, "repeats": 1},
}
LOOPBACK = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address and process, and a way to start a worker."""
    place = tmp_path / "elsewhere"
    place.mkdir()
    with contextlib.ExitStack() as stack:

        def start(*arguments, env=None):
            quiet = {"cwd": place, "stderr": subprocess.DEVNULL}
            return stack.enter_context(
                python("-m", "dask", *arguments, *LOOPBACK, env=env, **quiet)
            )

        def worker(**env):
            options = "--nthreads=1", "--no-nanny", f"--local-directory={place}"
            return start("worker", address, *options, env=env)

        file = place / "scheduler.json"
        scheduler = start("scheduler", "--port=0", f"--scheduler-file={file}")
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        yield address, scheduler, worker


def test_a_sweep_that_loses_a_worker_equals_a_local_one(tmp_path, cluster, caplog, monkeypatch):
    address, _, worker = cluster
    logs = [tmp_path / "first", tmp_path / "second"]
    doomed = worker(RUNS_LOG=logs[0], RUN_SECONDS=1000)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(LOGGED)
    (tmp_path / "task.py").write_text("def loss(x):\n    return x.abs().sum()")
    cells = plan(read_suite(SUITE))
    # The workers can have these files only from the command.
    (tmp_path / "mine.py").unlink()
    (tmp_path / "task.py").unlink()
    local = Experiment(cells, tmp_path / "local", "cpu").run(jobs=0)
    with ThreadPoolExecutor() as threads:
        sweep = threads.submit(Experiment(cells, tmp_path / "spread", cluster=address).run)
        try:
            stuck = psutil.Process(int(until(lambda: lines(logs[0]) or sweep.done())[0]))
        finally:
            survivor = worker(RUNS_LOG=logs[1], RUN_SECONDS=0.01)
            until(lambda: lines(logs[1]) or sweep.done())
            doomed.kill()
        spread = sweep.result(CAP_SECONDS)
    assert len(everything(spread)) == 6
    assert everything(spread) == everything(local)
    assert len(lines(logs[1])) == 3 * (4 + 4 + 1)  # tuning, evaluation, and one for the cost
    assert gone(stuck)
    assert not survivor.children()
    assert "has left" in caplog.text


def test_a_worker_that_sees_other_data_adds_no_runs(tmp_path, cluster, monkeypatch):
    address, _, worker = cluster
    worker()
    monkeypatch.chdir(tmp_path)
    for folder, weight in ((tmp_path, 1.0), (tmp_path / "elsewhere", 2.0)):
        np.array([weight], np.float32).tofile(folder / "weight")
    data = "import torch\ndef data(dim): return {'w': torch.from_file('weight', size=1)}\n"
    (tmp_path / "task.py").write_text(f"{data}def loss(x, w): return (w * x * x).sum()")
    (tmp_path / "mine.py").write_text(f"{LOGGED}        open('weight').close()")
    suite = SUITE | {"tasks": ["task.py-4", "sphere-6"]}
    results = ob.run(suite, tmp_path / "out", cluster=address, device="cpu", engine="eager")
    assert list(everything(results)) == [("sphere-6", "adam")]
    assert "`w` of data() differs" in results.stopped("task-4")["adam"]
    assert "the file weight" in results.stopped("sphere-6")["Logged"]
    assert len(list(tmp_path.glob("out/runs/*"))) == 1


def test_an_answer_may_take_seconds_to_arrive(tmp_path, cluster, monkeypatch):
    address, scheduler, worker = cluster
    gather = Client._gather

    async def slow_gather(*args, **kwargs):
        await asyncio.sleep(2)
        return await gather(*args, **kwargs)

    monkeypatch.setattr(Client, "_gather", slow_gather)
    worker()
    cells = plan(read_suite(SUITE, tasks=["sphere-6"], optimizers=["sgd"]))
    local = Experiment(cells, tmp_path / "local", "cpu").run(jobs=0)
    with ThreadPoolExecutor() as threads:
        sweep = threads.submit(Experiment(cells, tmp_path / "spread", "cpu", cluster=address).run)
        try:
            assert everything(sweep.result(CAP_SECONDS)) == everything(local)
        finally:
            scheduler.kill()


def test_another_version_is_refused_and_a_lost_scheduler_is_an_error(tmp_path, cluster, caplog):
    address, scheduler, worker = cluster
    other = tmp_path / "site" / "numpy-0.1.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: numpy\nVersion: 0.1\n")
    worker(PYTHONPATH=other.parent)
    (tmp_path / "mine.py").write_text(LOGGED)
    suite = SUITE | {"tasks": ["sphere-4"], "optimizers": [f"{tmp_path / 'mine.py'}:Logged"]}

    def run():
        return ob.run(suite, tmp_path / "out", cluster=address, device="cpu", engine="eager")

    ours = importlib.metadata.version("numpy")
    with pytest.raises(ob.InputError, match=f"has numpy 0.1, and this machine has {ours}"):
        run()
    assert not (tmp_path / "out").exists()

    worker(RUNS_LOG=tmp_path / "log", RUN_SECONDS=1000)
    with connected(address) as client:
        client.wait_for_workers(2, timeout=CAP_SECONDS)
    impatient = {"distributed.comm.timeouts.connect": "5s"}
    with ThreadPoolExecutor() as threads, dask.config.set(impatient):
        sweep = threads.submit(run)
        try:
            until(lambda: lines(tmp_path / "log") or sweep.done())
        finally:
            scheduler.kill()
        with pytest.raises(ob.HarnessError, match="cluster"):
            sweep.result(CAP_SECONDS)
    assert "refused: worker" in caplog.text


def test_without_dask_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optimizerbench.experiment.workers.cluster", None)
    suite = SUITE | {"tasks": ["sphere-4"], "optimizers": ["sgd"]}
    with pytest.raises(ob.InputError, match=r"optimizerbench\[cluster\]"):
        ob.run(suite, tmp_path, cluster="tcp://127.0.0.1:0")


def test_a_training_task_gives_the_same_runs_on_a_cluster(tmp_path, cluster):
    address, _, worker = cluster
    worker()
    (tmp_path / "net.py").write_text(NET)
    suite = SUITE | {"tasks": str(tmp_path / "net.py"), "optimizers": "adamw", "schedule": "linear"}
    spread = ob.run(suite, tmp_path / "spread", cluster=address)
    local = ob.run(suite, tmp_path / "local", jobs=0, device="cpu")
    assert everything(spread) == everything(local)
    np.testing.assert_array_equal(*(each.validation("net", "adamw") for each in (spread, local)))
