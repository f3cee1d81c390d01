"""Measure how fair and how good the adaptive search is, for docs/tuning.md.

python scripts/study_search.py STUDY SUITE [--optimizers a,b] [--tasks t,u] [--steps N] [--seeds N]
                               [--repeats N] [--experiments N] [--engine E] [--out DIR] [--jobs N]

The suite gives the protocol, and the flags make it smaller. The same command resumes.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from scipy import stats
from study import RESULTS

import optimizerbench as ob
from optimizerbench import engine, ranking
from optimizerbench.cli.run import names
from optimizerbench.experiment import scales, sweep
from optimizerbench.experiment.plan import Cell, plan
from optimizerbench.experiment.search import TPE_OPTIONS
from optimizerbench.field.space import Axis
from optimizerbench.ranking import Standings
from optimizerbench.ranking.statistics import LEVEL
from optimizerbench.results import Results, evaluation_runs
from optimizerbench.results.store import Choice, Runs, Search, Store
from optimizerbench.suite import Suite, read_suite

COPIES = [f"{Path(__file__).parent}/scaled_adam.py:{c}" for c in ("Smaller", "Shifted", "Larger")]
GAP = 0.1
Lines = Iterator[str]


def run(suite: Suite, args: argparse.Namespace, experiments: int = 1) -> Results:
    """Run a suite several times over, each time with seeds and searches of its own."""
    keys = {"seeds": experiments * suite.seeds, "tuning": {"repeats": experiments * suite.repeats}}
    return ob.run(suite, args.out, only=True, jobs=args.jobs, engine=args.engine, **keys)


def each_experiment(results: Results, tasks: list[str], repeats: int) -> Iterator[Standings]:
    ran = results.select(tasks).standings().names
    experiment = np.arange(results.suite.seeds) % results.suite.repeats // repeats
    won = [results.beats(task, ran) for task in tasks]
    for index in np.unique(experiment):
        yield Standings(ran, [each[experiment == index] for each in won], repeats)


def endings(results: Results) -> Lines:
    cells = [(task, name) for task in results.tasks for name in results.ranked(task)]
    flags = {task: results.flags(task) for task in results.tasks}
    for kind in ("edge", "diverged", "failed"):
        found = [(t, n) for t, n in cells if kind in flags[t].get(n, ())]
        yield f"{kind}: {len(found)} of {len(cells)} cells"
        yield from (f"  {name} on {task}: {flags[task][name][kind]}" for task, name in found)


def copies(suite: Suite, args: argparse.Namespace) -> Lines:
    """How often an uncorrected test parts Adam and its copies, which a good search makes equal."""
    training = any(ob.get_task(task).anatomy for task in suite.tasks)
    suite = read_suite(suite, optimizers=["adam", *COPIES, *([] if training else ["adamw"])])
    results = run(suite, args, args.experiments)
    parted: dict[tuple[str, ...], list[bool]] = {}
    for task in results.tasks:
        for standings in each_experiment(results, [task], suite.repeats):
            for (a, one), (b, other) in itertools.combinations(enumerate(standings.names), 2):
                pair = tuple(sorted((one, other)))
                if "adamw" not in pair or "adam" in pair:  # The rest would count twice.
                    parted.setdefault(pair, []).append(standings.uncorrected[a, b] < LEVEL)
    every = np.concatenate(list(parted.values()))
    yield f"parted: {every.sum()} of {len(every)} pairs ({every.mean():.1%})"
    yield from (f"  {' and '.join(pair)}: {sum(p)} of {len(p)}" for pair, p in parted.items())
    yield f"over all the searches: {ob.table_of(results)}"
    yield from endings(results)


def twice(suite: Suite, args: argparse.Namespace) -> Lines:
    """Whether an optimizer's rank is the same, within its interval, when all is done again."""
    results = run(suite, args, 2)
    both = list(each_experiment(results, results.tasks, suite.repeats))
    within = 0
    for name in both[0].names:
        ranks = (s.per_seed[:, s.names.index(name)].reshape(-1, suite.repeats) for s in both)
        first, second = (each.mean(0) for each in ranks)
        same = first.mean() == second.mean()
        within += same or stats.ttest_ind(first, second, equal_var=False).pvalue >= LEVEL
    margin = np.median([margin for standings in both for margin in standings.margin.values()])
    yield f"differences within their 95% interval: {within} of {len(both[0].names)}"
    yield f"median interval: ±{margin:.2f} ranks of {len(both[0].names)}"
    yield from endings(results)


def once(suite: Suite, args: argparse.Namespace) -> Lines:
    """Where the searches end, and on training tasks whether clear gaps are told apart."""
    results = run(suite, args)
    for task in filter(results.is_training, results.tasks):
        standings = results.standings(task)
        finals = np.array([results.validation(task, name)[:, -1] for name in standings.names])
        losses = finals.mean(1)
        clear = losses[:, None] >= losses + GAP
        np.fill_diagonal(clear, False)
        apart = (standings.p_values[clear] < LEVEL).sum()
        yield f"{task}: {apart} of {clear.sum()} pairs that differ by {GAP} are told apart"
        yield f"  their uncorrected p values: {np.sort(standings.uncorrected[clear]).round(4)}"
        for name, own in zip(standings.names, finals, strict=True):
            searches = own.reshape(-1, suite.repeats).mean(0).round(3)
            rank = f"{standings.average_rank[name]:.1f} ±{standings.margin[name]:.1f}"
            yield f"  {name}: rank {rank}, loss {own.mean():.3f}, by search {searches}"
    yield from endings(results)


def _bounds(axis: Axis) -> tuple[float, float]:
    """Optuna needs bounds: the widest first round of step sizes, and what moves usually reach."""
    start = scales.start(axis)
    usual = {"step size": (start - 8, start + 8), "scale": (start - 2, start + 2)}
    usual |= {"": scales.limits(axis), "weight decay": (scales.NO_DECAY - 1, 0)}
    return usual.get(axis.kind, (-4, 0))


def with_optuna(method: str, cell: Cell, repeat: int, tried: sweep.Tried) -> sweep.Searcher:
    space, budget = cell.searched, cell.suite.tuning.budget
    first = budget if method == "random" else min(10, budget // 2)  # These are random draws.
    sampler = optuna.samplers.TPESampler(n_startup_trials=first, seed=repeat, **TPE_OPTIONS)
    study = optuna.create_study(sampler=sampler)
    for size in [first] + [1] * (budget - first):
        trials = [study.ask() for _ in range(size)]
        values = (
            [scales.value(a, trial.suggest_float(a.name, *_bounds(a))) for a in space.axes]
            for trial in trials
        )
        settings = list(map(space.setting_of, values))
        yield dict.fromkeys(settings, 0)
        for trial, setting in zip(trials, settings, strict=True):
            study.tell(trial, float(ranking.mean_log_loss(tried.losses[setting])))
    outcomes = tried.outcomes()
    return Search(winner=dict(min(outcomes, key=outcomes.__getitem__)))


def tuned_losses(method: str, cell: Cell, runs: Runs, asked: str) -> np.ndarray:
    chosen = runs.choice() or Choice(
        *engine.choose_engine(asked, cell.sample, cell.planned(), "cpu")
    )

    def compute(pairs: Any) -> None:
        if missing := runs.missing(pairs):
            results = engine.compute([cell.run(*pair) for pair in missing], chosen.engine, "cpu")
            runs.add(missing, results, chosen)

    def work() -> Iterator[Any]:
        tried = {repeat: sweep.Tried(cell) for repeat in range(cell.suite.repeats)}
        searchers = {
            repeat: sweep.searcher(cell, repeat, own)
            if method == "adaptive"
            else with_optuna(method, cell, repeat, own)
            for repeat, own in tried.items()
        }
        searches = yield from sweep.together(cell, runs, searchers, tried)
        yield evaluation_runs(searches, cell.suite.seeds)

    for pairs in work():
        compute(pairs)
    return sweep.measured(cell, runs, pairs)


def samplers(suite: Suite, args: argparse.Namespace) -> Lines:
    """On how many evaluation seeds the search's winner beats that of one of Optuna's samplers."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    methods, shares = ("adaptive", "random", "tpe"), []
    for cell in (cell for cell in plan(suite) if not cell.skipped):
        runs = Store(args.out).runs(cell.key)
        losses = [tuned_losses(method, cell, runs, args.engine) for method in methods]
        shares.append(Standings(methods, [ranking.beats(losses, suite.tie_tolerance)]))
        wins = _wins(shares[-1])
        yield f"  {cell.entry.name} on {cell.task.name}: {wins[0]:.0%}, {wins[1]:.0%}"
    for method, own in zip(methods[1:], np.transpose(list(map(_wins, shares))), strict=True):
        margin = stats.t.isf(LEVEL / 2, len(own) - 1) * stats.sem(own)
        yield f"against {method}: {own.mean():.0%} ±{margin:.0%} of seeds, over {len(own)} cells"


def _wins(standings: Standings) -> list[float]:
    row = standings.wins[standings.names.index("adaptive")]
    return [row[standings.names.index(other)] for other in ("random", "tpe")]


def main() -> None:
    studies = {f.__name__: f for f in (copies, twice, once, samplers)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("suite")
    for flag in ("--optimizers", "--tasks"):
        parser.add_argument(flag, type=names)
    for flag in ("--steps", "--seeds", "--repeats", "--jobs"):
        parser.add_argument(flag, type=int)
    parser.add_argument("--experiments", type=int, default=8, help="of `copies`")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--out", type=Path, default=RESULTS / "study-runs", help="keeps the runs")
    args = parser.parse_args()
    args.out = args.out / f"{args.study}-{Path(args.suite).stem}"
    keys = {key: getattr(args, key) for key in ("optimizers", "tasks", "steps", "seeds")}
    suite = read_suite(args.suite, tuning=args.repeats and {"repeats": args.repeats}, **keys)
    if suite.seeds % suite.repeats:
        parser.error(f"{suite.seeds} seeds cannot be shared evenly by {suite.repeats} searches")
    for line in studies[args.study](suite, args):
        print(line, flush=True)


if __name__ == "__main__":
    main()
