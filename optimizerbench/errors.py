"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """What was asked for is wrong. The command line prints the message and exits 2."""


class TaskError(InputError):
    """A task's own code raised. It is never recorded as an optimizer's result."""


class SetupError(InputError):
    """A user's code met a missing module or an error of the system, which is no result either."""


class HarnessError(RuntimeError):
    """The harness or the machine failed. It is never recorded as an optimizer's result."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Return the error for a misspelt name, with the nearest valid one."""
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
    hint = f"; the nearest valid name is {nearest[0]!r}" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}")
