"""The global generators of torch, NumPy and Python, set for a while and given back as they were."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch


class States(NamedTuple):
    python: Any
    numpy: Any
    torch: list[Any]


def states(device: str) -> States:
    ours = [generator.get_state() for generator in _of_torch(device)]
    return States(random.getstate(), np.random.get_state(), ours)


@contextlib.contextmanager
def resumed(given: States, device: str) -> Iterator[None]:
    with _lent(device):
        _set(given, device)
        yield


@contextlib.contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    with _lent(device):
        for generator in _of_torch(device):
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


@contextlib.contextmanager
def _lent(device: str) -> Iterator[None]:
    before = states(device)
    try:
        yield
    finally:
        _set(before, device)


def _set(given: States, device: str) -> None:
    random.setstate(given.python)
    np.random.set_state(given.numpy)
    for generator, state in zip(_of_torch(device), given.torch, strict=True):
        generator.set_state(state)


def _of_torch(device: str) -> list[torch.Generator]:
    if not device.startswith("cuda"):
        return [torch.default_generator]
    torch.cuda.init()
    index = torch.device(device).index
    gpu = torch.cuda.current_device() if index is None else index
    return [torch.default_generator, torch.cuda.default_generators[gpu]]
