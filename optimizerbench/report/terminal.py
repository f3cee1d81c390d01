"""Plain text tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optimizerbench.results import Results


def columns(rows: Sequence[Sequence[str]], align: str) -> str:
    """Lay out rows of text. `align` has `<` or `>` for each column."""
    cells = [[_printable(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)


def ranking_table(results: Results) -> str:
    """Return the average ranks, best first, and what they leave out."""
    ranking = results.ranking()
    tasks, overall = ranking["tasks"], ranking["overall"]["average_rank"]
    shown = [overall, *(task["average_rank"] for task in tasks.values())]
    rows = [["#", "optimizer", "settings", "overall", *tasks]]
    for name in dict.fromkeys(name for ranks in shown for name in ranks):
        place = 1 + sum(other > overall[name] for other in overall.values() if name in overall)
        tried = max(task["settings_tried"].get(name, 0) for task in tasks.values())
        values = [f"{ranks[name]:.2f}" if name in ranks else "-" for ranks in shown]
        rows.append([str(place) if name in overall else "-", name, str(tried), *values])
    suite = results.suite
    title = f"Average rank, higher is better (seeds: {suite.seeds}, steps: {suite.steps})"
    notes = [_printable(note) for task in tasks for note in _notes(results, task, tasks[task])]
    table = columns(rows, "><" + ">" * (len(tasks) + 2))
    return "\n\n".join(filter(None, [title, table, "\n".join(notes)]))


def _notes(results: Results, task: str, standings: Mapping[str, Any]) -> Iterator[str]:
    for name, reason in standings["skipped"].items():
        yield f"{task}: {name} is skipped: {reason}"
    if standings["missing"]:
        yield f"{task}: not finished, so not ranked: {', '.join(standings['missing'])}"
    for name in standings["average_rank"]:
        if failures := list(filter(None, results.messages(task, name))):
            yield f"{task}: {name} failed on {len(failures)} of the seeds: {failures[0]}"


def _printable(text: str) -> str:
    """Keep a name or a message from moving the terminal's cursor."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
