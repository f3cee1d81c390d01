"""The questions that `check` asks on a function of one tensor."""

import dataclasses
import functools
import sys
from collections.abc import Mapping
from typing import Any

import torch

from optimizerbench import engine, field
from optimizerbench.errors import InputError, advised
from optimizerbench.field.probing import TRIAL_TASKS
from optimizerbench.records import Run, as_setting
from optimizerbench.task import Instance, get_task, instance
from optimizerbench.tools.check import twins
from optimizerbench.tools.check.subject import Subject
from optimizerbench.tools.check.verdicts import DESCENT, Judgement, failure
from optimizerbench.tools.check.walks import Walk, centred, walk

_FEW_UPDATES, _UPDATES, _MANY_UPDATES, _SEEDS = 10, 100, 1000, 8
_NEAR = 0.01  # shrinks the problem to the size of a network's weights
_VISIBLE = 1e-4  # a relative change well above float32's rounding


class Examination:
    """It uses Sphere with a vector offset, or a matrix task if the optimizer takes no vector."""

    def __init__(self, subject: Subject) -> None:
        entry = subject.entry
        self._entry, self._subject = entry, subject
        field.check_required(entry, self._subject.at(None))
        reasons = []
        for name in TRIAL_TASKS:
            self._task = get_task(name, offset="vector")
            self._problem = instance(self._task, 0)
            if reason := field.why_skipped(entry, self._task):
                reasons.append(f"cannot run: it {reason}")
                continue
            self._walks = {size: self._walk(size, updates=_UPDATES) for size in self._subject.sizes}
            if not all(messages := [each.message for each in self._walks.values()]):
                return
            reasons.append(f"fails on every setting: {advised(messages)}")
        raise InputError(f"{entry.name} {reasons[0]}")

    def descends(self) -> Judgement:
        """One that starts slowly gets as long as a real run. A constraint may keep it from a
        minimum that is far from the origin.
        """
        longer = ((s, self._walk(s, updates=_MANY_UPDATES)) for s in self._subject.sizes)
        for walks in (self._walks.items(), longer):
            ends = {size: float(self._ratios(each)[-1]) for size, each in walks if each.sound}
            if not ends:
                return "fault", f"no run on {self._task.name} stays finite"
            best = min(ends, key=ends.__getitem__)
            text = f"{self._task.name} ends at {ends[best]:.2g} times its first loss"
            if ends[best] < DESCENT:
                return "ok", f"{text} {self._subject.named(best)}"
        text = f"{text} at best, after {_MANY_UPDATES:,} updates"
        start, offset = _NEAR * self._problem.start, _NEAR * self._problem.offset
        near = dataclasses.replace(self._problem, start=start, offset=offset)
        nearby = (self._walk(size, near, _UPDATES) for size in self._subject.sizes)
        if any(each.sound and self._ratios(each)[-1] < DESCENT for each in nearby):
            return "note", f"it descends only near the origin, as under a constraint: {text}"
        return "fault", text

    def heads_downhill(self) -> Judgement:
        """A small step that raises the loss from every start has the wrong sign."""
        problems = [centred(instance(self._task, seed)) for seed in range(_SEEDS)]
        for size in self._subject.sizes:
            if not self._first_change(self._walk(size, problems[0])):
                continue
            walks = [self._walk(size, problem) for problem in problems]
            named = self._subject.named(size)
            if not all(self._first_change(each) > 0 for each in walks):
                return "ok", f"its first steps {named} do not go uphill"
            rises = int((self._ratios(walks[0]).diff() > 0).sum())
            text = f"it goes uphill from all {_SEEDS} starts {named}"
            return "fault", f"{text}, in {rises} of its first {_FEW_UPDATES} updates"
        return "note", f"the loss does not change in {_FEW_UPDATES} updates"

    def stays_finite(self) -> Judgement:
        """Any optimizer may overflow with a large step, so only the smallest is judged."""
        size = self._subject.sizes[0]
        minimum = dataclasses.replace(self._problem, start=self._problem.offset.clone())
        cases = {"": self._walks[size], " where the gradient is 0": self._walk(size, minimum)}
        for where, each in cases.items():
            if not each.sound:
                return "fault", f"{failure(each.message)} {self._subject.named(size)}{where}"
        for size, each in self._walks.items():
            if each.message:
                return "note", f"{self._subject.named(size)} it raises {each.message}"
        return "ok", "no NaN with a small step, nor where the gradient is 0"

    def uses_step_size(self) -> Judgement:
        step_size, (first, *others) = self._subject.knob, self._walks.values()
        if not step_size:
            return "note", "it has no step size to tune"
        if not any(each.sound for each in self._walks.values()):
            return "note", "not judged: no run stays finite"
        if not all(first.equals(other) for other in others):
            return "ok", f"{step_size} changes its steps"
        for switch, value in self._subject.flipped.items():
            low, high = (self._walk(size, more={switch: value}) for size in self._subject.sizes[:2])
            if low.sound and high.sound and not low.equals(high):
                return "note", f"{step_size} acts only with {switch}={value}"
        return "fault", f"it ignores {step_size}: {len(self._walks)} values give the same steps"

    def repeats(self) -> Judgement:
        if self._walk(self._moderate).equals(self._walk(self._moderate)):
            return "ok", "one seed gives the same run twice"
        return "fault", "one seed gives two runs: it reads a clock or an unseeded generator"

    def ignores_offset(self) -> Judgement:
        """Weight decay depends on it by design. A pull that no step size stops is a fault."""
        size = 1e-12 if self._subject.knob else None
        points = self._walk(size, updates=1).points + self._problem.offset
        moved = points[-1] - points[0]
        share = float(moved.norm() / points[0].norm())
        if size and share > 0.01 and torch.cosine_similarity(moved, -points[0], dim=0) > 0.9:
            text = f"one step {self._subject.named(size)} pulls it {share:.0%} of the way"
            return "fault", f"{text} to the origin"
        here, there = (
            self._walk(self._moderate, p) for p in (self._problem, centred(self._problem))
        )
        # Rounding at the size of the offset is no dependence on it.
        gap = here.gap(there)
        if here.sound and here.reach and gap > 0.01 and gap * here.reach > 1e-3:
            return (
                "note",
                f"moving the problem changes its steps by {gap:.0%}, as weight decay would",
            )
        return "ok", "moving the problem moves its steps with it"

    def is_distinct(self) -> Judgement:
        known = [field.get_entry(name) for name in field.fields()["all"]]
        vector, matrix = (
            twins.twins_among([self._entry], known, task)[self._entry.name]
            for task in (twins.VECTOR, twins.MATRIX)
        )
        if not (vector or matrix):
            return "ok", "it equals no optimizer of the field"
        groups = {
            "on a vector and a matrix": [name for name in vector if name in matrix],
            "on a vector only": [name for name in vector if name not in matrix],
            "on a matrix only": [name for name in matrix if name not in vector],
        }
        found = (
            f"{where} it equals {', '.join(names)}" for where, names in groups.items() if names
        )
        return "note", "; ".join(found)

    def compiles(self) -> Judgement:
        """Only a run shows whether its compiled steps pass the audit. On a matrix it is only
        recorded, since compiling takes seconds.
        """
        settings = [as_setting(self._subject.at(size)) for size in self._subject.sizes]
        runs = [Run(self._entry, setting, self._task, seed=0) for setting in settings]
        chosen, reason = engine.choose_engine("auto", runs[len(runs) // 2], sys.maxsize, "cpu")
        try:
            reason = reason or min(r.why_eager for r in engine.compute(runs, chosen, "cpu"))
        except engine.Refuted as refuted:
            reason = str(refuted)
        if reason:
            return "note", f"it runs eagerly: {reason}"
        matrix = dataclasses.replace(runs[len(runs) // 2], task=get_task(TRIAL_TASKS[-1]))
        if reason := engine.why_not_compiled(matrix):
            return "note", f"on a matrix it runs eagerly: {reason}"
        return "ok", "it gets the compiled engine, on a matrix too, and passes its audit"

    @functools.cached_property
    def _moderate(self) -> float | None:
        return self._subject.near(0.03)

    def _walk(
        self,
        size: float | None,
        problem: Instance | None = None,
        updates: int = _FEW_UPDATES,
        more: Mapping[str, Any] | None = None,
    ) -> Walk:
        run = Run(
            self._entry,
            as_setting({**self._subject.at(size), **(more or {})}),
            self._task,
            0,
            updates,
        )
        return walk(run, problem or self._problem)

    def _ratios(self, each: Walk) -> torch.Tensor:
        """Return the loss along a walk, as a share of the first."""
        problem = centred(instance(self._task, 0, dtype="float64"))
        losses = torch.stack([problem.loss(point) for point in each.points])
        return losses / losses[0]

    def _first_change(self, each: Walk) -> float:
        changes = (self._ratios(each) - 1).tolist()
        return next((change for change in changes if abs(change) > _VISIBLE), 0.0)
