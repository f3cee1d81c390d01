"""Everything that a user's class or function can reach, to hash it or to put it back.

Libraries are not entered: their classes and functions are known by name and release.
"""

import contextlib
import copy
import dis
import functools
import hashlib
import inspect
import io
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
GENERATORS = (random.Random, np.random.BitGenerator, np.random.RandomState, torch.Generator)
_BOOKKEEPING = {
    "__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__",
    "__annotations__", "__static_attributes__", "__abstractmethods__", "_abc_impl",
}  # fmt: skip
_ABSENT = object()


class Contents:
    """A walk from `root`. `is_users` tells from a module's name whether to enter it."""

    def __init__(
        self,
        root: Any,
        is_users: Callable[[str], bool],
        steps_of: Callable[[CodeType], tuple[Any, ...]] = lambda c: (c.co_code, c.co_consts),
    ) -> None:
        self.modules: set[str] = set()
        """The user's modules that were entered."""
        self.iterators: list[str] = []
        """The variables that lead to an iterator, which cannot be put back once it has moved."""
        self._is_users, self._steps_of = is_users, steps_of
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        self._undo: list[tuple[str, Callable[[], bool]]] = []
        self._variable = ""
        self._walk(root)

    @property
    def digest(self) -> str:
        """The same in every process, wherever the text lies and whatever it is called."""
        return self._hash.hexdigest()[:24]

    def add_module(self, module: ModuleType) -> None:
        """Walk all of a module's variables, since what will be used of it is not known."""
        names = [name for name in vars(module) if not name.startswith("__")]
        self._variables(vars(module), names, [])

    def restore(self) -> list[str]:
        """Give every variable, container, tensor and generator the value that it had.

        Return the names of the variables and classes through which something had changed.
        """
        return [variable for variable, undo in self._undo if undo()]

    def _keep(self, undo: Callable[..., bool], *saved: Any) -> None:
        self._undo.append((self._variable, functools.partial(undo, *saved)))

    def _note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())

    def _enters(self, module: str) -> bool:
        if entered := self._is_users(module):
            self.modules.add(module)
        return entered

    def _walk(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self._note(value)
        elif type(value) is tuple:
            self._walk_all(value)
        elif isinstance(value, CodeType):
            counts = value.co_argcount, value.co_kwonlyargcount, value.co_exceptiontable
            self._walk((*self._steps_of(value), value.co_names, value.co_varnames, counts))
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._enter(value)

    def _walk_all(self, values: Iterable[Any]) -> None:
        self._note("(")
        for value in list(values):
            self._walk(value)
        self._note(")")

    def _enter(self, value: Any) -> None:
        if isinstance(value, type):
            self._class(value)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, ModuleType):
            self._library(value.__name__, "")
        elif isinstance(value, torch.Tensor | np.ndarray):
            self._array(value)
        elif isinstance(value, dict | list | set | frozenset | deque):
            self._container(value)
        elif isinstance(value, property):
            self._walk((value.fget, value.fset))
        elif isinstance(value, functools.cached_property):
            self._walk(value.func)
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):
            if hasattr(type(value), "cache_clear"):
                self._keep(_forget, value)
            self._walk((type(value), getattr(value, "__wrapped__", wrapped)))
        else:
            self._object(value)

    def _library(self, module: str, name: str) -> None:
        package = sys.modules.get(module.partition(".")[0])
        self._note(module, name, str(vars(package).get("__version__")) if package else "")

    def _class(self, cls: type) -> None:
        if not self._enters(cls.__module__):
            self._library(cls.__module__, cls.__qualname__)
            return
        self._variable = cls.__name__
        self._keep(_reset_class, cls, dict(vars(cls)))
        members = {name: _unhooked(m) for name, m in vars(cls).items() if name not in _BOOKKEEPING}
        if members.get("step") is _unhooked(getattr(super(cls, cls), "step", _ABSENT)):
            del members["step"]
        self._walk((cls.__bases__, tuple(sorted(members.items()))))

    def _function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__", "")
        if not self._enters(module):
            self._library(module, function.__code__.co_qualname)
            self._walk(getattr(function, "__wrapped__", None))
            return
        self._walk((function.__code__, function.__defaults__, function.__kwdefaults__))
        self._walk(vars(function))
        names, attributes = _names(function.__code__)
        self._variables(function.__globals__, names, attributes)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._variable = name
            with contextlib.suppress(ValueError):  # the cell is empty
                value = cell.cell_contents
                self._keep(_reset_cell, cell, value)
                self._value(value, attributes)

    def _variables(self, scope: dict[str, Any], names: list[str], attributes: list[str]) -> None:
        for name in names:
            self._variable, value = name, scope.get(name, _ABSENT)
            self._keep(_reset_variable, scope, name, value)
            if value is not _ABSENT:
                self._note(name)
                self._value(value, attributes)

    def _value(self, value: Any, attributes: list[str]) -> None:
        """Of a user's module, only the attributes that the code names count."""
        if isinstance(value, ModuleType) and self._enters(value.__name__):
            deeper = [name for name in attributes if vars(value).get(name) is not value]
            inner = [name for name in deeper if name != value.__name__.rpartition(".")[2]]
            self._variables(vars(value), deeper, inner)
        else:
            self._walk(value)

    def _array(self, array: Any) -> None:
        tensor = isinstance(array, torch.Tensor)
        data = array.detach() if tensor else array
        saved = data.clone() if tensor else data.copy()
        if tensor or data.flags.writeable:
            self._keep(_reset_array, data, saved)
        if tensor:
            self._keep(refill, vars(array), dict(vars(array)))
        self._note(str(data.dtype), tuple(data.shape))
        raw = saved.cpu().reshape(-1).view(torch.uint8).numpy() if tensor else saved
        self._hash.update(raw.tobytes())

    def _container(self, container: Any) -> None:
        if not isinstance(container, frozenset):
            self._keep(refill, container, copy.copy(container))
        self._walk(type(container))
        for setting in ("maxlen", "default_factory"):
            if hasattr(type(container), setting):
                self._walk(getattr(container, setting))
        if isinstance(container, set | frozenset):
            self._note(sorted(Contents(item, self._is_users).digest for item in container))
        else:
            self._walk_all(container.items() if isinstance(container, dict) else container)

    def _object(self, value: Any) -> None:
        """Take an object apart as pickle would. Of one that it refuses, only the type counts."""
        self._walk(type(value))
        own = self._is_users(type(value).__module__)
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase) and not own:
            self.iterators.append(self._variable)
        if isinstance(value, threading.local):
            self._container(vars(value))
        try:
            parts = value.__reduce_ex__(4)
        except Exception:
            return
        if isinstance(parts, str):
            self._note(parts)
            return
        if isinstance(value, GENERATORS):
            self._keep(_reset_generator, value, parts[2])
        elif len(parts) > 2 and isinstance(getattr(value, "__dict__", None), dict):
            self._keep(refill, vars(value), dict(vars(value)))
        if own:
            self._keep(_reset_slots, value, _slots(value))
        self._walk_all(tuple(part) if isinstance(part, Iterator) else part for part in parts)


def without_docstring(code: CodeType) -> tuple[Any, ...]:
    """Return the instructions with the constants that they use, which a docstring is not among."""
    return tuple(
        (step.opname, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.arg)
        for step in dis.get_instructions(code)
    )


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """Return the globals that code uses, and all its names, those of nested code included."""
    used = {i.argval for i in dis.get_instructions(code) if i.opname.endswith(("_GLOBAL", "_NAME"))}
    named = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            used.update(_names(inner)[0])
            named.update(_names(inner)[1])
    return sorted(used), sorted(named)


def _unhooked(member: Any) -> Any:
    """torch wraps a class's `step` when the first instance is made, which changes no result."""
    while isinstance(member, FunctionType) and vars(member).get("hooked"):
        member = member.__wrapped__  # type: ignore[attr-defined]
    return member


def _reset_class(cls: type, members: dict[str, Any]) -> bool:
    now = vars(cls)
    changed = [
        name
        for name in (now.keys() | members.keys()) - _BOOKKEEPING
        if now.get(name, _ABSENT) is not members.get(name, _ABSENT)
        and _unhooked(now.get(name)) is now.get(name)
    ]
    for name in changed:
        if name in members:
            setattr(cls, name, members[name])
        else:
            delattr(cls, name)
    return bool(changed)


def _slots(value: Any) -> dict[str, Any]:
    members = (each for cls in type(value).__mro__ for each in vars(cls).items())
    names = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    return {name: getattr(value, name, _ABSENT) for name in names}


def _reset_slots(value: Any, saved: dict[str, Any]) -> bool:
    changed = [name for name, found in _slots(value).items() if found is not saved[name]]
    for name in changed:
        if saved[name] is _ABSENT:
            object.__delattr__(value, name)
        else:
            object.__setattr__(value, name, saved[name])
    return bool(changed)


def _reset_variable(scope: dict[str, Any], name: str, value: Any) -> bool:
    found = scope.pop(name, _ABSENT) if value is _ABSENT else scope.get(name, _ABSENT)
    if value is not _ABSENT:
        scope[name] = value
    return found is not value


def _reset_cell(cell: CellType, value: Any) -> bool:
    found, cell.cell_contents = cell.cell_contents, value
    return found is not value


def _reset_array(data: Any, saved: Any) -> bool:
    both_nan = (data != data) & (saved != saved)
    if changed := not ((data == saved) | both_nan).all():
        data[...] = saved
    return changed


def _reset_generator(generator: Any, state: Any) -> bool:
    found = generator.__reduce_ex__(4)[2]
    generator.__setstate__(state)
    return len({Contents(each, lambda _: False).digest for each in (found, state)}) > 1


def _forget(memoised: Any) -> bool:
    """Empty a function's cache. That is no change, since it gives the same answers without."""
    memoised.cache_clear()
    return False


def refill(container: Any, saved: Any) -> bool:
    """Give a dict, list, set or deque the items of `saved`, and tell whether it had others."""

    def identities(held: Any) -> list[int]:
        return [*map(id, held), *map(id, held.values() if isinstance(held, dict) else ())]

    changed = identities(container) != identities(saved)
    if changed:
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(saved)
    return changed
