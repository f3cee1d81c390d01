"""ESGD and its relatives."""

from findings import data
from optimizerbench.report import Table, Value, effects

FAMILY = (
    *("esgd", "esgd-antithetic", "esgd-loss-scaled", "es-esgd"),
    *("es", "es-adam", "evo-adam", "sep-cma-es", "lm-ma-es"),
)


def family() -> Table:
    results = data.suite("all")
    overall = results.standings()
    each = [
        (results.standings(task).place, effects.losses(results, task)) for task in results.tasks
    ]
    rows: list[list[Value]] = [
        [name, overall.place[name], *(f"{at[name]} ({loss[name].value:.2g})" for at, loss in each)]
        for name in (*FAMILY, "sgd", "adam")
    ]
    title = f"Places among {len(overall.names)}, with the median final loss:"
    return Table(title, ["optimizer", "overall", *results.tasks], rows)


def duels() -> Table:
    results, rows = data.suite("all"), []
    pairs = [(name, "esgd") for name in FAMILY[1:4]] + [("evo-adam", "es-adam"), ("esgd", "sgd")]
    for pair in pairs:
        won = [results.beats(task, pair).sum(0) for task in results.tasks]
        rows.append([" against ".join(pair), *(f"{w[0, 1]} / {w[1, 0]}" for w in won)])
    return Table("Seeds won / lost, of 100:", ["pair", *results.tasks], rows)
