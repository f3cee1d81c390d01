"""Where the shipped files and the cache are, and whether work fits in memory."""

import os
from pathlib import Path

import platformdirs
import psutil

from optimizerbench.errors import InputError

_PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """Return `tasks`, `configs` or `results`: inside the package in a wheel, else beside it."""
    packed = _PACKAGE / "_data"
    return (packed if packed.is_dir() else _PACKAGE.parent) / folder


def cache() -> Path:
    """Return the folder of compiled kernels and `compare`'s runs, which is safe to delete."""
    return Path(os.environ.get("OPTIMIZERBENCH_CACHE") or platformdirs.user_cache_dir(__package__))


def check_memory(what: str, need: float, limit: float | None = None) -> None:
    total = psutil.virtual_memory().total
    if need > (room := min(total, limit or total)):
        holder = "this machine has" if room == total else "--memory allows"
        raise InputError(f"{what} needs about {as_size(need)} of memory; {holder} {as_size(room)}")


def as_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
