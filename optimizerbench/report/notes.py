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
    said = [
        f"{', '.join(names)} {one if len(names) == 1 else several}{on}: "
        f"{'it' if len(names) == 1 else 'each'} {reason}"
        for remarks, one, several in (
            (skipped, "is skipped", "are skipped"),
            (stopped, "was stopped", "were stopped"),
        )
        for names, on, reason in once(remarks, results.tasks)
    ]
    unfinished = once(missing, results.tasks)
    return said + [f"not finished{on}, so not ranked: {', '.join(n)}" for n, on, _ in unfinished]


def about(remarks: Iterable[Remark], tasks: Sequence[str]) -> list[str]:
    """Return sentences of the form `OPTIMIZERS on TASKS: text`."""
    return [f"{', '.join(names)}{on}: {text}" for names, on, text in once(remarks, tasks)]
