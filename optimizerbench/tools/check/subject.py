"""An optimizer at its defaults, with only its step size free."""

import math
from dataclasses import dataclass
from typing import Any, Self

from optimizerbench.field.kinds import adaptive_space
from optimizerbench.field.space import space_of
from optimizerbench.records import Entry, Run, step_size_among


@dataclass(frozen=True)
class Subject:
    entry: Entry
    knob: str
    """The keyword that is its step size, or an empty string if none is tuned."""
    sizes: tuple[Any, ...]
    rest: dict[str, Any]
    """Values for the other tuned keywords that have no default."""
    followers: tuple[str, ...]
    """Second step sizes, such as one for vectors. They equal the first."""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        space = space_of(entry)
        values = {axis.name: axis.values for axis in space.axes}
        knob = step_size_among(values)
        rest = {k: v for k, v in space.middle if k != knob and entry.defaults.get(k) is None}
        ties = adaptive_space(entry, Run.steps).ties
        followers = tuple(t.keyword for t in ties if (t.same_as, t.times) == (knob, 1))
        return cls(entry, knob, values.get(knob, (None,)), rest, followers)

    @property
    def flipped(self) -> dict[str, bool]:
        """Each switch, with the value that it does not have."""
        given = {**self.entry.defaults, **dict(self.entry.fixed)}
        return {keyword: not value for keyword, value in given.items() if isinstance(value, bool)}

    def at(self, size: float | None) -> dict[str, Any]:
        return self.rest | self.step_sizes(size)

    def step_sizes(self, size: float | None) -> dict[str, Any]:
        return dict.fromkeys((self.knob, *self.followers), size) if self.knob else {}

    def lasting(self, steps: int) -> dict[str, Any]:
        """Return the keywords that tell it the length of a run on a network."""
        axes = adaptive_space(self.entry, steps).axes
        lengths = [axis.keyword for axis in axes if axis.values == (steps,) and not axis.kind]
        told = [k for k, fact in self.entry.recipe.from_task.items() if fact == "steps"]
        return {k: steps for k in (*lengths, *told) if k not in dict(self.entry.fixed)}

    def near(self, size: float) -> float | None:
        return min(self.sizes, key=lambda s: abs(math.log(s / size))) if self.knob else None

    def named(self, size: float | None) -> str:
        return f"at {self.knob}={size:.3g}" if self.knob else "at its defaults"
