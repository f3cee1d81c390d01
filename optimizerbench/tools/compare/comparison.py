"""What `compare` returns: the placings as tables and as JSON."""

import collections
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from optimizerbench.records import as_setting
from optimizerbench.report import Amount, Table, Value, captions
from optimizerbench.report.tables import best_setting
from optimizerbench.tools.compare.placings import Placings

_NEIGHBOURS = 2  # on each side


class Comparison(Placings):
    """The verdict on one kind of task. Printing it gives the tables."""

    train: "Comparison | None" = None
    """The verdict on the training tasks, where this one is on functions."""

    def as_json(self) -> dict[str, Any]:
        """Return `tasks` and `overall` as in ranking.json, and the `newcomers` in detail."""
        newcomers: dict[str, Any] = {
            name: {"tasks": {}, "overall": None, "untuned": dict(untuned)}
            for name, untuned in self.untuned.items()
        }
        for name, task in _placed(self):
            if task is None:
                newcomers[name]["overall"] = _standing(self, name, None)
            else:
                results = self.sources[task][name]
                newcomers[name]["tasks"][task] = _standing(self, name, task) | {
                    "best_settings": list(map(dict, results.winners(task, name))),
                    "engine": results.cell(task, name).engine,
                }
        return {
            "seeds": self.suite.seeds,
            "steps": self.suite.steps,
            "newcomers": newcomers,
            "tasks": {task: _ranking(self, task) for task in self.tasks},
            "overall": _ranking(self, None),
            "notes": list(_notes(self)),
            **({"train": self.train.as_json()} if self.train else {}),
        }

    def render(self, form: str = "table") -> str:
        """Return the text in `table`, `json`, `csv`, `markdown` or `latex` form."""
        if form == "json":
            return json.dumps(self.as_json(), indent=2)
        places = _places(self)
        if form == "csv":  # It holds only one table.
            more = _places(self.train, "train").rows if self.train else []
            return dataclasses.replace(places, rows=[*places.rows, *more]).render(form)
        others = (table for table in (_neighbours(self), _records(self)) if table.rows)
        text = "\n\n".join(table.render(form) for table in (places, *others))
        return f"{text}\n\n{self.train.render(form)}" if self.train else text

    def __repr__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")


def _ranking(placings: Placings, task: str | None) -> dict[str, Any]:
    standings = placings.standings(task)
    tried = {name: placings.settings_tried(name, task) for name in standings.names}
    return standings.as_json() | {"settings_tried": tried}


def _standing(placings: Placings, name: str, task: str | None) -> dict[str, Any]:
    standings = placings.standings(task)
    above, below = _beside(placings, name, task)
    keys = ("optimizer", "wins", "ties", "losses")
    return {
        "place": standings.place[name],
        "place_interval": placings.places(name, task),
        "of": len(standings.names),
        "average_rank": standings.average_rank[name],
        "interval": standings.interval(name),
        "settings_tried": placings.settings_tried(name, task),
        "above": above,
        "below": below,
        "record": {
            role: dict(zip(keys, (other, *placings.record(name, other, task)), strict=True))
            for role, other in placings.opponents(name, task).items()
        },
    }


def _placed(placings: Placings) -> Iterator[tuple[str, str | None]]:
    for name in placings.newcomers:
        for task in (*placings.tasks, None):
            if name in placings.standings(task).names:
                yield name, task


def _beside(placings: Placings, name: str, task: str | None) -> tuple[list[str], list[str]]:
    names = placings.standings(task).names
    index = names.index(name)
    return names[max(0, index - _NEIGHBOURS) : index], names[index + 1 : index + 1 + _NEIGHBOURS]


def _rank(placings: Placings, name: str, task: str | None) -> Amount:
    standings = placings.standings(task)
    return Amount(standings.average_rank[name], margin=standings.margin[name])


def _places(placings: Placings, overall: str = "overall") -> Table:
    rows: list[list[Value]] = []
    for name, task in _placed(placings):
        standings, span = placings.standings(task), placings.places(name, task)
        where = standings.place[name], len(standings.names), span and f"{span[0]} to {span[1]}"
        rank = _rank(placings, name, task), placings.settings_tried(name, task)
        best = "" if task is None else _best(placings, name, task)
        rows.append([name, task or overall, *where, *rank, best])
    suite, rule = placings.suite, " by final validation loss" if placings.is_training() else ""
    return Table(
        f"Place in the field{rule}, 1 is best (seeds: {suite.seeds}, steps: {suite.steps})",
        ["optimizer", "task", "place", "of", "95%", "average rank", "settings", "best setting"],
        rows,
        list(_notes(placings)),
    )


def _best(placings: Placings, name: str, task: str) -> str:
    searches = placings.cells(task)[name].searches[: placings.suite.repeats]
    setting, count = best_setting(searches)
    share = f" (in {count} of {len(searches)} searches)" if len(searches) > 1 else ""
    if count == 1 < len(searches):
        share = f" (the best of {len(searches)} searches)"
    return captions.setting(setting) + share


def _neighbours(placings: Placings) -> Table:
    overall = placings.standings()
    shown: set[str] = set()
    for name in set(placings.newcomers).intersection(overall.names):
        above, below = _beside(placings, name, None)
        shown.update([name], above, below, placings.opponents(name).values())
    rows: list[list[Value]] = [
        [overall.place[name], name, _rank(placings, name, None), placings.settings_tried(name)]
        for name in overall.names
        if name in shown
    ]
    return Table("Neighbours overall", ["place", "optimizer", "average rank", "settings"], rows)


def _records(placings: Placings) -> Table:
    found = {pair: placings.opponents(*pair) for pair in _placed(placings)}
    roles = list(dict.fromkeys(role for held in found.values() for role in held))

    def record(name: str, task: str | None, role: str) -> str | None:
        if (other := found[name, task].get(role)) is None:
            return None
        counts = " / ".join(map(str, placings.record(name, other, task)))
        return counts if other == role else f"{counts} ({other})"

    rows = [[n, t or "overall", *(record(n, t, role) for role in roles)] for n, t in found]
    header = ["optimizer", "task", *(f"against {role}" for role in roles)]
    return Table("Seeds won / tied / lost", header, rows if roles else [])


def _notes(placings: Placings) -> Iterator[str]:
    any_source = next(iter(placings.sources[placings.tasks[0]].values()))
    yield captions.uncertainty(any_source, placings.standings(placings.tasks[0]))
    for name, untuned in placings.untuned.items():
        if untuned:
            yield f"{name}: not tuned: {captions.setting(as_setting(untuned))}"
        on_tasks = collections.defaultdict(list)
        for task in placings.tasks:
            for remark in _remarks(placings, name, task):
                on_tasks[remark].append(task)
        for remark, tasks in on_tasks.items():
            where = "" if tasks == placings.tasks else f" on {', '.join(tasks)}"
            yield f"{name}{where}: {remark}"
    for task, held in placings.sources.items():
        if missing := [name for name in held if name not in placings.cells(task)]:
            yield f"{task}: not finished, so not ranked: {', '.join(missing)}"


def _remarks(placings: Placings, name: str, task: str) -> Iterator[str]:
    results = placings.sources[task][name]
    if (cell := placings.cells(task).get(name)) is None:
        return
    if cell.skipped:
        yield f"skipped, so it has no overall place: it {cell.skipped}"
        return
    if (name, task) in placings.idle_rules:
        yield "its rule for matrices never runs on one vector, so this place says nothing of it"
    if fixed := results.manifest.optimizers[name].details["fixed"]:
        yield f"fixed: {captions.setting(as_setting(fixed))}"
    yield f"{cell.engine} engine" + (f", since {cell.why_eager}" if cell.why_eager else "")
    yield from (t for kind, t in results.flags(task).get(name, {}).items() if kind != "twin")
    others = [other for other in placings.standings(task).names if other != name]
    if ties := [o for o in others if not placings.beats(task, [name, o]).any()]:
        yield f"ties on every seed with {', '.join(ties)}"
