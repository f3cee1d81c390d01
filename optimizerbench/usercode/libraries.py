"""Tell a user's own code from a library's, and know a library by its release."""

import functools
import importlib.metadata
import os
import site
import sys
import sysconfig
from pathlib import Path

from optimizerbench import resources

PACKAGE = "optimizerbench"
RESERVED = {*sys.stdlib_module_names, "torch", PACKAGE}
"""Never a user's, whatever files lie beside theirs."""
_TASKS = f"{resources.shipped('tasks')}{os.sep}"


def is_users(path: str) -> bool:
    """Tell a user's own file from an installed library's or the harness's.

    The shipped tasks are loaded as a user's files are, in a wheel too.
    """
    if path.startswith(_TASKS):
        return True
    return not path.startswith((*_library_folders(), "<frozen", "<string"))


def is_users_module(name: str) -> bool:
    module = sys.modules.get(name)
    if name == "__main__" or module is None:
        return True
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return is_users(path) if path else name.partition(".")[0] not in RESERVED


@functools.cache
def release(top: str) -> str:
    """Name a library's release. The harness has none: its files alone decide its results."""
    if top == PACKAGE:
        return ""
    found = list(importlib.metadata.distributions(name=top)) or map(
        importlib.metadata.distribution, importlib.metadata.packages_distributions().get(top, ())
    )
    return next((f"{top} {library.version.partition('+')[0]}" for library in found), "")


@functools.cache
def _library_folders() -> tuple[str, ...]:
    """Return the usual folders, and any on the path that pip has installed packages into."""
    on_path = [Path(entry).absolute() for entry in sys.path]
    filled = [path for path in on_path if path != Path.cwd() and any(path.glob("*.dist-info"))]
    usual = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return tuple(f"{folder}{os.sep}" for folder in (*usual, *filled, Path(__file__).parents[1]))
