"""A data set of a training task. Only the rows of a batch are ever copied."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from optimizerbench.task.generators import seeded

_SAMPLED = 256  # items of a Dataset that stand for it in a key


class Examples:
    """A tensor, a tuple or dictionary of tensors, or a map-style Dataset. Raises `ValueError`."""

    def __init__(self, data: Any) -> None:
        if type(data) is TensorDataset:
            data = data.tensors
        self._data = tree_map_only(np.ndarray, torch.as_tensor, data)
        parts = tree_leaves(self._data)
        nested = isinstance(data, list) and any(isinstance(row, tuple | Mapping) for row in data)
        self._whole = not nested and all(isinstance(part, Tensor) for part in parts)
        if self._whole:
            lengths = {len(part) if part.dim() else 0 for part in parts}
            if len(lengths) > 1:
                raise ValueError(f"has tensors of different lengths, {sorted(lengths)}")
            self.count = max(lengths, default=0)
        elif _is_map_style(data) and (nested or not isinstance(data, tuple | list | Mapping)):
            self.count = len(data)
        else:
            raise ValueError(
                f"must be a tensor, a tuple of tensors or a map-style Dataset, not {_kind(data)}"
            )
        if not self.count:
            raise ValueError("is empty")

    def batch(self, rows: Tensor, seed: int) -> Any:
        """Return some rows in the form of the set. `seed` decides a Dataset's random transforms."""
        if self._whole:
            return mapped(lambda x: x.detach().index_select(0, rows.to(x.device)), self._data)
        with seeded(seed):
            items = [self._data[row] for row in rows.tolist()]
        batch = default_collate(items)
        return tuple(batch) if type(items[0]) is tuple else batch

    def in_order(self, size: int) -> Iterator[tuple[Any, int]]:
        """Yield every row once, as batches with their lengths."""
        for rows in torch.arange(self.count).split(size):
            yield self.batch(rows, int(rows[0])), len(rows)

    def tensors(self) -> dict[str, Tensor]:
        """Return what tells this set from another: all of its tensors, or a Dataset's sample."""
        rows = torch.linspace(0, self.count - 1, min(self.count, _SAMPLED), dtype=torch.float64)
        held = self._data if self._whole else self.batch(rows.long(), 0)
        parts = tree_leaves([torch.tensor(self.count), held])
        return {str(index): part for index, part in enumerate(parts) if torch.is_tensor(part)}


class Epochs:
    """A run's batches: a new permutation for each epoch, less the rows that fill no batch."""

    def __init__(self, examples: Examples, size: int, seed: int) -> None:
        self._examples, self._size, self._seed = examples, min(size, examples.count), seed
        self._restart()

    def batch(self, draw: int) -> Any:
        epoch, place = divmod(draw, self._examples.count // self._size)
        if epoch < self._begun - 1:
            self._restart()
        while self._begun <= epoch:
            self._order = torch.randperm(self._examples.count, generator=self._generator)
            self._begun += 1
        rows = self._order[place * self._size : (place + 1) * self._size]
        return self._examples.batch(rows, hash((self._seed, draw)) % 2**32)

    def _restart(self) -> None:
        self._generator = torch.Generator().manual_seed(self._seed)
        self._begun: int = 0


def mapped(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """Apply a function to a batch's tensors. A general walk costs more than a small batch does."""
    if isinstance(batch, Tensor):
        return function(batch)
    if type(batch) is tuple:
        return tuple(mapped(function, part) for part in batch)
    return tree_map_only(Tensor, function, batch)


def _is_map_style(data: Any) -> bool:
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return indexed and not isinstance(data, IterableDataset | str)


def _kind(data: Any) -> str:
    if isinstance(data, DataLoader):
        return "a DataLoader; give its `dataset`"
    if isinstance(data, tuple | list | Mapping):
        other = next(
            part for part in tree_leaves(data) if not isinstance(part, Tensor | np.ndarray)
        )
        return f"a {type(data).__name__} that holds a {type(other).__name__}"
    return f"a {type(data).__name__}"
