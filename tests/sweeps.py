"""What the tests of whole sweeps share."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

CAP_SECONDS = 180
"""No wait lasts longer, so a fault that is not caught fails its test and hangs nothing."""

LOGGED = """import os, time, torch
class Logged(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        if log := os.environ.get("RUNS_LOG"):
            with open(log, "a") as file:
                print(os.getpid(), file=file)
            time.sleep(float(os.environ["RUN_SECONDS"]))
"""
"""An optimizer that notes each run's process, and makes the run last without using a core."""


def everything(results):
    cells = [(task, name) for task in results.tasks for name in results.ranked(task)]
    return {cell: (results.winners(*cell), results.histories(*cell).tolist()) for cell in cells}


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def until(condition):
    deadline = time.monotonic() + CAP_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def lines(path):
    return path.read_text().split() if path.exists() else []


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def python(*arguments, env=None, **options):
    """Start Python in a process group of its own, and leave nothing of it running."""
    command = [sys.executable, *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
    with psutil.Popen(command, env=variables, text=True, start_new_session=True, **options) as p:
        try:
            yield p
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [p, *p.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
