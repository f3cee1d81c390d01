"""How a recording is given up, and which line is to blame."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Untraceable(BaseException):
    """The step does what a graph cannot follow. An optimizer's `except Exception` lets it pass."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}{caller()}")
        if current := _current.get():
            current.refusals.append(self)


class _Pass(NamedTuple):
    path: object
    refusals: list[Untraceable]


_current: ContextVar[_Pass | None] = ContextVar("pass", default=None)


@contextlib.contextmanager
def following(path: object) -> Iterator[None]:
    """End a pass with its first refusal, even if a bare `except` has swallowed that."""
    token = _current.set(current := _Pass(path, []))
    try:
        yield
    finally:
        _current.reset(token)
        if current.refusals:
            raise current.refusals[0]


def require_current(*paths: object) -> None:
    """Refuse a number of an earlier pass: it has lain where no snapshot could renew it."""
    if (current := _current.get()) and any(path is not current.path for path in paths):
        raise Untraceable("a number that varies is kept out of sight, as in a hook or a partial")


def is_optimizers(module: str) -> bool:
    """Tell the code being recorded, the optimizer's or the task's, from the code beneath it."""
    beneath = module.partition(".")[0] in _BENEATH or not module
    return not beneath or module.startswith(("torch.optim", "optimizerbench.optim"))


_BENEATH = sys.stdlib_module_names | {"torch", "numpy", "sympy", "optimizerbench"}


def caller() -> str:
    """Name the innermost line of recorded code on the stack, if there is one."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_qualname in ("Pass.follow", "Program.itinerary"):
            break
        if is_optimizers(module):
            return f" ({frame.f_code.co_filename}, line {line})"
    return ""
