"""Where the shipped files and the cache are."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """Return `tasks`, `configs` or `results`: inside the package in a wheel, else beside it."""
    packed = _PACKAGE / "_data"
    return (packed if packed.is_dir() else _PACKAGE.parent) / folder


def cache() -> Path:
    """Return the folder of compiled kernels and `compare`'s runs, which is safe to delete."""
    return Path(os.environ.get("OPTIMIZERBENCH_CACHE") or platformdirs.user_cache_dir(__package__))
