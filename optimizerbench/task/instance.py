"""One seed of one task: its start, its offset and its loss."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import threadpoolctl
import torch
from torch import Tensor, nn

from optimizerbench.errors import InputError
from optimizerbench.records import TaskRecord, digest
from optimizerbench.task.noise import Noise, fold
from optimizerbench.task.problem import Problem
from optimizerbench.usercode import source

_OFFSET_DEVIATION = {"scalar": 2.0, "vector": 20.0}


@dataclass(frozen=True)
class Instance(Problem):
    """A function to minimise. Its `offset` is one number, or flat like `start`."""

    start: Tensor
    offset: Tensor
    key: Tensor
    box: tuple[float, float]
    shapes: tuple[tuple[int, ...], ...]
    function: Callable[..., Tensor]
    data: Mapping[str, Tensor]
    noisy: bool

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.offset + self.box[0], self.offset + self.box[1]

    def given(self) -> dict[str, Tensor]:
        return {"start": self.start, "offset": self.offset, "key": self.key}

    def with_given(self, tensors: Mapping[str, Any]) -> "Instance":
        return replace(self, **tensors)

    def parameters(self) -> Sequence[nn.Parameter]:
        return [nn.Parameter(part.clone()) for part in self.split(self.start)]

    def loss_of(self, tensors: Sequence[Tensor], draw: Any, again: bool = False) -> Tensor:
        offsets = self.split(self.offset) if self.offset.dim() else [self.offset] * len(tensors)
        keywords: dict[str, Any] = dict(self.data)
        if self.noisy:
            keywords["noise"] = Noise(fold(self.key, draw), self.start.dtype)
        return self.function(*(x - by for x, by in zip(tensors, offsets, strict=True)), **keywords)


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
        noisy=is_noisy(task),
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


def is_noisy(task: TaskRecord) -> bool:
    return "noise" in inspect.signature(source.load(task.code).loss).parameters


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
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(threads)


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


def _offset_shape(task: TaskRecord) -> tuple[int, ...]:
    return (task.dim,) if task.offset == "vector" else ()


@functools.lru_cache(maxsize=8)
def placed_data(task: TaskRecord, dtype: str, device: str) -> dict[str, Tensor]:
    return {
        name: tensor.to(device, getattr(torch, dtype) if tensor.is_floating_point() else None)
        for name, tensor in data_of(task).items()
    }
