"""Short runs of one optimizer on bowls. A question compares runs that differ in one thing."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optimizerbench.engine.methods import Method
from optimizerbench.records import Dtype, Entry, Run, as_setting
from optimizerbench.tools.check.bowls import Bowl, Bowls
from optimizerbench.tools.check.subject import Subject
from optimizerbench.tools.check.training import small_network
from optimizerbench.tools.check.verdicts import Judgement
from optimizerbench.tools.check.walks import Between, Walk, follow
from optimizerbench.usercode.contents import GENERATORS

UPDATES, MANY_UPDATES = 20, 200
SAME = 1e-3
"""A smaller gap between two walks may be rounding."""
TALL, VECTOR = Bowl.drawn("hidden", (6, 4), 0), Bowl.drawn("vector", (8,), 1)
HEAD = Bowl.drawn("head", (3, 4), 2)
USUAL = {
    "a tall matrix": TALL,
    "a vector": VECTOR,
    "a wide matrix": Bowl.drawn("hidden", (4, 6), 3),
    "the head's matrix": HEAD,
    "a second vector": Bowl.drawn("vector", (8,), 4),
}
_LENGTH = 400  # what an optimizer is told of the run's length
_USUAL_SIZE = 0.01
_VISIBLE, _CALM = 0.03, 3.0  # how far a walk may reach; the minimum is about 3.5 away


@dataclass(frozen=True)
class Trial(Walk):
    tensors: Mapping[str, Walk] = dataclasses.field(default_factory=dict)
    """The walk of each bowl that the optimizer takes."""


class Bench:
    """Every tensor is in one group, unless the optimizer needs more or a question asks for them."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self._task = subject, small_network()
        recipe = dataclasses.replace(subject.entry.recipe, spares_decay=False)
        self.entry = dataclasses.replace(subject.entry, recipe=recipe)
        self.sizes = sorted(subject.sizes, key=lambda s: abs(math.log(s / _USUAL_SIZE)) if s else 0)
        """The likeliest first."""
        self._length = subject.lasting(_LENGTH)
        self.size, self.usual = self._visible_and_calm()

    def trial(
        self,
        bowls: Mapping[str, Bowl] = USUAL,
        setting: Mapping[str, Any] | None = None,
        updates: int = UPDATES,
        between: Between | None = None,
        *,
        entry: Entry | None = None,
        seed: int = 0,
        dtype: Dtype = "float32",
    ) -> Trial:
        """Run on the bowls that it takes, with `setting` laid over the bench's step size."""
        entry = entry or self.entry
        taken = {name: bowl for name, bowl in bowls.items() if takes(entry, bowl)}
        problem = Bowls(self._task, taken, seed, dtype)
        keywords = {**self.subject.at(self.size), **self._length, **(setting or {})}
        run = Run(entry, as_setting(keywords), problem.task, seed, updates, dtype)
        walk = follow(run, problem, between)
        columns = walk.points.split([bowl.start.numel() for bowl in taken.values()], dim=1)
        walks = [Walk(points, walk.message) for points in columns]
        return Trial(walk.points, walk.message, dict(zip(taken, walks, strict=True)))

    @functools.cached_property
    def obstacle(self) -> str:
        """Why no two of its trials can be compared, or an empty string."""
        if not (self.usual.sound and self.usual.reach):
            return "it does not run on several tensors"
        return "" if self.usual.equals(self.trial()) else "one seed gives two runs"

    def ignoring_lr(self, text: str) -> Judgement:
        """A warm-up of its own may set the step size for as long as a trial lasts."""
        given = {**self.entry.defaults, **dict(self.entry.fixed)}
        if any("warm" in k and type(v) is int and v > UPDATES for k, v in given.items()):
            return "note", f"{text}, at least during its own warm-up"
        return "fault", text

    def built(self, bowls: Mapping[str, Bowl] = USUAL, entry: Entry | None = None) -> Method:
        """Return the optimizer to look at, after one update."""
        seen: list[Method] = []
        self.trial(bowls, updates=1, between=seen.append, entry=entry)
        return seen[0]

    @functools.cached_property
    def holds_generator(self) -> bool:
        held = getattr(self.built().optimizer, "__dict__", {}).values()
        return any(isinstance(getattr(x, "bit_generator", x), GENERATORS) for x in held)

    @functools.cached_property
    def is_random(self) -> bool:
        return self.holds_generator or self.usual.gap(self.trial(seed=1)) > 0

    def _visible_and_calm(self) -> tuple[float | None, Trial]:
        """Return a step size at which a change shows, and chaos does not; or else the nearest."""
        tried = {}
        for size in self.sizes:
            self.size = size
            tried[size] = trial = self.trial()
            if trial.sound and _VISIBLE < trial.reach < _CALM:
                return size, trial

        def miss(trial: Trial) -> float:
            return abs(math.log(trial.reach + 1e-30)) if trial.sound else math.inf

        return min(tried.items(), key=lambda pair: miss(pair[1]))


def takes(entry: Entry, bowl: Bowl) -> bool:
    axes = bowl.start.dim()
    if (entry.matrices_only and axes != 2) or axes > (entry.recipe.most_axes or axes):
        return False
    return entry.takes(bowl.role, bowl.start.shape)
