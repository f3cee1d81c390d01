"""Know a user's task by its data too, and refuse one that is not the same each time."""

import dataclasses
from typing import TypeVar

import torch

from optimizerbench.errors import TaskError
from optimizerbench.records import Sketch, TaskRecord, digest
from optimizerbench.task.instance import data_of, instance, one_thread, placed_data
from optimizerbench.usercode import copies, source, tensors

AnyTask = TypeVar("AnyTask", bound=TaskRecord)


def identified(task: AnyTask, dtype: str) -> AnyTask:
    """Add the data and the inputs to a task's key, once a second copy of its file has agreed."""
    task = dataclasses.replace(task, sketch=Sketch(dtype, _sums(task, dtype)))
    again = dataclasses.replace(task, code=source.afresh(task.code))
    try:
        check_same(again, "each time that its file is executed")
    finally:
        copies.drop(again.code)
        placed_data.cache_clear()
    inputs = source.inputs_of(task.code)
    if data := data_of(task):
        inputs[f"data({task.dim})"] = tensors.digest_of(data)
    key = digest(task.code.fingerprint, sorted(inputs.items()))
    return dataclasses.replace(task, code=dataclasses.replace(task.code, digest=key, inputs=inputs))


def check_same(task: TaskRecord, when: str = "between two processes") -> None:
    """Refuse a task that is not, up to rounding, what its record says."""
    if task.sketch and (names := source.once(task.code, _differing, task)):
        module = source.load(task.code)
        place = source.defined_at(module.data if names[0].startswith("`") else module.loss)
        raise TaskError(
            f"task {task.name}: {names[0]} differs {when}{place}; draw from a generator with a "
            "fixed seed, and let nothing depend on the clock, the process or the order of a set"
        )


def _differing(task: TaskRecord) -> list[str]:
    assert task.sketch
    try:
        return tensors.differing(task.sketch.sums, _sums(task, task.sketch.dtype))
    except MemoryError:
        raise
    except Exception as error:
        raise TaskError(
            f"task {task.name} fails when it is loaded again: {source.explain(error)}"
        ) from error


def _sums(task: TaskRecord, dtype: str) -> tensors.Sums:
    data = {f"`{name}` of data()": tensor for name, tensor in data_of(task).items()}
    problem = instance(task, 0, dtype)
    start = problem.start.requires_grad_()
    with one_thread(), torch.enable_grad():
        loss = problem.loss(start)
        (gradient,) = torch.autograd.grad(loss, start)
        return tensors.sums_of(data | {"the loss": loss, "the gradient": gradient})
