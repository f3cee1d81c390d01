"""Run what docs/findings.md needs beyond the published suites, and write results/study/.

python scripts/study.py [NAME ...] [--out DIR] [--jobs N]

The same command resumes. `python scripts/publish.py tables` then rewrites the findings' tables.
"""

import argparse
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import optimizerbench as ob
from optimizerbench import ranking
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.plan import Cell
from optimizerbench.ranking import Standings
from optimizerbench.report import effects
from optimizerbench.results import Results
from optimizerbench.suite import Suite, read_suite
from optimizerbench.tools.compare.stored import contestant_of, tasks_of

RESULTS = Path(__file__).resolve().parents[1] / "results"
FORMS = {
    "plain": ("esgd", "evaluated"),
    "antithetic": ("esgd-antithetic", "evaluated"),
    "master": ("esgd", "master"),
    "antithetic master": ("esgd-antithetic", "master"),
}
"""Readings of ESGD: the entry, and where its loss is measured."""

Rows = Iterator[dict[str, Any]]


class Variant(NamedTuple):
    """A built-in suite on Ackley, with some keys replaced."""

    change: str
    suite: str
    keys: Mapping[str, Any]


_EAGER_SEEDS = 5
_WHOLE = {"tasks": ["ackley-10k", "ackley-100k"]}
_SMALL = {
    "paper": {"tasks": ["ackley-10k"], "seeds": 20},
    "grid": {"tasks": ["ackley-10k"], "seeds": 10, "tuning": {"seeds": 1}},
}
_CHANGES = {
    "box-2": ("box ±2", {"box": (-2, 2)}),
    "box-32": ("box ±32.768", {"box": (-32.768, 32.768)}),
    "vector": ("vector offset", {"offset": "vector"}),
}
VARIANTS = {
    "paper": Variant("none", "paper", _WHOLE),
    **{
        f"paper-tie-{tie:g}": Variant(
            f"tolerance {tie:g}", "paper", _WHOLE | {"tie_tolerance": tie}
        )
        for tie in (0, 1e-3)
    },
    "grid": Variant("none", "grid", _WHOLE),
    **{
        f"{suite}-{name}": Variant(change, suite, _SMALL[suite] | keys)
        for (name, (change, keys)), suite in itertools.product(_CHANGES.items(), _SMALL)
    },
}

ON_THE_GRID = {
    "tuning": {"method": "grid", "budget": 8, "seeds": 3, "repeats": 1},
    "optimizers": [
        "all",
        # These two ignore lr.
        {
            "optimizer": "a2grad",
            "space": {
                "lr": {"tune": False},
                "beta": {"geomspace": [0.0078125, 1e4, 16]},
                "lips": [1e-3, 0.1, 10],
            },
        },
        {"optimizer": "adafactor", "fixed": {"relative_step": False}},
    ],
}


def ranked(histories: Mapping[str, np.ndarray], suite: Suite) -> Standings:
    won = ranking.beats(list(histories.values()), suite.tie_tolerance)
    return Standings(list(histories), [won], suite.repeats)


def rows_of(standings: Standings, **labels: Any) -> Rows:
    for name, rank in standings.average_rank.items():
        figures = {"place": standings.place[name], "rank": rank, "margin": standings.margin[name]}
        yield labels | {"seeds": len(standings.per_seed), "optimizer": name} | figures


def vary(variant: Variant, out: Path, jobs: int | None) -> Rows:
    """Rank each form of ESGD by itself among the article's other 61.

    They have no master weights, so their runs serve both measures.
    """
    forms = sorted({name for name, _ in FORMS.values()})
    keys = {"only": True, "jobs": jobs, **variant.keys}
    runs: dict[str, Results] = {
        "evaluated": ob.run(variant.suite, out / "field", optimizers=["article", *forms], **keys),
        "master": ob.run(variant.suite, out / "master", optimizers=forms, measure="master", **keys),
    }
    field = runs["evaluated"]
    for task in field.tasks:
        others = {n: field.histories(task, n) for n in field.optimizers if n not in forms}
        for form, (name, measure) in FORMS.items():
            standings = ranked(others | {"esgd": runs[measure].histories(task, name)}, field.suite)
            yield from rows_of(standings, task=task, form=form)


def engines(out: Path, jobs: int | None) -> Rows:
    """Rank published runs of the tasks at 10k, and the same runs made eagerly."""
    published = ob.load(RESULTS / "published" / "paper")
    suite = read_suite(published.suite, seeds=_EAGER_SEEDS)
    tasks = tasks_of(published, [task for task in published.tasks if task.endswith("-10k")])
    members = {name: contestant_of(published, name) for name in published.optimizers}
    cells = [
        Cell(suite, task, member.entry, member.space, published.searches(task.name, name))
        for task, (name, member) in itertools.product(tasks, members.items())
    ]
    sides = {"compiled": published, "eager": Experiment(cells, out, engine="eager").run(jobs)}
    for task, (engine, results) in itertools.product(tasks, sides.items()):
        histories = {name: results.histories(task.name, name)[: suite.seeds] for name in members}
        yield from rows_of(ranked(histories, suite), task=task.name, engine=engine)


def on_the_grid(out: Path, jobs: int | None) -> Rows:
    """Rank the field of `all` as the article's whole grid tunes it."""
    return ranks_of(ob.run("all", out, jobs=jobs, **ON_THE_GRID))


def ranks_of(results: Results) -> Rows:
    yield from rows_of(results.standings(), task="overall")
    for task in results.tasks:
        losses = effects.losses(results, task)
        for row in rows_of(results.standings(task), task=task):
            yield row | {"loss": losses[row["optimizer"]].value}


def main() -> None:
    others = {"engines": engines, "all-on-the-grid": on_the_grid}
    names = [*VARIANTS, *others]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"default: {' '.join(names)}")
    parser.add_argument("--out", type=Path, default=RESULTS / "study-runs", help="keeps the runs")
    parser.add_argument("--jobs", type=int, help="as for `optimizerbench run`")
    args = parser.parse_args()
    for name in set(args.names).difference(names):
        parser.error(f"there is no study named {name!r}")
    for name in args.names or names:
        if name in others:
            rows = others[name](args.out / name, args.jobs)
        else:
            rows = vary(VARIANTS[name], args.out, args.jobs)
        pd.DataFrame(rows).to_csv(path := RESULTS / "study" / f"{name}.csv", index=False)
        print(path)


if __name__ == "__main__":
    main()
