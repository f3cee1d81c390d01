"""What code has read besides its own text, each with a digest of what it found.

An input is named `file PATH`, `variable NAME` or `library NAME`. A path under the code's own
folder starts with `{folder}`, so that it is found again when the project has moved.
"""

import contextlib
import functools
import hashlib
import os
import time
from pathlib import Path

from optimizerbench.records import digest
from optimizerbench.usercode import libraries, syntax

_ABSENT = "absent"
FOLDER = "{folder}"
_SETTLED_SECONDS = 2  # A file that is newer may change again within one tick of its clock.


class Inputs:
    """Those of one copy of a user's code. What it writes itself, such as a log, is no input."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._found: dict[str, str] = {}
        self._written: set[str] = set()

    def file(self, path: str) -> str:
        """Return a file's name as an input."""
        inside = self._folder and Path(path).is_relative_to(self._folder)
        return f"file {Path(FOLDER, Path(path).relative_to(self._folder)) if inside else path}"

    def read(self, name: str) -> None:
        if name not in self._found and self._whole(name) not in self._written:
            self._found[name] = str(now(name, self._folder))

    def wrote(self, name: str) -> None:
        if (whole := self._whole(name)) not in self._written:
            self._written.add(whole)
            self._found = {n: v for n, v in self._found.items() if self._whole(n) != whole}

    def changed(self) -> bool:
        return any(now(name, self._folder) != found for name, found in self._found.items())

    def report(self) -> dict[str, str]:
        """Return the digests, and "changed" for any that no longer holds.

        A file that is gone was a temporary one, and is left out.
        """
        present = {name: now(name, self._folder) for name in self._found}
        return {
            name: found if found == present[name] else "changed"
            for name, found in self._found.items()
            if present[name] != _ABSENT or found == _ABSENT
        }

    def _whole(self, name: str) -> str:
        """Spell a name in one way, however its path was written."""
        kind, _, what = name.partition(" ")
        return str(_path(what, self._folder).resolve()) if kind == "file" else name


def now(name: str, folder: str) -> str | None:
    """Return an input's digest as this process sees it, or None if only its code can tell."""
    match name.partition(" "):
        case "file", _, path:
            return _file(_path(path, folder))
        case "variable", _, variable:
            return digest(os.environ[variable]) if variable in os.environ else _ABSENT
        case "library", _, top:
            return libraries.release(top)
    return None


def _path(name: str, folder: str) -> Path:
    return Path(name.replace(FOLDER, folder, 1))


def _file(path: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            status = path.stat()
            if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_SECONDS:
                return _contents(path)
            state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            return _settled(path.absolute(), state)
    return _ABSENT


@functools.cache
def _settled(path: Path, state: tuple[int, ...]) -> str:
    return _contents(path)


def _contents(path: Path) -> str:
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            return syntax.fingerprint({"": path.read_text("utf-8-sig")}, (), whole=[""])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
