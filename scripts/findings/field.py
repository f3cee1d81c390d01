"""The leaderboards, and how they were made."""

import pandas as pd

from findings import data
from optimizerbench.report import Amount, Table, Value, effects
from optimizerbench.report.tables import level_places
from optimizerbench.results import Published
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.results.views import Quantity

_KNOWN = ("adamw", "muon", "sgd", "esgd")


def _shown(count: int) -> list[str]:
    names = data.suite("all").standings().names
    return [name for index, name in enumerate(names) if index < count or name in _KNOWN]


def leaders() -> Table:
    results = data.suite("all")
    overall = results.standings()
    rows: list[list[Value]] = [
        [overall.place[name], name, data.rank(overall, name), level_places(overall, name)]
        for name in _shown(5)
    ]
    title = (
        f"{len(overall.names)} optimizers on the four functions, over {results.suite.seeds} seeds:"
    )
    return Table(title, ["place", "optimizer", "average rank", "level with"], rows)


def functions() -> Table:
    results = data.suite("all")
    overall, rows = results.standings(), []
    losses = [effects.losses(results, task) for task in results.tasks]
    for name in _shown(10):
        time, state = effects.overall_cost(results, name)
        figures = [Amount(each[name].value, ".2g", words=each[name].words) for each in losses]
        figures += [Amount(each.value, ".1f", unit="×") for each in (time, state)]
        rank = data.rank(overall, name), level_places(overall, name)
        rows.append([overall.place[name], name, *rank, *figures])
    header = ["place", "optimizer", "average rank", "level with", *results.tasks, "time", "state"]
    title = "Median final losses, and the cost of an update as a multiple of AdamW's:"
    return Table(title, header, rows)


def grid_and_search(task: str = "overall") -> pd.DataFrame:
    """Return each optimizer's `place`, `rank` and `loss` on the grid, and the same with `_fair`."""
    results, on_grid = data.suite("all"), data.study("all-on-the-grid")
    standings = results.standings(None if task == "overall" else task)
    both = on_grid[on_grid.task == task].assign(
        place_fair=pd.Series(standings.place), rank_fair=pd.Series(standings.average_rank)
    )
    if task != "overall":
        both["loss_fair"] = pd.Series(
            {n: x.value for n, x in effects.losses(results, task).items()}
        )
    return both.drop("flashadamw")  # Its runs on the grid come from a faulty kernel.


def grid() -> Table:
    rows: list[list[Value]] = []
    for task in ("overall", *data.suite("all").tasks):
        both = grid_and_search(task)
        gains = both.place - both.place_fair
        rho = data.agreement(both["rank"], both.rank_fair)
        ends = (f"{name} {gains[name]:+}" for name in (gains.idxmax(), gains.idxmin()))
        losses: list[Value] = [None, None]
        if task != "overall":
            pairs = (both.loss_fair, both.loss), (both.loss, both.loss_fair)
            losses = [int((one < other / 2).sum()) for one, other in pairs]
        rows.append([task, rho, int(gains.abs().median()), *ends, *losses])
    header = ["task", "ρ", "median move", "largest gain", "largest fall"]
    title = f"From the grid to the adaptive search, in places, for {len(both)} optimizers:"
    return Table(title, [*header, "loss halved", "loss doubled"], rows)


def twins() -> Table:
    results = data.suite("all")
    firsts = [results.measure(task, Quantity("twins")) for task in results.tasks]
    groups: dict[tuple[int, ...], list[str]] = {}
    for name, *first in zip(results.ranked(results.tasks[0]), *firsts, strict=True):
        groups.setdefault(tuple(first), []).append(name)
    place = results.standings().place
    twins = sorted((place[g[0]], ", ".join(g)) for g in groups.values() if len(g) > 1)
    return Table("Equal on every seed of all four tasks:", ["place", "twins"], twins)


def provenance() -> Table:
    rows: list[list[Value]] = []
    machines: dict[str, list[str]] = {}
    for folder in shipped_suites().values():
        results = Published(folder)
        about, versions = results.provenance, results.manifest.versions
        rows.append([folder.name, about.command, about.commit[:7], about.time])
        software = ", ".join(f"{name} {release}" for name, release in versions.items())
        machines.setdefault(f"{about.hardware}; {software}", []).append(folder.name)
    notes = [f"{', '.join(names)}: {machine}." for machine, names in machines.items()]
    return Table("", ["suite", "command", "commit", "time"], rows, notes)
