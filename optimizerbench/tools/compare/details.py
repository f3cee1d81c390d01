"""A verdict's tables for a document: places, neighbours and records."""

from optimizerbench.report import Amount, Table, Value, captions
from optimizerbench.tools.compare import remarks
from optimizerbench.tools.compare.placings import Placings


def notes_on(placings: Placings) -> list[str]:
    sample = captions.uncertainty(placings, placings.standings(placings.tasks[0]))
    return [sample, *remarks.notes_on(placings)]


def title(placings: Placings) -> str:
    suite, rule = placings.suite, " by final validation loss" if placings.is_training() else ""
    return f"Place in the field{rule}, 1 is best (seeds: {suite.seeds}, steps: {suite.steps})"


def _rank(placings: Placings, name: str, task: str | None) -> Amount:
    standings = placings.standings(task)
    return Amount(standings.average_rank[name], margin=standings.margin[name])


def places(placings: Placings, overall: str = "overall") -> Table:
    rows: list[list[Value]] = []
    for name, task in placings.placed():
        standings, span = placings.standings(task), placings.places(name, task)
        where = standings.place[name], len(standings.names), span and f"{span[0]} to {span[1]}"
        rank = _rank(placings, name, task), placings.settings_tried(name, task)
        best = "" if task is None else remarks.best(placings, name, task)
        rows.append([name, task or overall, *where, *rank, best])
    return Table(
        title(placings),
        ["optimizer", "task", "place", "of", "95%", "average rank", "settings", "best setting"],
        rows,
        notes_on(placings),
    )


def neighbours(placings: Placings) -> Table:
    overall = placings.standings()
    shown: set[str] = set()
    for name in set(placings.newcomers).intersection(overall.names):
        above, below = placings.beside(name)
        shown.update([name], above, below, placings.opponents(name).values())
    rows: list[list[Value]] = [
        [overall.place[name], name, _rank(placings, name, None), placings.settings_tried(name)]
        for name in overall.names
        if name in shown
    ]
    return Table("Neighbours overall", ["place", "optimizer", "average rank", "settings"], rows)


def records(placings: Placings) -> Table:
    found = {pair: placings.opponents(*pair) for pair in placings.placed()}
    roles = list(dict.fromkeys(role for held in found.values() for role in held))

    def record(name: str, task: str | None, role: str) -> str | None:
        if (other := found[name, task].get(role)) is None:
            return None
        counts = " / ".join(map(str, placings.record(name, other, task)))
        return counts if other == role else f"{counts} ({other})"

    rows = [[n, t or "overall", *(record(n, t, role) for role in roles)] for n, t in found]
    header = ["optimizer", "task", *(f"against {role}" for role in roles)]
    return Table("Seeds won / tied / lost", header, rows if roles else [])
