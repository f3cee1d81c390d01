"""Finds state that an optimizer keeps outside itself."""

import types
from typing import Any

from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.snapshot import Snapshot, unbound


class Surroundings:
    """Watches the globals, classes and closures that recorded code can reach outside its state."""

    def __init__(self) -> None:
        self._watched: dict[tuple[int, str], tuple[dict[str, Any], Snapshot]] = {}

    def watch(self, frame: types.FrameType, names: set[str]) -> None:
        namespace = frame.f_globals
        for name in names & namespace.keys():
            self._watch(namespace, name)
        for owner in type(frame.f_locals.get("self")).__mro__:
            self._watch({"": owner}, "", owner)

    def _watch(self, namespace: dict[str, Any], name: str, owner: Any = None) -> None:
        key = id(owner or namespace), name
        if key not in self._watched:
            self._watched[key] = namespace, Snapshot(namespace[name], strict=False)

    def forget(self) -> None:
        """Empty the caches of memoised functions, which may hold one pass's scalars."""
        for (_, name), (namespace, _) in self._watched.items():
            value = namespace.get(name)
            for member in vars(value).values() if isinstance(value, type) else [value]:
                if hasattr(type(memo := unbound(member)), "cache_clear"):
                    memo.cache_clear()

    def check(self) -> None:
        """Undo any change, and refuse it: a graph would repeat the values that it saw."""
        changed = []
        for (_, name), (namespace, before) in self._watched.items():
            if name not in namespace:
                continue
            after = Snapshot(namespace[name], strict=False)
            same = after.structure == before.structure
            if not same or any(after.numbers[k] is not v for k, v in before.numbers.items()):
                namespace[name] = before.restore(before.numbers)
                changed.append(name or namespace[name].__name__)
        if changed:
            raise Untraceable(f"it keeps state outside the optimizer, in {changed[0]}")
