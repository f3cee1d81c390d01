"""Takes an optimizer apart into its structure and its values, and puts it together again."""

import enum
import functools
import logging
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from optimizerbench.engine.record.graph import Spec
from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.scalars import Scalar, is_number
from optimizerbench.engine.record.tensors import layout, storage
from optimizerbench.usercode.contents import GENERATORS, refill

_INERT = (
    type(None), bool, str, bytes, range, enum.Enum, type, types.ModuleType, weakref.ref,
    types.BuiltinFunctionType, torch.dtype, torch.device, torch.Size, logging.Logger,
)  # fmt: skip
_Build = Callable[[Mapping[str, Any]], Any]


class Snapshot:
    """Everything reachable from a root. Numbers and tensors are known by their place in it.

    Two snapshots with equal `structure` differ only in those values. An object whose state
    cannot be seen is refused.
    """

    def __init__(self, root: Any) -> None:
        self.numbers: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self._shape: list[Any] = []
        self._places: dict[int, tuple[str, Any]] = {}
        self._storages: dict[int, str] = {}
        self._build = self._walk(root, "")
        self.structure = tuple(self._shape)

    def restore(self, numbers: Mapping[str, Any]) -> Any:
        """Refill the same objects as they were, with the given numbers, and return the root."""
        return self._build(numbers)

    def _walk(self, value: Any, place: str) -> _Build:
        inert = type(value) is not Scalar and isinstance(value, _INERT)
        if not inert and is_number(value):
            self.numbers[place] = value
            self._shape.append((place, "number"))
            return lambda numbers: numbers[place]
        if inert:
            self._shape.append((place, value))
            return lambda numbers: value
        if isinstance(value, tuple):
            self._shape.append((place, type(value), len(value)))
            items = self._walk_all(enumerate(value), place)
            make = getattr(value, "_make", type(value))
            return lambda numbers: make(build(numbers) for _, build in items)
        if id(value) in self._places:
            self._shape.append((place, "same as", self._places[id(value)][0]))
            return lambda numbers: value
        self._places[id(value)] = place, value
        self._shape.append((place, type(value)))
        refills = list(self._contents(value, place))

        def build(numbers: Mapping[str, Any]) -> Any:
            for put_back, items in refills:
                put_back([(key, item(numbers)) for key, item in items])
            return value

        return build

    def _walk_all(self, items: Iterable[tuple[Any, Any]], place: str) -> list[tuple[Any, _Build]]:
        return [
            (key, self._walk(item, f"{place}/{self._label(key, index)}"))
            for index, (key, item) in enumerate(list(items))
        ]

    def _label(self, key: Any, index: int) -> str:
        """Name a tensor or its `id` by its place, which is the same in every run."""
        if type(key) is str:
            return repr(key)
        if isinstance(key, Tensor):
            return f"<{self._places.get(id(key), (index,))[0]}>"
        if type(key) is int and key in self._places:
            return f"<id of {self._places[key][0]}>"
        return repr(key)

    def _contents(self, value: Any, place: str) -> Iterable[tuple[Callable[[Any], None], Any]]:
        """Yield each way in which an object holds others: how to refill it, and with what."""
        attributes: dict[str, Any] = {}
        if isinstance(value, dict):
            items = [(_plain_key(key), item) for key, item in value.items()]
            yield functools.partial(_refill, value), self._walk_all(items, place)
            attributes = _picked(value, "default_factory") if isinstance(value, defaultdict) else {}
        elif isinstance(value, list | deque | set):
            self._shape.append(value.maxlen if isinstance(value, deque) else None)
            yield functools.partial(_refill, value), self._walk_all(enumerate(value), place)
        elif isinstance(value, Tensor):
            self._note_tensor(value, place)
            yield functools.partial(_reset_data, value, value.data), []
            attributes = {"grad": value.grad} if value.is_leaf else {}
        elif isinstance(value, GENERATORS) and not hasattr(value, "key"):
            raise Untraceable("its state holds a generator that is not recorded")
        elif isinstance(value, types.FunctionType):
            self._shape.append(value.__code__)
            attributes = _picked(value, "__closure__", "__defaults__", "__kwdefaults__")
        elif isinstance(value, types.CellType | types.MethodType | functools.partial):
            names = "cell_contents", "__self__", "__func__", "func", "args", "keywords"
            attributes = _picked(value, *names)
        elif not hasattr(value, "__dict__"):
            raise Untraceable(f"its state holds a {type(value).__name__}, which is opaque")
        if attributes:
            items = self._walk_all(attributes.items(), place)
            yield functools.partial(_reset_attributes, value), items
        if isinstance(getattr(value, "__dict__", None), dict):
            yield (
                functools.partial(_refill, vars(value)),
                self._walk_all(vars(value).items(), f"{place}."),
            )

    def _note_tensor(self, tensor: Tensor, place: str) -> None:
        if tensor.layout != torch.strided:
            raise Untraceable("its state holds a sparse tensor")
        first = self._storages.setdefault(storage(tensor), place)
        self._shape.append((Spec.of(tensor), first, tensor.requires_grad))
        if first == place:
            self.tensors[place] = tensor.data
        elif layout(tensor) != layout(self.tensors[first]):
            raise Untraceable("its state holds different parts of one tensor")


def _plain_key(key: Any) -> Any:
    return key if type(key) is str else map_aggregate(key, _plain)


def _plain(key: Any) -> Any:
    return key.concrete() if type(key) is Scalar else key


def _picked(value: Any, *names: str) -> dict[str, Any]:
    found = {}
    for name in names:
        try:
            found[name] = getattr(value, name)
        except (AttributeError, ValueError):  # An empty cell raises ValueError.
            continue
    return found


def _refill(container: Any, items: list[tuple[Any, Any]]) -> None:
    refill(container, dict(items) if isinstance(container, dict) else [item for _, item in items])


def _reset_data(tensor: Tensor, data: Tensor, items: Any) -> None:
    if tensor.is_leaf:
        tensor.data = data.data


def _reset_attributes(owner: Any, items: list[tuple[str, Any]]) -> None:
    """Set what can be set. The rest, such as a function's closure, cannot have been changed."""
    for name, item in items:
        if isinstance(owner, Tensor | types.CellType) or name == "__defaults__":
            setattr(owner, name, item)
