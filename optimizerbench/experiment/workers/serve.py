"""The inside of a worker process: pickled calls come in, and their yields go out."""

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

import psutil

from optimizerbench.experiment.workers.calls import fault_of

_PR_SET_PDEATHSIG = 1
_IDLE_SECONDS = 600  # frees a cluster's memory after a command that was killed


def serve() -> None:
    """Import the modules that the command line names, then answer until the parent has gone."""
    requests, replies = _private_streams()
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    if sys.platform == "linux":  # Die with the parent, even while C code blocks `_listen`.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # A full collection would walk through all of torch, again and again.
    gc.enable()
    _send(replies, "value", os.getpid())
    _send(replies, "done")
    with contextlib.suppress(queue.Empty):
        while True:
            imported = len(sys.modules)
            _answer(replies, *inbox.get(timeout=_IDLE_SECONDS))
            if len(sys.modules) > imported:
                gc.collect()
                gc.freeze()
    kill_tree(psutil.Process())


def kill_tree(process: psutil.Process) -> None:
    """Kill a process and all that it started, such as a compiler."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def _private_streams() -> tuple[BinaryIO, BinaryIO]:
    """Take the pipes away from whatever prints or reads; its output goes to standard error."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        kill_tree(psutil.Process())


def _answer(replies: BinaryIO, function: bytes, device: str, overdue: bool) -> None:
    try:
        for value in pickle.loads(function)(device, overdue):
            _send(replies, "value", value)
    except BaseException as error:
        _send(replies, "fault", fault_of(error))
    else:
        _send(replies, "done")


def _send(replies: BinaryIO, kind: str, value: Any = None) -> None:
    replies.write(pickle.dumps((kind, value)))
    replies.flush()
