"""ESGD and its relatives."""

import numpy as np

from findings import data
from optimizerbench.report import Table, Value
from optimizerbench.results.views import Quantity

FAMILY = (
    *("esgd", "esgd-antithetic", "esgd-loss-scaled", "es-esgd"),
    *("es", "es-adam", "evo-adam", "sep-cma-es", "lm-ma-es"),
)


def family() -> Table:
    results = data.suite("all")
    each, overall = [results.standings(task) for task in results.tasks], results.standings()
    ends = [results.measure(task, Quantity("ends", results.suite.steps)) for task in results.tasks]

    def cell(index: int, name: str) -> str:
        loss = np.median(ends[index][results.ranked(results.tasks[index]).index(name), :, 0])
        return f"{each[index].place[name]} ({loss:.2g})"

    rows: list[list[Value]] = [
        [name, overall.place[name], *(cell(index, name) for index in range(len(each)))]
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
