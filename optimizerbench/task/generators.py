"""The global generators of torch, NumPy and Python, set for a while and given back as they were."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch


class Source(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


_OTHERS = Source(random.getstate, random.setstate), Source(np.random.get_state, np.random.set_state)


class Stream:
    """The generators' course through one run's losses, from where they stand now."""

    def __init__(self, device: str) -> None:
        self._sources: Sequence[Any] = (*of_torch(device), *_OTHERS)
        self._before = self._after = _states(self._sources)

    def follow_only(self, sources: Sequence[Any]) -> None:
        """Leave the other generators alone, which is faster. Call it before the first draw."""
        self._before = self._after = [self._after[self._sources.index(each)] for each in sources]
        self._sources = sources

    @contextlib.contextmanager
    def drawing(self, fresh: bool) -> Iterator[None]:
        """Go on from the last draw, or make it again."""
        self._before = self._after if fresh else self._before
        with _lent(self._sources):
            _set(self._sources, self._before)
            yield
            self._after = _states(self._sources) if fresh else self._after


@contextlib.contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    with _lent((*of_torch(device), *_OTHERS)):
        for generator in of_torch(device):
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


def of_torch(device: str) -> list[torch.Generator]:
    if not device.startswith("cuda"):
        return [torch.default_generator]
    torch.cuda.init()
    index = torch.device(device).index
    gpu = torch.cuda.current_device() if index is None else index
    return [torch.default_generator, torch.cuda.default_generators[gpu]]


@contextlib.contextmanager
def _lent(sources: Sequence[Any]) -> Iterator[None]:
    before = _states(sources)
    try:
        yield
    finally:
        _set(sources, before)


def _states(sources: Sequence[Any]) -> list[Any]:
    return [each.get_state() for each in sources]


def _set(sources: Sequence[Any], states: Sequence[Any]) -> None:
    for each, state in zip(sources, states, strict=True):
        each.set_state(state)
