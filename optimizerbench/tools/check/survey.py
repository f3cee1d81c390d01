"""What `list optimizers` says of each. The engine and the twins are measured, not looked up."""

from collections.abc import Iterator, Sequence

import joblib
from tqdm import tqdm

from optimizerbench import engine, field, resources
from optimizerbench.field.space import Axis, space_of
from optimizerbench.records import Entry, Run, digest
from optimizerbench.report import Value
from optimizerbench.task import get_task
from optimizerbench.tools.check.twins import twins_among
from optimizerbench.usercode import source


def survey(names: Sequence[str]) -> Iterator[list[Value]]:
    """Yield a row for each optimizer, or each member of a field."""
    fields = field.fields()
    entries = [field.get_entry(member) for name in names for member in fields.get(name, [name])]
    twins = twins_among(entries, [field.get_entry(name) for name in fields["all"]])
    # Recording them all takes a while, and gives the same until the code changes.
    memory = joblib.Memory(resources.cache() / "survey", verbose=0)
    why_eager = memory.cache(_why_eager, ignore=["run"])
    recorder = source.describe("optimizerbench.engine:compute")
    for entry in tqdm(entries, "recording", disable=None, leave=False):
        space, skipped = space_of(entry), field.why_skipped(entry, get_task("sphere-10k"))
        task = get_task("matrix-quadratic-16" if entry.matrices_only else "sphere-16")
        run = Run(entry, space.middle, task, seed=0)
        eager = "" if entry.skip else why_eager(digest(run, recorder), run)
        yield [
            entry.name,
            "yes" if entry.name in fields["article"] else "",
            entry.code.version or "optimizerbench",
            None if entry.skip else "eager" if eager else "compiled",
            int(space.size),
            ", ".join(map(_span, space.axes)),
            _remarks(entry, skipped, twins[entry.name], eager),
        ]


def _why_eager(key: str, run: Run) -> str:
    return engine.why_not_compiled(run)


def _span(axis: Axis) -> str:
    ends = dict.fromkeys((axis.values[0], axis.values[-1]))
    return f"{axis.name} " + "..".join(f"{v:.3g}" if isinstance(v, float) else str(v) for v in ends)


def _remarks(entry: Entry, skipped: str, twins: list[str], eager: str) -> str:
    remarks = {
        "skipped" if entry.skip else "skipped on a 10k vector": skipped,
        "twins on a vector": ", ".join(twins),
        "eager": eager,
    }
    return "; ".join(f"{kind}: {text}" for kind, text in remarks.items() if text)
