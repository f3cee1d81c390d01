"""One seed of one task: its start, its offset and its loss."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench.errors import InputError, TaskError
from optimizerbench.records import TaskRecord, digest
from optimizerbench.task.noise import Noise, fold
from optimizerbench.usercode import source

_OFFSET_DEVIATION = {"scalar": 2.0, "vector": 20.0}


@dataclass(frozen=True)
class Instance:
    """A problem to minimise. `start` and `offset` are flat, whatever the parameters' shapes."""

    start: Tensor
    offset: Tensor
    key: Tensor
    """Seeds all of a run's noise."""
    box: tuple[float, float]
    shapes: tuple[tuple[int, ...], ...]
    function: Callable[..., Tensor]
    data: Mapping[str, Tensor]
    noisy: bool

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.offset + self.box[0], self.offset + self.box[1]

    def loss(self, x: Tensor, evaluation: int = 0) -> Tensor:
        """Return the differentiable loss of a flat vector. `evaluation` selects the noise."""
        return self.loss_of(self.split(x), evaluation)

    def loss_of(self, tensors: Sequence[Tensor], evaluation: Any) -> Tensor:
        """Return the loss of parameters in the task's own shapes."""
        offsets = self.split(self.offset) if self.offset.dim() else [self.offset] * len(tensors)
        keywords: dict[str, Any] = dict(self.data)
        if self.noisy:
            keywords["noise"] = Noise(fold(self.key, evaluation), self.start.dtype)
        return self.function(*(x - by for x, by in zip(tensors, offsets, strict=True)), **keywords)

    def take_blame(self, error: Exception, tensors: Sequence[Tensor]) -> None:
        """Raise the loss's error as the task's, if the point was finite and of the right form."""
        shaped = tuple(tuple(x.shape) for x in tensors) == self.shapes
        if shaped and all(x.dtype == self.start.dtype and x.isfinite().all() for x in tensors):
            raise TaskError(f"the task's loss raised {source.explain(error)}") from error

    def split(self, x: Tensor) -> list[Tensor]:
        """View a flat vector as the task's parameters."""
        if len(self.shapes) == 1:
            return [x if x.shape == self.shapes[0] else x.view(self.shapes[0])]
        parts = x.split([math.prod(shape) for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def instance(task: TaskRecord, seed: int, dtype: str = "float32", device: str = "cpu") -> Instance:
    """Draw an instance. The draw is made on the CPU in float64, so all runs of a seed share it."""
    check_box(task, dtype)
    module = source.load(task.code)
    rng = np.random.default_rng(seed)
    offset = rng.normal(0.0, _OFFSET_DEVIATION[task.offset], _offset_shape(task))
    offset = offset * getattr(module, "SHIFTED", True)
    start = rng.uniform(*task.box, task.dim) + offset
    place = functools.partial(torch.tensor, dtype=getattr(torch, dtype), device=device)
    key = int(digest(task.function, task.dim, seed), 16) % 2**31
    return Instance(
        start=place(start),
        offset=place(offset),
        key=torch.tensor(key, device=device),
        box=task.box,
        shapes=shapes(task),
        function=source.watched(task.code, module.loss),
        data=placed_data(task, dtype, device),
        noisy="noise" in inspect.signature(module.loss).parameters,
    )


@functools.lru_cache(maxsize=64)
def holds_box(box: tuple[float, float], dtype: str) -> bool:
    """Tell whether a dtype has the box's bounds and its width, and can tell the bounds apart."""
    low, high = torch.tensor(box, dtype=getattr(torch, dtype))
    return bool(0 < high - low < math.inf)


def check_box(task: TaskRecord, dtype: str) -> None:
    if not holds_box(task.box, dtype):
        hint = '; use dtype = "float64"' if holds_box(task.box, "float64") else ""
        raise InputError(
            f"the box {list(task.box)} of {task.name} is too large or too narrow for {dtype}{hint}"
        )


def shapes(task: TaskRecord) -> tuple[tuple[int, ...], ...]:
    """Return the shapes of a task's parameters: one vector, unless its file says otherwise."""
    found = getattr(source.load(task.code), "shapes", lambda dim: [(dim,)])
    return tuple(map(tuple, source.watched(task.code, found)(task.dim)))


def data_of(task: TaskRecord) -> Mapping[str, Tensor]:
    """Return the tensors of the task's `data` as it gave them. It is called once."""
    if not (make := getattr(source.load(task.code), "data", None)):
        return {}
    with one_thread(), source.running(task.code):
        return source.once(task.code, make, task.dim)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """A sum that is split between threads is rounded differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _offset_shape(task: TaskRecord) -> tuple[int, ...]:
    return (task.dim,) if task.offset == "vector" else ()


@functools.lru_cache(maxsize=8)
def placed_data(task: TaskRecord, dtype: str, device: str) -> dict[str, Tensor]:
    return {
        name: tensor.to(device, getattr(torch, dtype) if tensor.is_floating_point() else None)
        for name, tensor in data_of(task).items()
    }
