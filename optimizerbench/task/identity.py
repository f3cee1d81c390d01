"""Know a user's task by its data too, and refuse one that is not the same each time."""

import dataclasses
import gc
from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor

from optimizerbench import resources
from optimizerbench.errors import TaskError
from optimizerbench.records import Sketch, TaskRecord, digest
from optimizerbench.task.instance import data_of, one_thread, placed_data
from optimizerbench.task.network import SETS, problem_of, sets_of
from optimizerbench.usercode import copies, inputs, source, tensors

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
        if task.anatomy:
            gc.collect()  # The second copy of the data sets is in a cycle of references.
    read = source.inputs_of(task.code)
    if data := _data(task):
        read["datasets()" if task.anatomy else f"data({task.dim})"] = tensors.digest_of(data)
    key = digest(task.code.fingerprint, sorted(read.items()))
    return dataclasses.replace(task, code=dataclasses.replace(task.code, digest=key, inputs=read))


def with_shipped_data(task: AnyTask) -> AnyTask:
    """Add the shipped data to a key by their files, since tensors made from them may round."""
    files = sorted((resources.shipped("tasks") / "data").glob("*.npy"))
    key = digest(task.code.digest, [inputs.now(f"file {file}", "") for file in files])
    return dataclasses.replace(task, code=dataclasses.replace(task.code, digest=key))


def check_same(task: TaskRecord, when: str = "between two processes") -> None:
    """Refuse a task that is not, up to rounding, what its record says."""
    if task.sketch and (names := source.once(task.code, _differing, task)):
        module = source.load(task.code)
        data = module.datasets if task.anatomy else getattr(module, "data", None)
        place = source.defined_at(data if names[0].startswith("`") else module.loss)
        raise TaskError(
            f"task {task.name}: {names[0]} differs {when}{place}; draw from a generator with a "
            "fixed seed, and let nothing depend on the clock, the process, the order of a set or "
            "an earlier call, as a Dataset that changes its data does"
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


def _data(task: TaskRecord) -> Mapping[str, Tensor]:
    if not task.anatomy:
        return data_of(task)
    with source.running(task.code):
        sets = zip(SETS, sets_of(task.code), strict=True)
        return {f"{name} {k}": x for name, each in sets for k, x in each.tensors().items()}


def _sums(task: TaskRecord, dtype: str) -> tensors.Sums:
    function = "datasets" if task.anatomy else "data"
    data = {f"`{name}` of {function}()": tensor for name, tensor in _data(task).items()}
    problem = problem_of(task, 0, dtype)
    parameters = problem.parameters()
    with one_thread(), torch.enable_grad():
        loss = problem.loss_of(parameters, 0)
        parts = torch.autograd.grad(loss, parameters, allow_unused=True)
        gradient = torch.cat([part.to_dense().flatten() for part in parts if part is not None])
        return tensors.sums_of(data | {"the loss": loss, "the gradient": gradient})
