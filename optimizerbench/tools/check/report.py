"""A health report."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optimizerbench import field
from optimizerbench.records import as_setting
from optimizerbench.report import Table
from optimizerbench.tools.check.examination import Examination, Verdict

_QUESTIONS = {
    "descent": Examination.descends,
    "direction": Examination.heads_downhill,
    "finite": Examination.stays_finite,
    "step size": Examination.uses_step_size,
    "repeatable": Examination.repeats,
    "offset": Examination.ignores_offset,
    "twins": Examination.is_distinct,
    "engine": Examination.compiles,
}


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
        examination = Examination(entry)
        answers = {name: Finding(*ask(examination)) for name, ask in _QUESTIONS.items()}
    return Report(entry.name, answers)
