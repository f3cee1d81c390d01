"""Writes that happen whole or not at all, and what can be wrong with a file."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from optimizerbench.errors import HarnessError, InputError

FUNCTIONS, TRAINING = FORMATS = 1, 2
"""Versions of the layout and columns. A file has the second only if it holds a training task."""
DRAFT = f".{'[0-9a-f]' * 32}.tmp"
"""Matches the hidden file of a write that has not finished."""


class Damaged(HarnessError):
    """A file of the store is not what was written."""

    def __init__(self, path: Path, cause: Exception) -> None:
        why = str(cause).strip().partition("\n")[0]
        super().__init__(f"{path} is damaged ({why}); `optimizerbench run` computes it again")
        self.path = path


def check_format(path: Path, document: Any) -> None:
    if isinstance(document, dict) and document.get("format", FUNCTIONS) not in FORMATS:
        known = " and ".join(map(str, FORMATS))
        raise InputError(f"{path} has format {document['format']}; this release reads {known}")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a hidden file that takes the place of `path` once it is complete and on disk."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise HarnessError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
