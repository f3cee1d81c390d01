"""Try a task before any work, so that its faults are never taken for an optimizer's."""

import contextlib
import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import torch

from optimizerbench.errors import InputError
from optimizerbench.records import TaskRecord
from optimizerbench.task.instance import instance, shapes
from optimizerbench.usercode import source


def checked_box(box: Any, file: str) -> tuple[float, float]:
    match box:
        case [Real() as low, Real() as high] if -math.inf < float(low) < float(high) < math.inf:
            return float(low), float(high)
    raise InputError(f"BOX must be (LOW, HIGH), finite and in that order, not {box!r} ({file})")


def check_shapes(task: TaskRecord) -> None:
    with _calling(task, "shapes"):
        found = shapes(task)
    if not all(isinstance(side, int) and side > 0 for shape in found for side in shape):
        raise _fault(task, "shapes", f"must give positive whole numbers, not {list(found)}")
    if (total := sum(map(math.prod, found))) != task.dim:
        raise _fault(task, "shapes", f"gives {total:,} parameters, not {task.dim:,}")


def check_loss(task: TaskRecord) -> None:
    """Require a finite scalar with a finite gradient, the same each time, at seed 0's start."""
    with _calling(task, "data"):
        problem = instance(task, 0)
    start = problem.start.requires_grad_()
    with _calling(task, "loss"), torch.enable_grad(), torch.random.fork_rng([]):
        loss, again = problem.loss(start), problem.loss(start)
    if not isinstance(loss, torch.Tensor) or loss.dim():
        got = f"shape {list(loss.shape)}" if torch.is_tensor(loss) else f"a {type(loss).__name__}"
        raise _fault(task, "loss", f"must return a scalar tensor, not {got}")
    if not loss.isfinite():
        raise _fault(task, "loss", f"is {loss.item()} at the start; BOX sets where that lies")
    if not loss.requires_grad:
        raise _fault(task, "loss", "has no gradient: autograd cannot follow it to the parameters")
    if loss != again:
        raise _fault(task, "loss", "differs between two calls; draw from a `noise` argument")
    with _calling(task, "loss"):
        (gradient,) = torch.autograd.grad(loss, start)
    if not gradient.isfinite().all():
        raise _fault(task, "loss", "has a gradient that is not finite at the start")


@contextlib.contextmanager
def _calling(task: TaskRecord, function: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if source.raised_at(error):
            raise InputError(f"task {task.name}: {source.explain(error)}") from error
        raise _fault(task, function, f"cannot be used: {source.explain(error)}") from error


def _fault(task: TaskRecord, function: str, complaint: str) -> InputError:
    module = source.load(task.code)
    place = source.defined_at(getattr(module, function, module))
    return InputError(f"task {task.name}: `{function}` {complaint}{place}")
