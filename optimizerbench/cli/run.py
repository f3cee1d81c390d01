"""Tune, run and rank a suite. The same command resumes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from optimizerbench.report import columns, notes, table_of
from optimizerbench.suite import read_suite

if TYPE_CHECKING:
    from optimizerbench.experiment.execute import Experiment


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", metavar="SUITE", help="a built-in name (see `list suites`) or a TOML file")
    add("--out", metavar="DIR", type=Path, help="the results folder (default: results/SUITE)")
    add("--optimizers", metavar="A,B", type=names, help="run these instead of the suite's")
    add("--tasks", metavar="T,U", type=names, help="run these instead of the suite's")
    add("--seeds", metavar="N", type=int, help="evaluation seeds")
    add("--steps", metavar="N", type=int, help="evaluations in a run")
    add("--jobs", metavar="N", type=int, help="workers (default: one a core or GPU; 0: none)")
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add("--engine", default="auto", help="auto (default), compiled or eager")
    add("--cluster", metavar="ADDRESS", help="compute on the workers of this Dask scheduler")
    add("--timeout", metavar="SECONDS", type=float, help="the time limit of one run")
    add("--memory", metavar="GB", type=float, help="the memory limit of one worker")
    add("--only", action="store_true", help="leave names of earlier commands out of the ranking")
    add("--dry-run", action="store_true", help="print the amount of work, and do none")


def execute(args: argparse.Namespace) -> int:
    flags = {key: getattr(args, key) for key in ("optimizers", "tasks", "seeds", "steps")}
    suite = read_suite(args.suite, **flags)

    # These import torch, which a mistake in the suite should not wait for.
    from optimizerbench.experiment.execute import Experiment
    from optimizerbench.experiment.plan import plan

    out = args.out or Path("results", Path(args.suite).stem)
    experiment = Experiment(plan(suite), out, args.device, args.engine, args.cluster, args.only)
    if args.dry_run:
        print(_work(experiment))
    else:
        print(table_of(experiment.run(args.jobs, args.timeout, args.memory)))
    return 1 if experiment.stopped else 0


def _work(experiment: "Experiment") -> str:
    totals: dict[str, list[int]] = {}
    for cell in experiment.cells:
        seeds, left = cell.suite.seeds, experiment.outstanding(cell)
        counts = 1, cell.planned() - seeds, seeds, left, left * cell.suite.steps
        so_far = totals.get(cell.task.name, [0] * len(counts))
        totals[cell.task.name] = [a + b for a, b in zip(so_far, counts, strict=True)]
    totals["total"] = [sum(column) for column in zip([0] * 5, *totals.values(), strict=True)]
    header = ["task", "optimizers", "tuning runs", "evaluation runs", "runs left", "steps left"]
    rows = [[task, *(f"{count:,}" for count in counts)] for task, counts in totals.items()]
    reasons = [(cell.task.name, cell.entry.name, cell.skipped) for cell in experiment.skipped]
    tasks = [cell.task.name for cell in (*experiment.cells, *experiment.skipped)]
    return "\n".join(
        [columns([header, *rows], "<>>>>>"), *notes.happened("skipped", reasons, tasks)]
    )
