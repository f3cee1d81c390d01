"""A health report."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optimizerbench import field
from optimizerbench.records import Entry, as_setting
from optimizerbench.report import Table
from optimizerbench.task.instance import one_thread
from optimizerbench.tools.check import groups, manners, scheduler, settings, tensors, training
from optimizerbench.tools.check.bench import Bench
from optimizerbench.tools.check.examination import Examination
from optimizerbench.tools.check.subject import Subject
from optimizerbench.tools.check.verdicts import Judgement, Verdict

_ON_ONE_TENSOR = {
    "descent": Examination.descends,
    "direction": Examination.heads_downhill,
    "finite": Examination.stays_finite,
    "step size": Examination.uses_step_size,
    "repeatable": Examination.repeats,
    "offset": Examination.ignores_offset,
}
_ON_SEVERAL_TENSORS = {
    "shapes": tensors.takes_shapes,
    "zeros": tensors.takes_zeros,
    "late gradient": tensors.waits_for_gradients,
    "tensor count": tensors.ignores_count,
    "steady": settings.stays_steady,
    "keywords": settings.uses_keywords,
    "groups": groups.honours_groups,
    "scheduler": scheduler.follows_scheduler,
    "state_dict": manners.resumes,
    "closure": manners.returns_loss,
    "zero_grad": manners.copies_gradients,
}
_NEVER_FAULTS = {"twins": Examination.is_distinct, "engine": Examination.compiles}


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    """`ok`, `fault`, or `note` for what is worth knowing and may be meant."""
    detail: str


@dataclass(frozen=True)
class Report:
    optimizer: str
    findings: dict[str, Finding]

    @property
    def faults(self) -> list[str]:
        return [name for name, finding in self.findings.items() if finding.verdict == "fault"]

    def render(self, form: str = "table") -> str:
        if form == "json":
            return json.dumps(dataclasses.asdict(self) | {"faults": self.faults}, indent=2)
        outcome = f"faults in {', '.join(self.faults)}" if self.faults else "no fault found"
        rows = [[name, found.verdict, found.detail] for name, found in self.findings.items()]
        return Table(f"{self.optimizer}: {outcome}", ["check", "verdict", "found"], rows).render(
            form
        )

    def __repr__(self) -> str:
        return self.render()


def check(optimizer: Any, fixed: Mapping[str, Any] | None = None) -> Report:
    """Examine a class, a factory, `FILE.py:CLASS`, `MODULE:CLASS` or a known name, in this process.

    It runs at its defaults but for the step size and `fixed`.
    """
    with contextlib.redirect_stdout(sys.stderr):
        entry = field.get_entry(optimizer, fixed=fixed)
        field.check_keywords(entry, fixed or ())
        entry = dataclasses.replace(entry, fixed=as_setting(dict(entry.fixed) | dict(fixed or {})))
        with one_thread():
            return Report(entry.name, {name: Finding(*found) for name, found in answers(entry)})


def answers(entry: Entry, faults_only: bool = False) -> Iterator[tuple[str, Judgement]]:
    """Ask each question in turn. `faults_only` leaves out the slow ones that never find a fault."""
    subject = Subject.of(entry)
    examination = Examination(subject)
    yield from ((name, ask(examination)) for name, ask in _ON_ONE_TENSOR.items())
    if entry.convention.call != "ask-tell":  # These see one flat vector on any task.
        yield "network", training.trains(subject)
        bench = Bench(subject)
        yield "each tensor", tensors.moves_each(bench)
        for name, question in _ON_SEVERAL_TENSORS.items():
            yield (
                name,
                ("note", f"not judged: {bench.obstacle}") if bench.obstacle else question(bench),
            )
    if not faults_only:
        yield from ((name, ask(examination)) for name, ask in _NEVER_FAULTS.items())
