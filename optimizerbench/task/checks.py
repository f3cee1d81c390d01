"""Try a task before any work, so that its faults are never taken for an optimizer's."""

import contextlib
import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import torch

from optimizerbench.errors import InputError
from optimizerbench.records import TaskRecord
from optimizerbench.task.instance import Instance, instance, shapes
from optimizerbench.usercode import source


def check_name(kind: str, name: str) -> None:
    """Refuse a name that could not be told in a table."""
    if not name.strip() or not name.isprintable():
        raise InputError(f"the name of {kind} must be visible text on one line, not {name!r}")


def checked_box(box: Any, file: str) -> tuple[float, float]:
    match box:
        case [Real() as low, Real() as high] if -math.inf < float(low) < float(high) < math.inf:
            return float(low), float(high)
    raise InputError(f"BOX must be (LOW, HIGH), finite and in that order, not {box!r} ({file})")


def check_shapes(task: TaskRecord) -> None:
    with calling(task, "shapes"):
        found = shapes(task)
    if not all(isinstance(side, int) and side > 0 for shape in found for side in shape):
        raise fault(task, "shapes", f"must give positive whole numbers, not {list(found)}")
    if (total := sum(map(math.prod, found))) != task.dim:
        raise fault(task, "shapes", f"gives {total:,} parameters, not {task.dim:,}")


def check_loss(task: TaskRecord, dtype: str) -> None:
    """Require a finite scalar with a finite gradient, the same each time, at seed 0's start."""
    with calling(task, "data"):
        problem = instance(task, 0, dtype)
    start = problem.start.requires_grad_()
    with calling(task, "loss"), torch.enable_grad(), torch.random.fork_rng([]):
        loss, again = problem.loss(start), problem.loss(start)
    check_scalar(task, loss, "; the box sets where that lies")
    if loss != again:
        raise fault(task, "loss", "differs between two calls; draw from a `noise` argument")
    with calling(task, "loss"):
        (gradient,) = torch.autograd.grad(loss, start)
    if not gradient.isfinite().all():
        raise fault(task, "loss", "has a gradient that is not finite at the start")
    if not gradient.any():
        with calling(task, "loss"), torch.no_grad():
            flat = all(problem.loss(point) == loss for point in _other_points(problem))
        if flat:
            raise fault(task, "loss", f"is constant: {loss.item():g} wherever it was tried")


def check_scalar(task: TaskRecord, loss: Any, hint: str = "") -> None:
    if not isinstance(loss, torch.Tensor) or loss.dim():
        got = f"shape {list(loss.shape)}" if torch.is_tensor(loss) else f"a {type(loss).__name__}"
        raise fault(task, "loss", f"must return a scalar tensor, not {got}")
    if not loss.isfinite():
        raise fault(task, "loss", f"is {loss.item()} at the start{hint}")
    if not loss.requires_grad:
        raise fault(task, "loss", "has no gradient: autograd cannot follow it to the parameters")


def _other_points(problem: Instance) -> Iterator[torch.Tensor]:
    """Yield points all over the box, and ever closer to the offset, where a needle may lie."""
    generator, (low, high) = torch.Generator().manual_seed(0), problem.box
    for scale in [1.0] * 32 + [0.5**power for power in range(1, 17)] + [0.0]:
        unit = torch.rand(problem.start.shape, generator=generator, dtype=problem.start.dtype)
        yield problem.offset + scale * (low + (high - low) * unit)


@contextlib.contextmanager
def calling(task: TaskRecord, function: str, where: str = "") -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if source.raised_at(error):
            raise InputError(f"task {task.name}: {where}{source.explain(error)}") from error
        raise fault(task, function, f"cannot be used: {where}{source.explain(error)}") from error


def fault(task: TaskRecord, function: str, complaint: str) -> InputError:
    module = source.load(task.code)
    place = source.defined_at(getattr(module, function, module))
    return InputError(f"task {task.name}: `{function}` {complaint}{place}")
