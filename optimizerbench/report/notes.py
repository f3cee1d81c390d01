"""Remarks under a table. What holds for several optimizers or tasks is said once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from optimizerbench.results import Results

Remark = tuple[str, str, str]
"""A task, an optimizer, and what there is to say of the two."""


def once(remarks: Iterable[Remark], tasks: Sequence[str]) -> Iterator[tuple[list[str], str, str]]:
    """Yield (optimizers, " on TASKS", text). Where the text holds on all tasks, none is named."""
    where: dict[tuple[str, str], list[str]] = defaultdict(list)
    for task, name, text in remarks:
        where[name, text].append(task)
    who: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (name, text), own in where.items():
        who["" if set(own) >= set(tasks) else f" on {', '.join(own)}", text].append(name)
    return ((names, on, text) for (on, text), names in who.items())


def left_out(results: Results) -> list[str]:
    """Name the optimizers that a task's ranking lacks, and why."""
    skipped, stopped, missing = [], [], []
    for task in results.tasks:
        cells, reasons = results.cells(task), results.stopped(task)
        skipped += [(task, name, cell.skipped) for name, cell in cells.items() if cell.skipped]
        stopped += [(task, name, reason) for name, reason in reasons.items()]
        missing += [(task, n, "") for n in results.optimizers if n not in {*cells, *reasons}]
    unfinished = once(missing, results.tasks)
    return [
        *happened("skipped", skipped, results.tasks),
        *happened("stopped", stopped, results.tasks),
        *(f"not finished{on}, so not ranked: {', '.join(names)}" for names, on, _ in unfinished),
    ]


def happened(what: str, reasons: Iterable[Remark], tasks: Sequence[str]) -> Iterator[str]:
    """Say who is `skipped` or was `stopped`. Each reason is a verb phrase."""
    one, several = ("is", "are") if what == "skipped" else ("was", "were")
    for names, on, reason in once(reasons, tasks):
        verb, pronoun = (one, "it") if len(names) == 1 else (several, "each")
        yield f"{', '.join(names)} {verb} {what}{on}: {pronoun} {reason}"


def about(remarks: Iterable[Remark], tasks: Sequence[str]) -> list[str]:
    """Return sentences of the form `OPTIMIZERS on TASKS: text`."""
    return [f"{', '.join(names)}{on}: {text}" for names, on, text in once(remarks, tasks)]
