"""The protocol of one cell: tune, then evaluate. It asks for runs and computes none."""

import collections
import contextlib
from collections.abc import Generator, Iterable, Mapping, Sequence

import numpy as np

from optimizerbench import ranking
from optimizerbench.experiment import adaptive, search
from optimizerbench.experiment.adaptive import Outcome, Round
from optimizerbench.experiment.plan import Cell
from optimizerbench.records import Setting
from optimizerbench.results import evaluation_runs
from optimizerbench.results.store import Pair, Runs, Search, Trial

Sweep = Generator[list[Pair], None, list[Search]]
"""Yields the runs that must be stored before it can go on, and returns the searches."""

Searcher = Generator[Round, None, Search]
"""Yields rounds of settings, whose losses it then finds in its `Tried`."""


class Tried:
    """The settings of one search, each with its losses [seeds, points] on the tuning seeds."""

    def __init__(self, cell: Cell) -> None:
        self.losses: dict[Setting, np.ndarray] = {}
        self.checks = 0
        """The settings that ran on other seeds than the search's own."""
        self._cell = cell

    def outcomes(self) -> dict[Setting, Outcome]:
        """Rank the settings against each other, as optimizers are ranked."""
        suite, losses = self._cell.suite, np.stack(list(self.losses.values()))
        ranks = ranking.ranks(ranking.beats(losses, suite.tie_tolerance, suite.aggregate)).mean(0)
        diverged = ~np.isfinite(losses[..., -1]).all(-1)
        columns = diverged.tolist(), (-ranks).tolist(), ranking.mean_log_loss(losses).tolist()
        return dict(zip(self.losses, map(Outcome, *columns), strict=True))

    def trials(self, order: Iterable[Setting]) -> tuple[Trial, ...]:
        outcomes = self.outcomes()
        return tuple(
            Trial(
                setting=dict(setting),
                rank=-outcomes[setting].minus_rank,
                mean_log_loss=outcomes[setting].mean_log_loss,
            )
            for setting in order
        )


def sweep(cell: Cell, runs: Runs) -> Sweep:
    searches = list(cell.searches[: cell.suite.repeats])
    repeats = range(len(searches), cell.suite.repeats)
    if cell.searched.size == 1:
        searches += [Search(winner=dict(cell.sample.setting))] * len(repeats)
    else:
        tried = {repeat: Tried(cell) for repeat in repeats}
        searchers = {repeat: searcher(cell, repeat, tried[repeat]) for repeat in repeats}
        searches += yield from together(cell, runs, searchers, tried)
    # Runs of one setting are cheaper side by side.
    yield sorted(evaluation_runs(searches, cell.suite.seeds), key=lambda p: p[1] % len(searches))
    return searches


def together(
    cell: Cell, runs: Runs, searchers: Mapping[int, Searcher], tried: Mapping[int, Tried]
) -> Sweep:
    """Advance all the searches together, so that each round is as large as it can be."""
    rules, ended = cell.suite.tuning, dict[int, Search]()
    while True:
        askers = collections.defaultdict(list)
        for repeat in sorted(searchers.keys() - ended.keys()):
            try:
                for setting, number in next(searchers[repeat]).items():
                    askers[setting].append((repeat, rules.seeds_of(repeat, number)))
                    tried[repeat].checks += number > 0
            except StopIteration as end:
                ended[repeat] = end.value
        if not askers:
            return [ended[repeat] for repeat in searchers]
        wanted = [(setting, *asker) for setting in askers for asker in askers[setting]]
        pairs = [(setting, seed) for setting, _, seeds in wanted for seed in seeds]
        yield pairs
        losses = measured(cell, runs, pairs).reshape(len(wanted), rules.seeds, -1)
        for (setting, repeat, _), own in zip(wanted, losses, strict=True):
            tried[repeat].losses[setting] = own


def measured(cell: Cell, runs: Runs, pairs: Sequence[Pair]) -> np.ndarray:
    """Return the losses that the cell is ranked by, [len(pairs), points]."""
    losses = runs.validation(pairs) if cell.by == "validation" else runs.histories(pairs)
    return losses if cell.by == "history" else losses[:, -1:]


def searcher(cell: Cell, repeat: int, tried: Tried) -> Searcher:
    space, rules = cell.searched, cell.suite.tuning
    if rules.method != "adaptive" or space.size <= rules.budget:
        return (yield from _on_grid(cell, repeat, tried))
    winner = yield from adaptive.propose(space, rules.budget, repeat, tried.outcomes)
    return Search(winner=dict(winner), trials=tried.trials(tried.losses), checks=tried.checks)


def _on_grid(cell: Cell, repeat: int, tried: Tried) -> Searcher:
    """Pick by rank, then by mean log loss, then the first in the grid."""
    space, rules, points = cell.searched, cell.suite.tuning, list[search.Point]()
    proposals = search.propose(space, rules.method, rules.budget, repeat)
    with contextlib.suppress(StopIteration):
        news = next(proposals)
        while True:
            points += news
            yield (settings := dict.fromkeys(map(space.setting, news), 0))
            losses = np.stack([tried.losses[setting] for setting in settings])
            news = proposals.send(ranking.mean_log_loss(losses).tolist())
    trials = tried.trials(map(space.setting, sorted(points)))
    best = min(trials, key=lambda trial: (-trial.rank, trial.mean_log_loss))
    return Search(winner=best.setting, trials=trials)
