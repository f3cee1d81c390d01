"""A comparison as tables and as JSON."""

import collections
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from optimizerbench.records import as_setting
from optimizerbench.report import Number, Table, Value, captions
from optimizerbench.report.tables import best_setting
from optimizerbench.results import flags

if TYPE_CHECKING:
    from optimizerbench.tools.compare.comparison import Comparison

_NEIGHBOURS = 2  # on each side


def render(comparison: "Comparison", form: str) -> str:
    """CSV holds one table, so it gets the places alone."""
    if form == "json":
        return json.dumps(document(comparison), indent=2)
    tables = [_places(comparison), _neighbours(comparison), _records(comparison)]
    shown = [table for table in tables[: 1 if form == "csv" else None] if table.rows]
    return "\n\n".join(table.render(form) for table in shown)


def document(comparison: "Comparison") -> dict[str, Any]:
    newcomers: dict[str, Any] = {
        name: {"tasks": {}, "overall": None, "untuned": dict(untuned)}
        for name, untuned in comparison.untuned.items()
    }
    for name, task in _placed(comparison):
        if task is None:
            newcomers[name]["overall"] = _standing(comparison, name, None)
        else:
            results = comparison.sources[task][name]
            newcomers[name]["tasks"][task] = _standing(comparison, name, task) | {
                "best_settings": list(map(dict, results.winners(task, name))),
                "engine": results.cell(task, name).engine,
            }
    return {
        "seeds": comparison.suite.seeds,
        "steps": comparison.suite.steps,
        "newcomers": newcomers,
        "tasks": {task: _ranking(comparison, task) for task in comparison.tasks},
        "overall": _ranking(comparison, None),
        "notes": list(_notes(comparison)),
    }


def _ranking(comparison: "Comparison", task: str | None) -> dict[str, Any]:
    standings = comparison.standings(task)
    tried = {name: comparison.settings_tried(name, task) for name in standings.names}
    return standings.as_json() | {"settings_tried": tried}


def _standing(comparison: "Comparison", name: str, task: str | None) -> dict[str, Any]:
    standings = comparison.standings(task)
    above, below = _beside(comparison, name, task)
    outcomes = ("optimizer", "wins", "ties", "losses")
    return {
        "place": standings.place[name],
        "place_interval": comparison.places(name, task),
        "of": len(standings.names),
        "average_rank": standings.average_rank[name],
        "interval": standings.interval(name),
        "settings_tried": comparison.settings_tried(name, task),
        "above": above,
        "below": below,
        "record": {
            role: dict(zip(outcomes, (other, *comparison.record(name, other, task)), strict=True))
            for role, other in comparison.opponents(name, task).items()
        },
    }


def _placed(comparison: "Comparison") -> Iterator[tuple[str, str | None]]:
    for name in comparison.newcomers:
        for task in (*comparison.tasks, None):
            if name in comparison.standings(task).names:
                yield name, task


def _beside(comparison: "Comparison", name: str, task: str | None) -> tuple[list[str], list[str]]:
    names = comparison.standings(task).names
    index = names.index(name)
    return names[max(0, index - _NEIGHBOURS) : index], names[index + 1 : index + 1 + _NEIGHBOURS]


def _rank(comparison: "Comparison", name: str, task: str | None) -> Number:
    standings = comparison.standings(task)
    return Number(standings.average_rank[name], margin=standings.margin[name])


def _places(comparison: "Comparison") -> Table:
    rows: list[list[Value]] = []
    for name, task in _placed(comparison):
        standings, places = comparison.standings(task), comparison.places(name, task)
        where = standings.place[name], len(standings.names), places and "{} to {}".format(*places)
        rank = _rank(comparison, name, task), comparison.settings_tried(name, task)
        best = "" if task is None else _best(comparison, name, task)
        rows.append([name, task or "overall", *where, *rank, best])
    suite = comparison.suite
    return Table(
        f"Place in the field, 1 is best (seeds: {suite.seeds}, steps: {suite.steps})",
        ["optimizer", "task", "place", "of", "95%", "average rank", "settings", "best setting"],
        rows,
        list(_notes(comparison)),
    )


def _best(comparison: "Comparison", name: str, task: str) -> str:
    searches = comparison.sources[task][name].searches(task, name)[: comparison.suite.repeats]
    setting, count = best_setting(searches)
    share = f" (in {count} of {len(searches)} searches)" if len(searches) > 1 else ""
    return captions.setting(setting) + share


def _neighbours(comparison: "Comparison") -> Table:
    overall = comparison.standings()
    shown: set[str] = set()
    for name in set(comparison.newcomers).intersection(overall.names):
        above, below = _beside(comparison, name, None)
        shown.update([name], above, below, comparison.opponents(name).values())
    rows: list[list[Value]] = [
        [overall.place[name], name, _rank(comparison, name, None), comparison.settings_tried(name)]
        for name in overall.names
        if name in shown
    ]
    return Table("Neighbours overall", ["place", "optimizer", "average rank", "settings"], rows)


def _records(comparison: "Comparison") -> Table:
    found = {pair: comparison.opponents(*pair) for pair in _placed(comparison)}
    roles = list(dict.fromkeys(role for held in found.values() for role in held))

    def record(name: str, task: str | None, role: str) -> str | None:
        if (other := found[name, task].get(role)) is None:
            return None
        counts = " / ".join(map(str, comparison.record(name, other, task)))
        return counts if other == role else f"{counts} ({other})"

    rows = [[n, t or "overall", *(record(n, t, role) for role in roles)] for n, t in found]
    header = ["optimizer", "task", *(f"against {role}" for role in roles)]
    return Table("Seeds won / tied / lost", header, rows if roles else [])


def _notes(comparison: "Comparison") -> Iterator[str]:
    anywhere = next(iter(comparison.sources[comparison.tasks[0]].values()))
    yield captions.uncertainty(anywhere, comparison.standings(comparison.tasks[0]))
    for name, untuned in comparison.untuned.items():
        if untuned:
            yield f"{name}: not tuned: {captions.setting(as_setting(untuned))}"
        on_tasks = collections.defaultdict(list)
        for task in comparison.tasks:
            for remark in _remarks(comparison, name, task):
                on_tasks[remark].append(task)
        for remark, tasks in on_tasks.items():
            where = "" if tasks == comparison.tasks else f" on {', '.join(tasks)}"
            yield f"{name}{where}: {remark}"
    for task, held in comparison.sources.items():
        if missing := [name for name, results in held.items() if name not in results.cells(task)]:
            yield f"{task}: not finished, so not ranked: {', '.join(missing)}"


def _remarks(comparison: "Comparison", name: str, task: str) -> Iterator[str]:
    results = comparison.sources[task][name]
    if (cell := results.cells(task).get(name)) is None:
        return
    if cell.skipped:
        yield f"skipped, so it has no overall place: it {cell.skipped}"
        return
    if fixed := results.manifest.optimizers[name].details["fixed"]:
        yield f"fixed: {captions.setting(as_setting(fixed))}"
    yield f"{cell.engine} engine" + (f", since {cell.why_eager}" if cell.why_eager else "")
    yield from (t for kind, t in flags.flags(results, task).get(name, {}).items() if kind != "twin")
    others = [other for other in comparison.standings(task).names if other != name]
    if ties := [o for o in others if comparison.record(name, o, task)[::2] == (0, 0)]:
        yield f"ties on every seed with {', '.join(ties)}"
