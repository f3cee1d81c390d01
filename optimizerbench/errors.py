"""The errors that users are meant to read."""

import difflib
import re
from collections.abc import Iterable, Sequence

OWN_STEP = (
    "write a function `def build(model, lr=0.01)` that makes the optimizer and returns "
    "`optimizer, step`, where `def step(loss)` is one turn of your training loop, such as "
    "`optimizer.zero_grad(); loss().backward(); optimizer.step()`, and name that function instead"
)
"""The advice for an optimizer that cannot be driven as it is."""
_GPU_STATUS = re.compile(r"CU(BLAS|DNN)_STATUS_|CUDA( driver)? error|Triton Error \[CUDA\]")


class InputError(ValueError):
    """What was asked for is wrong. The command line prints the message and exits 2."""


class TaskError(InputError):
    """A task's own code raised. It is never recorded as an optimizer's result."""


class SetupError(InputError):
    """A user's code met a missing module or an error of the system, which is no result either."""


class HarnessError(RuntimeError):
    """The harness or the machine failed. It is never recorded as an optimizer's result."""


def raise_if_gpus_fault(message: str) -> None:
    """cuBLAS, cuDNN, the driver and Triton raise plain RuntimeErrors, known only by their text."""
    if _GPU_STATUS.search(message) and "NOT_SUPPORTED" not in message:
        if "ALLOC_FAILED" in message or "out of memory" in message:
            raise MemoryError(message)
        raise HarnessError(f"the device failed: {message}")


def advised(messages: Sequence[str]) -> str:
    """Return the commonest error of an optimizer that only raises, and what to do next."""
    commonest = max(messages, key=messages.count)
    return f"{commonest}. If it has to be driven otherwise, {OWN_STEP}"


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Return the error for a misspelt name, with the nearest valid one."""
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
    hint = f"; the nearest valid name is {nearest[0]!r}" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}")
