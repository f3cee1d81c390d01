"""The tables in the manual that are computed from results/. publish.py writes them.

A page holds each one between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from study import FORMS, RESULTS, VARIANTS

import optimizerbench as ob
from optimizerbench.ranking import Standings, statistics
from optimizerbench.report import Amount, Table, Value
from optimizerbench.results import Published, Results
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.results.views import Quantity

_PAGES = ("README.md", "docs/findings.md", "results/README.md")
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)
_ACKLEY = ("ackley-10k", "ackley-100k")
_TUNING = {"paper": "8 random", "grid": "grid"}
_FAMILY = (
    *("esgd", "esgd-antithetic", "esgd-loss-scaled", "es-esgd"),
    *("es", "es-adam", "evo-adam", "sep-cma-es", "lm-ma-es"),
)


def pages() -> Iterator[tuple[Path, str]]:
    """Yield each page with its tables computed anew."""
    for path in (RESULTS.parent / page for page in _PAGES):
        yield path, _BLOCK.sub(_filled, path.read_text("utf-8"))


def _filled(block: re.Match[str]) -> str:
    return f"{block[1]}\n{_TABLES[block[2]]().render('markdown')}\n\n{block[3]}"


@functools.cache
def _suite(name: str) -> Results:
    return ob.load(RESULTS / "published" / name)


def _study(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / "study" / f"{name}.csv", index_col="optimizer")


def _rank(standings: Standings, name: str) -> Amount:
    return Amount(standings.average_rank[name], ".1f", standings.margin[name])


def _agreement(a: Mapping[str, float], b: Mapping[str, float], spec: str = ".2f") -> Amount:
    return Amount(statistics.agreement(dict(a), dict(b)), spec)


def _leaders() -> Table:
    results = _suite("all")
    overall = results.standings()
    rows: list[list[Value]] = [
        [overall.place[name], name, _rank(overall, name), results.settings_tried(name)]
        for index, name in enumerate(overall.names)
        if index < 5 or name in ("adam", "sgd", "esgd")
    ]
    title = f"{len(overall.names)} optimizers on four tasks at 10k, over 100 seeds:"
    return Table(title, ["place", "optimizer", "average rank", "settings tried"], rows)


def _suites() -> Table:
    rows: list[list[Value]] = []
    for name in ("paper", "grid", "all"):
        overall = _suite(name).standings()
        first = ", ".join(f"{n} {_rank(overall, n)}" for n in overall.names[:3])
        places = (overall.place[n] for n in ("adam", "sgd", "esgd"))
        rows.append([name, len(overall.names), first, *places])
    header = ["suite", "ranked", "first three, with their average ranks", "adam", "sgd", "esgd"]
    return Table("Overall places:", header, rows)


def _provenance() -> Table:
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


def _article() -> Table:
    theirs = _study("article").average_rank.sort_values(ascending=False, kind="stable")
    ours = {
        f"{suite} {task.partition('-')[2]}": _suite(suite).standings(task)
        for suite in _TUNING
        for task in _ACKLEY
    }
    rows: list[list[Value]] = [
        [name, Amount(rank), *(_rank(standings, name) for standings in ours.values())]
        for name, rank in theirs.items()
    ]
    return Table("Average rank on Ackley, from 0 to 61:", ["optimizer", "article", *ours], rows)


def _variants() -> Table:
    theirs, rows = _study("article").average_rank, []
    for name, variant in VARIANTS.items():
        for task, ranks in _study(name).groupby("task", sort=False):
            plain, esgd = ranks[ranks.form == "plain"], ranks.loc["esgd"].set_index("form")
            rank = Amount(esgd["rank"]["plain"], ".1f", esgd.margin["plain"])
            where = variant.change, _TUNING[variant.suite], str(task).partition("-")[2]
            places = (int(esgd.place[form]) for form in FORMS)
            rest = int(plain.place["sgd"]), plain.index[0], _agreement(theirs, plain["rank"])
            rows.append([*where, int(esgd.seeds["plain"]), rank, *places, *rest])
    header = ["change", "tuning", "d", "seeds", "ESGD's rank", *FORMS, "SGD", "first", "ρ"]
    return Table("Places among 62 on Ackley:", header, rows)


def _family() -> Table:
    results = _suite("all")
    each, overall = [results.standings(task) for task in results.tasks], results.standings()
    ends = [results.measure(task, Quantity("ends", results.suite.steps)) for task in results.tasks]

    def cell(index: int, name: str) -> str:
        loss = np.median(ends[index][results.ranked(results.tasks[index]).index(name), :, 0])
        return f"{each[index].place[name]} ({loss:.2g})"

    rows: list[list[Value]] = [
        [name, overall.place[name], *(cell(index, name) for index in range(len(each)))]
        for name in (*_FAMILY, "sgd", "adam")
    ]
    title = f"Places among {len(overall.names)}, with the median final loss:"
    return Table(title, ["optimizer", "overall", *results.tasks], rows)


def _duels() -> Table:
    results, rows = _suite("all"), []
    pairs = [(name, "esgd") for name in _FAMILY[1:4]] + [("evo-adam", "es-adam"), ("esgd", "sgd")]
    for pair in pairs:
        won = [results.beats(task, pair).sum(0) for task in results.tasks]
        rows.append([" against ".join(pair), *(f"{w[0, 1]} / {w[1, 0]}" for w in won)])
    return Table("Seeds won / lost, of 100:", ["pair", *results.tasks], rows)


def _transfer() -> Table:
    results = _suite("transfer")
    before = _suite("all").standings(among=results.optimizers)
    each = {task: results.standings(task) for task in results.tasks}
    rows: list[list[Value]] = [
        [name, *(standings.place.get(name) for standings in (before, *each.values()))]
        for name in before.names
    ]
    rows.append(
        ["ρ", None, *(_agreement(before.average_rank, s.average_rank) for s in each.values())]
    )
    return Table(f"Places among these {len(before.names)}:", ["optimizer", "all", *each], rows)


def _twins() -> Table:
    results = _suite("all")
    firsts = [results.measure(task, Quantity("twins")) for task in results.tasks]
    groups: dict[tuple[int, ...], list[str]] = {}
    for name, *first in zip(results.ranked(results.tasks[0]), *firsts, strict=True):
        groups.setdefault(tuple(first), []).append(name)
    place = results.standings().place
    twins = sorted((place[g[0]], ", ".join(g)) for g in groups.values() if len(g) > 1)
    return Table("Equal on every seed of all four tasks:", ["place", "twins"], twins)


def _engines() -> Table:
    ranks = _study("engines").pivot_table("rank", ["task", "optimizer"], "engine", sort=False)
    scopes = {task: ranks.loc[task] for task in ranks.index.unique("task")}
    rows: list[list[Value]] = []
    for scope, both in (scopes | {"overall": ranks.groupby("optimizer").mean()}).items():
        moves = (both.eager - both.compiled).abs()
        most = f"{moves.max():.1f} ({moves.idxmax()})"
        rho = _agreement(both.eager, both.compiled, ".3f")
        rows.append([scope, Amount(moves.median()), Amount(moves.mean()), most, rho])
    header = ["task", "median", "mean", "largest", "ρ"]
    return Table("Change in average rank, on a scale from 0 to 61:", header, rows)


_TABLES: dict[str, Callable[[], Table]] = {
    "leaders": _leaders,
    "suites": _suites,
    "provenance": _provenance,
    "article": _article,
    "variants": _variants,
    "family": _family,
    "duels": _duels,
    "transfer": _transfer,
    "twins": _twins,
    "engines": _engines,
}
