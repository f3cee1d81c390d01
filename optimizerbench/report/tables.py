"""The tables that `rank` prints. Each takes the results on one kind of task, and a `Query`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from optimizerbench.errors import unknown
from optimizerbench.ranking import Standings, statistics
from optimizerbench.report import captions, effect_tables, effects, notes, plotdata
from optimizerbench.report.query import Query, in_order
from optimizerbench.report.table import Amount, Table, Value
from optimizerbench.results import Results, views
from optimizerbench.results.flags import KINDS
from optimizerbench.results.searches import best_setting

Success = tuple[Amount, Amount | None]
"""The share of seeds that reach a target, and the evaluations that it took them."""
_MOST_SPANS = 4


def table_of(results: Results, name: str = "ranks", **query: Any) -> Table:
    """Return one of `TABLES`. The keywords are those of `Query`."""
    if name not in TABLES:
        raise unknown("table", name, TABLES)
    asked = Query(**query)
    results.check_optimizers(asked.optimizers)
    if asked.target is not None:
        views.spelled(asked.target)
    parts = results.by_kind().values()
    for part in parts:
        part.view(asked.by, asked.after)
    first, *train = (TABLES[name](part, asked) for part in parts)
    if not train:
        return first
    second = replace(train[0], title=f"Training tasks: {train[0].title}")
    return replace(first, title=f"Functions: {first.title}", train=second)


def rank_cell(standings: Standings, name: str) -> Amount | None:
    if name not in standings.place:
        return None
    rank, margin = standings.average_rank[name], standings.margin[name]
    return Amount(rank, margin=margin, place=standings.place[name])


def level_places(standings: Standings, name: str) -> str | None:
    """Return the places that cannot be told apart from an optimizer, as in `3 to 7, 9`.

    Many separate spans would be wider than the rest of a table, so they are counted instead.
    """
    if name not in standings.place:
        return None
    level = set(standings.level_with(name))
    apart = {place for other, place in standings.place.items() if other not in level}
    spans = []
    places = dict.fromkeys(standings.place.values())
    for is_apart, neighbours in itertools.groupby(places, apart.__contains__):
        if not is_apart:
            first, *rest = neighbours
            spans.append(f"{first} to {rest[-1]}" if rest else str(first))
    if len(spans) > _MOST_SPANS:
        within = [standings.place[other] for other in level]
        return f"{len(within)} within {min(within)} to {max(within)}"
    return ", ".join(spans)


def _ranks(results: Results, query: Query) -> Table:
    tasks = {task: (query.standings(results, task), results.flags(task)) for task in results.tasks}
    overall = query.standings(results)
    trained = filter(results.is_training, results.ranked_tasks())
    losses = {f"{task} loss": _bare(effects.losses(results, task)) for task in trained}
    rows: list[list[Value]] = []
    used: set[str] = set()
    for name in query.shown(in_order(results, overall)):
        kinds = [k for k in KINDS if any(k in flags.get(name, ()) for _, flags in tasks.values())]
        used.update(kinds)
        start = overall.place.get(name), name, results.settings_tried(name)
        total = rank_cell(overall, name), level_places(overall, name)
        each = (rank_cell(standings, name) for standings, _ in tasks.values())
        ends = (column.get(name) for column in losses.values())
        rows.append([*start, *total, *each, *ends, "".join(kind[0].upper() for kind in kinds)])
    said = [captions.uncertainty(results, overall), captions.level_with(overall)]
    said += ["Loss: the median final validation loss."] if losses else []
    said += [captions.flag(kind) for kind in KINDS if kind in used]
    failed = [
        (task, name, flags[name]["failed"])
        for task, (_, flags) in tasks.items()
        for name in query.shown(list(flags))
        if "failed" in flags[name]
    ]
    said += [*notes.left_out(results), *notes.about(failed, results.tasks)]
    own = [f"{name} (place {overall.place[name]})" for name in results.own if name in overall.place]
    said += [f"Your own: {', '.join(own)}."] if own else []
    header = ["#", "optimizer", "settings", "overall", "level with", *tasks, *losses, "flags"]
    return Table(_title("Average rank", results, query, overall), header, rows, said)


def _bare(column: dict[str, Amount]) -> dict[str, Amount]:
    return {name: replace(amount, interval=None) for name, amount in column.items()}


def _title(what: str, results: Results, query: Query, standings: Standings) -> str:
    by, steps = results.view(query.by, query.after)
    seeds = len(standings.per_seed) if standings.names else results.suite.seeds
    if by == "validation":
        seeds = results.suite.seeds
    elif by == "mean-history":
        seeds = results.suite.seeds if steps == results.suite.steps else results.history_seeds
    training = results.is_training()
    view = f" by {captions.views_of(training)[by]}" if training or by != "history" else ""
    if by == "evaluations":
        target = views.default_target(training) if query.target is None else query.target
        view = f" by evaluations to {captions.target(target, training)}"
    return f"{what}{view}, higher is better (seeds: {seeds}, steps: {steps})"


def _settings(results: Results, query: Query) -> Table:
    rows: list[list[Value]] = []
    flags = {task: results.flags(task) for task in results.tasks}
    for name, task in _cells(results, query):
        setting, wins = best_setting(results.searches(task, name))
        tried, edge = results.cell(task, name).settings_tried, flags[task].get(name, {}).get("edge")
        rows.append([name, task, captions.setting(setting), wins, tried, edge or ""])
    header = ["optimizer", "task", "best setting", "searches won", "settings", "edge"]
    title = f"Best hyperparameters (searches: {results.suite.repeats})"
    return Table(title, header, rows)


def _cells(results: Results, query: Query) -> Iterator[tuple[str, str]]:
    names = query.rows(results)
    return ((n, task) for n in names for task in results.tasks if n in results.ranked(task))


def _success(results: Results, query: Query) -> Table:
    names = in_order(results, query.standings(results))
    training = results.is_training()
    target = views.default_target(training) if query.target is None else query.target
    if query.optimizers:
        wanted = *query.optimizers, *plotdata.baselines(training), *names[:1]
        names = [name for name in names if name in wanted]
    header, seeds = ["optimizer"], results.suite.seeds
    steps = query.after or results.suite.steps
    rows: list[list[Value]] = [[name] for name in names]
    for task in results.ranked_tasks():
        spent = results.evaluations_to(task, target)
        spent = np.where(spent <= steps, spent, 0)
        scores, seeds = success_cells(results.ranked(task), spent), spent.shape[1]
        header += [task, f"{task} evaluations"]
        for name, row in zip(names, rows, strict=True):
            row += scores.get(name, (None, None))
    goal = captions.target(target, training)
    title = f"Share of seeds that reach {goal} (seeds: {seeds}, steps: {steps})"
    return Table(title, header, rows, ["Evaluations: the median over the seeds that reach it."])


def success_cells(names: Sequence[str], spent: np.ndarray) -> dict[str, Success]:
    """Places go by the share, then by the evaluations."""
    shares = np.mean(spent > 0, axis=1)
    medians = np.ma.median(np.ma.masked_equal(spent, 0), axis=1).filled(0)
    cells: dict[str, Success] = {}
    for name, share, median in zip(names, shares.tolist(), medians.tolist(), strict=True):
        better = (shares > share) | ((shares == share) & (medians < median))
        place = 1 + int(better.sum()) if share else None
        cells[name] = Amount(share, ".0%", place=place), Amount(median, ".0f") if share else None
    return cells


class View(NamedTuple):
    name: str
    by: views.By
    after: int | None = None


def view_standings(results: Results, task: str | None = None) -> dict[View, Standings]:
    """Return the standings under each standard view, the suite's own first."""
    own, training = results.view(task=task)[0], results.is_training(task)
    named = captions.views_of(training)
    each = [View(named[by], by) for by in dict.fromkeys([own, *named])]
    if training:
        early = results.validation_steps[1:-1:2]
        each += [View(f"validation after {after}", "validation", after) for after in early]
    else:
        early = views.checkpoints(results.suite.steps)[:-1]
        each += [View(f"first {after} steps", "history", after) for after in early]
    return {view: results.standings(task, view.by, view.after) for view in each}


def _views(results: Results, query: Query) -> Table:
    each = view_standings(results)
    overall = next(iter(each.values()))
    rows: list[list[Value]] = [
        [name, *(rank_cell(standings, name) for standings in each.values())]
        for name in query.shown(overall.names)
    ]
    title = f"Overall average rank by each view, higher is better (seeds: {results.suite.seeds})"
    training = results.is_training()
    goal = captions.target(views.default_target(training), training)
    said = [captions.uncertainty(results, overall), f"The target is {goal}."]
    return Table(title, ["optimizer", *(view.name for view in each)], rows, said)


def _wins(results: Results, query: Query) -> Table:
    overall = query.standings(results)
    names, wins = query.shown(overall.names), overall.wins
    kept = [overall.names.index(name) for name in names]
    rows: list[list[Value]] = [
        [name, *(None if a == b else Amount(float(wins[a, b]), ".0%") for b in kept)]
        for a, name in zip(kept, names, strict=True)
    ]
    title = _title("Share of runs that the row wins against the column", results, query, overall)
    return Table(title, ["optimizer", *names], rows, ["A tie counts as half."])


def _groups(results: Results, query: Query) -> Table:
    overall = query.standings(results)
    rows: list[list[Value]] = [
        [overall.place[group[0]], overall.place[group[-1]], ", ".join(group)]
        for group in overall.groups
        if query.shown(group)
    ]
    title = _title("Groups that cannot be told apart in average rank", results, query, overall)
    return Table(title, ["from place", "to place", "optimizers"], rows, [captions.groups(overall)])


def _agreement(results: Results, query: Query) -> Table:
    each = {task: query.standings(results, task).average_rank for task in results.ranked_tasks()}

    def cell(a: dict[str, float], b: dict[str, float]) -> Value:
        rho = statistics.agreement(a, b)
        return None if np.isnan(rho) else Amount(round(rho, 6))

    rows = [[task, *(cell(a, b) for b in each.values())] for task, a in each.items()]
    title = "Agreement between tasks: Spearman's correlation of the average ranks"
    return Table(title, ["task", *each], rows)


def _flags(results: Results, query: Query) -> Table:
    flags = {task: results.flags(task) for task in results.tasks}
    rows: list[list[Value]] = [
        [name, task, kind, text]
        for name, task in _cells(results, query)
        for kind, text in flags[task].get(name, {}).items()
    ]
    return Table("Flags", ["optimizer", "task", "flag", "detail"], rows)


TABLES: dict[str, Callable[[Results, Query], Table]] = {
    "ranks": _ranks,
    "losses": effect_tables.losses,
    "speedup": effect_tables.speedup,
    "cost": effect_tables.cost,
    "settings": _settings,
    "success": _success,
    "views": _views,
    "wins": _wins,
    "groups": _groups,
    "agreement": _agreement,
    "flags": _flags,
}
