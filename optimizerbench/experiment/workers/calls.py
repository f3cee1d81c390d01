"""What a worker is asked, and how that can go wrong."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import cloudpickle

from optimizerbench.errors import HarnessError, InputError


class Fault(Exception):
    """A call gave no answer. The text says what it did, as in "exited with status 3"."""


class Overdue(Fault):
    """It passed its time limit."""


class MachineFault(Fault):
    """The harness itself reported that the device or the compiler failed."""


@dataclass(frozen=True)
class Packed:
    """A call as bytes, so that whatever passes it on imports none of its code."""

    function: bytes
    seconds: float


@dataclass(frozen=True)
class Call:
    """Its answer is the list of what `function(device, overdue)` yields.

    `overdue` is true when a first attempt ran out of time.
    """

    function: Callable[[str, bool], Iterable[Any]]
    seconds: float
    """The time limit. It starts again at each yield."""
    group: str = ""
    """A worker prefers calls of its last group, for which its caches are warm."""

    def packed(self) -> Packed:
        try:
            return Packed(cloudpickle.dumps(self.function), self.seconds)
        except Exception as error:
            raise Fault(f"cannot be sent to a worker: {error}") from error


def fault_of(error: BaseException) -> Fault:
    """Describe what a call raised."""
    if isinstance(error, Fault):
        return error
    if isinstance(error, MemoryError):
        return Fault(f"ran out of memory: {error}".removesuffix(": "))
    if isinstance(error, SystemExit):
        return Fault(f"called exit({error.code!r})")
    if isinstance(error, HarnessError):
        return MachineFault(f"met a fault of the machine: {error}")
    if isinstance(error, InputError):
        return Fault(f"could not go on: {error}")
    return Fault(f"raised {type(error).__name__}: {error}")
