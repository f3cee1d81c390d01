"""The worker processes, on calls that need no torch."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from sweeps import CAP_SECONDS, gone, lines, python, until

from optimizerbench.errors import HarnessError
from optimizerbench.experiment.workers import Call, Fault, Pool, Worker, local_pool
from optimizerbench.experiment.workers.pool import Lost

MEMORY = 0.3e9


def answer(function, *arguments, seconds=CAP_SECONDS):
    call = Call(functools.partial(function, *arguments), seconds)
    with local_pool(["cpu"], MEMORY) as pool:
        return pool.submit(call).result(CAP_SECONDS)


def do(action, device, overdue):
    yield action()


def spin():
    """Run in C, without ever letting go of the interpreter's lock."""
    return sum(range(10**11))


def hoard():
    held = b"x" * 400_000_000
    time.sleep(CAP_SECONDS)
    return len(held)


@pytest.mark.parametrize(
    ("action", "seconds", "cause"),
    [
        (lambda: time.sleep(CAP_SECONDS), 0.5, "time limit of 0.5 s"),
        (spin, 0.5, "time limit of 0.5 s"),
        (hoard, CAP_SECONDS, "memory limit of 0.3 GB"),
        (lambda: bytearray(2**60), CAP_SECONDS, "ran out of memory"),
        (lambda: sys.exit(0), CAP_SECONDS, r"called exit\(0\)"),
        (lambda: os._exit(3), CAP_SECONDS, "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), CAP_SECONDS, "signal 9"),
        (input, CAP_SECONDS, "EOFError"),
    ],
)
def test_a_fault_is_named(action, seconds, cause):
    with pytest.raises(Fault, match=cause):
        answer(do, action, seconds=seconds)


def test_a_lost_process_is_replaced_and_its_call_done_again(tmp_path):
    def dies_once(device, overdue):
        yield "first"
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        yield device

    assert answer(dies_once) == ["first", "cpu"]


def test_the_limit_starts_again_at_each_yield_and_a_second_attempt_knows():
    def slow(device, overdue):
        for _ in range(6):
            time.sleep(0.25)
            yield from [overdue] * overdue

    assert answer(slow, seconds=1) == [True] * 6


def test_a_suspended_machine_makes_nothing_overdue(tmp_path):
    script = f"""import os, time, pathlib
from optimizerbench.experiment.workers import Call, Worker
def waits(device, overdue):
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
    time.sleep(0.5)
    yield overdue
print(Worker(1e9).answer(Call(waits, 1).packed(), "cpu"), flush=True)
os._exit(0)
"""
    with python("-c", script, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(until(lambda: lines(tmp_path / "pid"))[0]))
        child.suspend()
        time.sleep(1.5)
        parent.suspend()
        time.sleep(1.5)
        parent.resume()
        child.resume()
        assert parent.communicate(timeout=CAP_SECONDS)[0] == "[False]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it has to return to Python first")
def test_a_worker_that_is_stuck_in_c_dies_with_its_parent(tmp_path):
    script = f"""import os, pathlib
from optimizerbench.experiment.workers import Call, Worker
def stuck(device, overdue):
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
    yield sum(range(10**11))
Worker(1e9).answer(Call(stuck, 1000).packed(), "cpu")
"""
    with python("-c", script) as parent:
        child = psutil.Process(int(until(lambda: lines(tmp_path / "pid"))[0]))
        parent.kill()
        assert until(lambda: gone(child))


def test_closing_also_ends_what_a_call_started():
    def starts(device, overdue):
        yield os.spawnv(
            os.P_NOWAIT, sys.executable, ["python", "-c", "import time; time.sleep(200)"]
        )

    with contextlib.closing(Worker(MEMORY)) as worker:
        grandchild = psutil.Process(*worker.answer(Call(starts, CAP_SECONDS).packed(), "cpu"))
    assert until(lambda: gone(grandchild))


def test_a_crash_also_ends_what_the_call_started(tmp_path):
    def starts(device, overdue):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
        (tmp_path / str(child.pid)).touch()
        yield os._exit(3)

    with pytest.raises(Fault, match="status 3"):
        answer(starts)
    children = [int(path.name) for path in tmp_path.iterdir()]
    assert len(children) == 2
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert until(functools.partial(gone, psutil.Process(child)))


def test_output_goes_to_standard_error(capfd):
    assert answer(do, lambda: print("from Python") or os.write(1, b"from C")) == [6]
    assert capfd.readouterr() == ("", "from Python\nfrom C")


def test_a_worker_that_cannot_start_is_the_machines_fault():
    with pytest.raises(HarnessError, match="cannot start"):
        Worker(MEMORY, ["no_such_module"]).answer(Call(Path, 1).packed(), "cpu")


def test_a_worker_stays_with_its_group_and_a_lost_ones_call_is_not_lost():
    def lost(call):
        raise Lost

    order = []
    with contextlib.closing(Pool()) as pool:
        answers = [pool.submit(Call(print, n, group)) for n, group in enumerate("abcbc")]
        pool.attach(lost)
        until(lambda: pool.workers == 0)
        pool.attach(lambda call: order.append(call.seconds))
        until(lambda: all(answer.done() for answer in answers))
    assert order == [1, 3, 2, 4, 0]


@pytest.mark.parametrize(
    ("visible", "seen"), [(None, ["-1", "1", None]), ("4, GPU-7a", ["-1", "GPU-7a", "4, GPU-7a"])]
)
def test_a_process_sees_no_gpu_but_its_own(visible, seen, monkeypatch):
    def looks(device, overdue):
        yield from (device, os.environ.get("CUDA_VISIBLE_DEVICES"))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with contextlib.closing(Worker(MEMORY)) as worker:
        call = Call(looks, CAP_SECONDS).packed()
        answers = [tuple(worker.answer(call, device)) for device in ("cpu", "cuda:1", "cuda")]
    assert answers == list(zip(["cpu", "cuda:0", "cuda"], seen, strict=True))


def test_a_process_does_not_inherit_dasks_trimming_of_memory(monkeypatch):
    def looks(device, overdue):
        yield from map(os.environ.get, ("MALLOC_TRIM_THRESHOLD_", "GAIN"))

    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.setenv("GAIN", "2")
    with contextlib.closing(Worker(MEMORY)) as worker:
        assert worker.answer(Call(looks, CAP_SECONDS).packed(), "cpu") == [None, "2"]


@pytest.mark.skipif(sys.platform == "win32", reason="there the other tests meet the real thing")
@pytest.mark.parametrize(
    ("action", "seconds", "cause"),
    [
        (lambda: time.sleep(CAP_SECONDS), 0.5, "time limit"),
        (hoard, CAP_SECONDS, "memory limit"),
    ],
)
def test_limits_hold_as_on_windows(action, seconds, cause, tmp_path, monkeypatch):
    """There `python` in a venv starts the interpreter as its child, and no process ever sleeps."""
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(launcher))
    monkeypatch.setattr(psutil.Process, "status", lambda _: psutil.STATUS_RUNNING)
    monkeypatch.setattr("optimizerbench.experiment.workers.process._SHOWS_SLEEP", False)
    with pytest.raises(Fault, match=cause):
        answer(do, action, seconds=seconds)
