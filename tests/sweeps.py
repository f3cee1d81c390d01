"""What the tests of whole sweeps share."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
import time
import traceback
from unittest import mock

import psutil

CAP_SECONDS = 180
"""No wait lasts longer, so a fault that is not caught fails its test and hangs nothing."""

LOGGED = """import os, time, torch, traceback
class Logged(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        settings = dict(os.environ)  # A copy of the whole environment is no input.
        sampled = any(frame.f_code.co_name == "repeats" for frame, _ in traceback.walk_stack(None))
        if (log := settings.get("RUNS_LOG")) and not sampled:
            with open(log, "a") as file:
                print(os.getpid(), file=file)
            time.sleep(float(settings["RUN_SECONDS"]))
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


def note_runs(monkeypatch, steps):
    """Return a list of the runs of this length that reach the engine, but for samples."""
    from optimizerbench import engine

    runs, compute = [], engine.compute

    def noting(unit, *rest):
        if not any(frame.f_code.co_name == "repeats" for frame, _ in traceback.walk_stack(None)):
            runs.extend(run for run in unit if run.steps == steps)
        return compute(unit, *rest)

    monkeypatch.setattr(engine, "compute", noting)
    return runs


@contextlib.contextmanager
def installed(library, release):
    """Have another release of a library seem to be installed."""
    from optimizerbench.usercode import libraries, source

    def version(name, usual=importlib.metadata.version):
        return release if name == library else usual(name)

    def named(top, usual=libraries.release):
        return f"{top} {release}" if top == library.replace("-", "_") else usual(top)

    with (
        mock.patch.object(importlib.metadata, "version", version),
        mock.patch.object(libraries, "release", named),
        mock.patch.object(source, "release", named),
    ):
        yield
