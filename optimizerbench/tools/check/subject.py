"""An optimizer at its defaults, with only its step size free."""

import math
from dataclasses import dataclass
from typing import Any, Self

from optimizerbench.field.space import space_of
from optimizerbench.records import Entry, step_size_among


@dataclass(frozen=True)
class Subject:
    entry: Entry
    knob: str
    """The keyword that is its step size, or an empty string if none is tuned."""
    sizes: tuple[Any, ...]
    rest: dict[str, Any]
    """Values for the other tuned keywords that have no default."""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        space = space_of(entry)
        values = {axis.name: axis.values for axis in space.axes}
        knob = step_size_among(values)
        rest = {k: v for k, v in space.middle if k != knob and entry.defaults.get(k) is None}
        return cls(entry, knob, values.get(knob, (None,)), rest)

    def at(self, size: float | None) -> dict[str, Any]:
        return self.rest | ({self.knob: size} if self.knob else {})

    def near(self, size: float) -> float | None:
        return min(self.sizes, key=lambda s: abs(math.log(s / size))) if self.knob else None

    def named(self, size: float | None) -> str:
        return f"at {self.knob}={size:.3g}" if self.knob else "at its defaults"
