"""Runs of the CMA family on a function, advanced together as one batch.

A batch's rounding depends on its size and on a run's place in it. So both follow from the run
alone, and no history depends on its company.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from optimizerbench.engine import known, methods
from optimizerbench.engine.loop import history_of, raise_if_machines_fault, status
from optimizerbench.engine.losses.function import CompiledFunction
from optimizerbench.optim.cma import CMAES
from optimizerbench.optim.stacking import stacked
from optimizerbench.optim.strategy import Strategy, default_population
from optimizerbench.records import Result, Run, digest
from optimizerbench.task.generators import seeded
from optimizerbench.usercode import source

_MOST_RUNS, _MOST_NUMBERS = 16, 100_000
"""In a batch. Beyond that the arithmetic outweighs the calls, and empty places cost too much."""


def goes_together(run: Run) -> bool:
    ours = run.entry.code.shipped and run.entry.convention.call == "ask-tell"
    return ours and run.measure == "evaluated" and not run.task.anatomy


def run_together(runs: Sequence[Run]) -> list[Result | None]:
    """Give None for a run that has to be computed by itself, as when it raises."""
    found = {repr(run): result for block in _blocks(runs) for run, result in _results(block)}
    return [found[repr(run)] for run in runs]


def _size(run: Run) -> int:
    dim, asked = run.task.dim, (dict(run.entry.fixed) | dict(run.setting)).get("population")
    population = asked if type(asked) is int and asked > 0 else default_population(dim)
    rows = population + dim * issubclass(source.load(run.entry.code), CMAES)
    return max(1, min(_MOST_RUNS, _MOST_NUMBERS // (rows * dim)))


def _blocks(runs: Sequence[Run]) -> Iterator[Sequence[Run | None]]:
    kinds: dict[str, list[list[Run]]] = {}
    for run in runs:
        kind = [(name, type(value) if name == "sigma" else value) for name, value in run.setting]
        places = kinds.setdefault(repr(kind), [[] for _ in range(_size(run))])
        places[(run.seed + int(digest(repr(run.setting)), 16)) % len(places)].append(run)
    for places in kinds.values():
        yield from itertools.zip_longest(*places)


def _results(block: Sequence[Run | None]) -> list[tuple[Run, Result | None]]:
    runs = [run for run in block if run]
    try:
        histories = [
            history_of(run, losses) for run, losses in zip(runs, _losses(block), strict=True)
        ]
    except (Exception, known.Unfit) as error:
        if isinstance(error, Exception):
            raise_if_machines_fault(error)
        if len(runs) == 1:
            return [(runs[0], None)]
        alone = ([each if each is run else None for each in block] for run in runs)
        return [pair for each in alone for pair in _results(each)]
    results = (Result(history, status(history), "eager", "cpu") for history in histories)
    return list(zip(runs, results, strict=True))


@torch.no_grad()
def _losses(block: Sequence[Run | None]) -> np.ndarray:
    """Return [runs, evaluations]. An empty place holds a copy of the first run."""
    runs = {place: run for place, run in enumerate(block) if run}
    problems = {place: CompiledFunction(run) for place, run in runs.items()}
    own = {place: _constructed(run, problems[place]) for place, run in runs.items()}
    first = min(runs)
    batch = stacked([own.get(place, own[first]) for place in range(len(block))])
    told, going = list[torch.Tensor](), torch.tensor(True)
    while going.any() and len(told) * batch.population < runs[first].steps:
        points = batch.ask()
        found = {place: _of(each, points[place], len(told)) for place, each in problems.items()}
        told.append(torch.stack(list(found.values())))
        going = going & told[-1].isfinite().all(1)
        batch.tell(torch.stack([found.get(place, found[first]) for place in range(len(block))]))
    return torch.cat(told, 1).numpy()


def _constructed(run: Run, problem: CompiledFunction) -> Strategy:
    with seeded(int(problem.key)):
        return methods.build(run, problem).optimizer


def _of(problem: CompiledFunction, points: torch.Tensor, draw: int) -> torch.Tensor:
    if (losses := problem.losses_of(points, draw)) is None:
        raise known.Unfit("the task has no kernel for a population")
    return losses
