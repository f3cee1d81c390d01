"""See which files and environment variables a user's code reads and writes while it runs.

Python reports the files that it opens. Environment variables, and the paths that pyarrow opens in
C++, are seen by standing in for the functions through which they pass.
"""

import functools
import os
import sys
from collections.abc import Container, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from optimizerbench.usercode.inputs import Inputs
from optimizerbench.usercode.libraries import PACKAGE, is_users, is_users_module

watched: list[Inputs] = []
"""The last one is that of the code that is running now."""

_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/")
_OWN_AFFAIRS = (f"{PACKAGE}.", "linecache", "torch._dynamo.", "torch._inductor.", "triton.")
"""Modules whose files are no input, even when a user's code has called them."""
_ENVIRON_HELPERS = ("os", "collections.abc", "posixpath", "ntpath", "pathlib", "pathlib._local")
_SET_FOR_WORKERS = (
    *("MKL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("CUDA_VISIBLE_DEVICES", "MALLOC_TRIM_THRESHOLD_", "PYTHONPATH"),
)
"""These differ between a command and its workers, so they cannot be inputs."""
_WRITING = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_EVENTS = {"open", "os.rename", "os.putenv", "os.unsetenv", "sqlite3.connect"}
_Environ = type(os.environ)
_get, _list, _expanduser = _Environ.__getitem__, _Environ.__iter__, os.path.expanduser


@functools.cache
def stand_ins() -> list[tuple[Any, str, Any]]:
    """Start to listen, and return the attributes to set while a user's code runs."""
    sys.addaudithook(_hear)
    return [
        (_Environ, "__getitem__", _variable),
        (_Environ, "__iter__", _variables),
        (os.path, "expanduser", _pyarrows_path),
    ]


def called_by_user(through: Container[str]) -> bool:
    """Tell whether the caller's caller is a user's code, or is called by it `through` modules."""
    modules = (_module(frame) for frame in _stack(sys._getframe(2)))
    return is_users_module(next((name for name in modules if name not in through), "sys"))


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not watched:
        return
    if event.endswith("env"):
        watched[-1].wrote(f"variable {os.fsdecode(arguments[0])}")
    elif event == "os.rename":
        _opened(arguments[1], writing=True)
    else:
        _opened(arguments[0], writing=event == "open" and bool(arguments[2] & _WRITING))


def _opened(file: Any, writing: bool) -> None:
    if isinstance(file, int) or not _on_users_behalf(sys._getframe(2)):
        return
    path = os.fsdecode(file)
    if not writing and path.endswith(".pyc") and "__pycache__" in path:
        path = str(Path(path).parents[1] / f"{Path(path).name.partition('.')[0]}.py")
    if is_users(path) and not path.startswith(_SYSTEM):
        inputs = watched[-1]
        (inputs.wrote if writing else inputs.read)(inputs.file(path))


def _on_users_behalf(caller: FrameType) -> bool:
    """Tell whether a user's code made this call, itself or through a library that is imported."""
    for frame in _stack(caller):
        if _module(frame).startswith(_OWN_AFFAIRS):
            return False
        if is_users_module(_module(frame)):
            return True
        if frame.f_code.co_name == "<module>":
            return False
    return False


class _Listed(str):
    """A name from a walk over the whole environment. Counting those would make every login new."""


def _variables(environ: Any) -> Iterator[Any]:
    return (_Listed(name) if isinstance(name, str) else name for name in _list(environ))


def _variable(environ: Any, name: Any) -> Any:
    counts = type(name) in (str, bytes) and name not in _SET_FOR_WORKERS
    if counts and watched and called_by_user(_ENVIRON_HELPERS):
        watched[-1].read(f"variable {os.fsdecode(name)}")
    return _get(environ, name)


def _pyarrows_path(path: Any) -> Any:
    expanded, caller = _expanduser(path), sys._getframe(1)
    if watched and _module(caller) == "pyarrow.util":
        callers = [f.f_code.co_qualname for f in _stack(caller) if "pyarrow" in _module(f)]
        absent = not os.access(expanded, os.F_OK)
        _opened(expanded, writing=absent or "write" in " ".join(callers).lower())
    return expanded


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
