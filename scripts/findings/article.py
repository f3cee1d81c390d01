"""The article's protocol, and the studies of it."""

from study import FORMS, VARIANTS

from findings import data
from optimizerbench.report import Amount, Table, Value

_ACKLEY = ("ackley-10k", "ackley-100k")
_TUNING = {"paper": "8 random", "grid": "grid"}


def suites() -> Table:
    rows: list[list[Value]] = []
    for name in _TUNING:
        overall = data.suite(name).standings()
        first = ", ".join(f"{n} {data.rank(overall, n)}" for n in overall.names[:3])
        places = (overall.place[n] for n in ("adam", "sgd", "esgd"))
        rows.append([name, len(overall.names), first, *places])
    header = ["suite", "ranked", "first three, with their average ranks", "adam", "sgd", "esgd"]
    return Table("Overall places:", header, rows)


def article() -> Table:
    theirs = data.study("article").average_rank.sort_values(ascending=False, kind="stable")
    ours = {
        f"{suite} {task.partition('-')[2]}": data.suite(suite).standings(task)
        for suite in _TUNING
        for task in _ACKLEY
    }
    rows: list[list[Value]] = [
        [name, Amount(rank), *(data.rank(standings, name) for standings in ours.values())]
        for name, rank in theirs.items()
    ]
    return Table("Average rank on Ackley, from 0 to 61:", ["optimizer", "article", *ours], rows)


def variants() -> Table:
    theirs, rows = data.study("article").average_rank, []
    for name, variant in VARIANTS.items():
        for task, ranks in data.study(name).groupby("task", sort=False):
            plain, esgd = ranks[ranks.form == "plain"], ranks.loc["esgd"].set_index("form")
            rank = Amount(esgd["rank"]["plain"], ".1f", esgd.margin["plain"])
            where = variant.change, _TUNING[variant.suite], str(task).partition("-")[2]
            places = (int(esgd.place[form]) for form in FORMS)
            rest = int(plain.place["sgd"]), plain.index[0], data.agreement(theirs, plain["rank"])
            rows.append([*where, int(esgd.seeds["plain"]), rank, *places, *rest])
    header = ["change", "tuning", "d", "seeds", "ESGD's rank", *FORMS, "SGD", "first", "ρ"]
    return Table("Places among 62 on Ackley:", header, rows)


def engines() -> Table:
    ranks = data.study("engines").pivot_table("rank", ["task", "optimizer"], "engine", sort=False)
    scopes = {task: ranks.loc[task] for task in ranks.index.unique("task")}
    rows: list[list[Value]] = []
    for scope, both in (scopes | {"overall": ranks.groupby("optimizer").mean()}).items():
        moves = (both.eager - both.compiled).abs()
        most = f"{moves.max():.1f} ({moves.idxmax()})"
        rho = data.agreement(both.eager, both.compiled, ".3f")
        rows.append([scope, Amount(moves.median()), Amount(moves.mean()), most, rho])
    header = ["task", "median", "mean", "largest", "ρ"]
    return Table("Change in average rank, on a scale from 0 to 61:", header, rows)
