"""What the report's choice "Compare by" changes: the standings and all that is read from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optimizerbench.ranking import Standings
from optimizerbench.report import Amount, captions, early, prices, table_of, tables
from optimizerbench.report.pagetables import worded
from optimizerbench.results import Results, views

Json = dict[str, Any]
Costs = Mapping[str, Mapping[str, Amount]]
_BEATS: dict[views.By, str] = {
    "history": "on a seed if its {loss} is lower at more evaluations",
    "final": "on a seed if its final {loss} is lower",
    "best": "on a seed if its lowest {loss} is lower",
    "mean-history": "if, averaged over the seeds, its {loss} is lower at more evaluations",
    "validation": "on a seed if its final validation loss is lower",
    "evaluations": "on a seed if it needs fewer evaluations to reach {target}",
}


def ranks(results: Results, task: str | None, costs: Costs) -> Json:
    """Return every view of a task, or of them all, and the rank over time under each rule."""
    rules = captions.views_of(results.is_training())
    each = tables.view_standings(results, task)
    return {
        "views": [_view(results, task, view, standings, costs) for view, standings in each.items()],
        "early": {by: _early(results, task, by) | {"rule": name} for by, name in rules.items()},
    }


def _view(
    results: Results, task: str | None, chosen: tables.View, standings: Standings, costs: Costs
) -> Json:
    name, by, after = chosen
    rows = [
        {
            "name": optimizer,
            "place": standings.place[optimizer],
            **_rank(standings, optimizer),
            "level": tables.level_places(standings, optimizer),
        }
        for optimizer in standings.names
    ]
    view = {
        "name": name,
        "by": by,
        "rule": _rule(results, by, after),
        "rows": rows,
        "groups": [[standings.names.index(group[0]), len(group)] for group in standings.groups],
        "wins": np.rint(100 * standings.wins).astype(int).tolist(),
        "fronts": {price: prices.unbeaten(standings, own) for price, own in costs.items()},
        "note": captions.uncertainty(results, standings),
    }
    if task is None:
        view["agreement"] = worded(table_of(results, "agreement", by=by, after=after))
    return view


def _rule(results: Results, by: views.By, after: int | None) -> str:
    training = results.is_training()
    beats = _BEATS[by].format(
        loss="training loss" if training else "loss",
        target=captions.target(views.default_target(training), training),
    )
    if by == "validation" and results.suite.aggregate == "mean-history":
        beats = beats.replace("on a seed if", "if, averaged over the seeds,")
    cut = f", with the runs cut at {after} evaluations" if after else ""
    return f"An optimizer beats another {beats}{cut}."


def _rank(standings: Standings, name: str) -> Json:
    rank = standings.average_rank[name]
    return {
        "rank": rank,
        "margin": standings.margin[name],
        "interval": standings.interval(name) or [rank, rank],
        "text": str(tables.rank_cell(standings, name)),
    }


def _early(results: Results, task: str | None, by: views.By) -> Json:
    each = early.standings(results, task, by)
    names = each[results.suite.steps].names
    return {
        "steps": list(each),
        "ranks": [[name, [_rank(one, name) for one in each.values()]] for name in names],
        "note": early.note(results, by),
    }
