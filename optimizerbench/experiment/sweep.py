"""The protocol of one cell: tune, then evaluate. It asks for runs and computes none."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence

import numpy as np

from optimizerbench import ranking
from optimizerbench.experiment import search
from optimizerbench.experiment.plan import Cell
from optimizerbench.results import evaluation_runs
from optimizerbench.results.store import Pair, Search, Trial

Sweep = Generator[list[Pair], None, list[Search]]
"""Yields the runs that must be stored before it can go on, and returns the searches."""

Read = Callable[[Sequence[Pair]], np.ndarray]


def sweep(cell: Cell, read: Read) -> Sweep:
    searches = list(cell.searches[: cell.suite.repeats])
    repeats = range(len(searches), cell.suite.repeats)
    if cell.space.size == 1:
        searches += [Search(winner=dict(cell.sample.setting))] * len(repeats)
    else:
        searches += yield from _tune(cell, repeats, read)
    # Runs of one setting are cheaper side by side.
    yield sorted(evaluation_runs(searches, cell.suite.seeds), key=lambda p: p[1] % len(searches))
    return searches


def _tune(cell: Cell, repeats: range, read: Read) -> Sweep:
    """Advance all the searches together, so that each round is as large as it can be."""
    rules = cell.suite.tuning
    proposals = {r: search.propose(cell.space, rules.method, rules.budget, r) for r in repeats}
    rounds = {repeat: next(proposals[repeat]) for repeat in repeats}
    tried: dict[int, dict[tuple[int, ...], np.ndarray]] = {repeat: {} for repeat in repeats}
    while rounds:
        wanted = sorted((point, repeat) for repeat, points in rounds.items() for point in points)
        settings = {point: cell.space.setting(point) for point, _ in wanted}
        pairs = [(settings[point], seed) for point, r in wanted for seed in rules.seeds_of(r)]
        yield pairs
        histories = read(pairs).reshape(len(wanted), rules.seeds, -1)
        scores = dict(zip(wanted, ranking.mean_log_loss(histories).tolist(), strict=True))
        for (point, repeat), losses in zip(wanted, histories, strict=True):
            tried[repeat][point] = losses
        for repeat in list(rounds):
            told = [scores[point, repeat] for point in rounds.pop(repeat)]
            with contextlib.suppress(StopIteration):
                rounds[repeat] = proposals[repeat].send(told)
    return [_judge(cell, tried[repeat]) for repeat in repeats]


def _judge(cell: Cell, tried: Mapping[tuple[int, ...], np.ndarray]) -> Search:
    """Pick by rank, then by mean log loss, then the first in the grid."""
    points = sorted(tried)
    histories = np.stack([tried[point] for point in points])
    won = ranking.beats(histories, cell.suite.tie_tolerance, cell.suite.aggregate)
    scores = zip(points, ranking.ranks(won).mean(0), ranking.mean_log_loss(histories), strict=True)
    trials = tuple(
        Trial(setting=dict(cell.space.setting(point)), rank=rank, mean_log_loss=log_loss)
        for point, rank, log_loss in scores
    )
    best = min(trials, key=lambda trial: (-trial.rank, trial.mean_log_loss))
    return Search(winner=best.setting, trials=trials)
