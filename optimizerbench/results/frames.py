"""Results as tidy pandas frames: a row for each observation, a column for each variable."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from optimizerbench import ranking
from optimizerbench.errors import unknown
from optimizerbench.results.flags import by_axis
from optimizerbench.results.folder import Folder
from optimizerbench.results.views import Quantity

Rows = Iterator[dict[str, Any]]


def frame(results: Folder, name: str) -> pd.DataFrame:
    if name not in _FRAMES:
        raise unknown("frame", name, _FRAMES)
    return pd.DataFrame(_FRAMES[name](results), copy=False)


def _standings(results: Folder) -> Iterator[tuple[str, ranking.Standings]]:
    yield from ((key, part.standings()) for key, part in results.by_kind().items())
    yield from ((task, results.standings(task)) for task in results.tasks)


def _ranks(results: Folder) -> Rows:
    for task, standings in _standings(results):
        for name in standings.names:
            low, high = standings.interval(name) or (np.nan, np.nan)
            yield {
                "task": task,
                "optimizer": name,
                "place": standings.place[name],
                "average_rank": standings.average_rank[name],
                "low": low,
                "high": high,
            }


def _wins(results: Folder) -> Rows:
    for task, standings in _standings(results):
        wins = standings.wins
        for (a, name), (b, other) in itertools.permutations(enumerate(standings.names), 2):
            yield {
                "task": task,
                "optimizer": name,
                "opponent": other,
                "share": wins[a, b],
                "p_value": standings.p_values[a, b],
            }


def _runs(results: Folder) -> Rows:
    for task in results.ranked_tasks():
        ends = results.measure(task, Quantity("ends", results.suite.steps))
        columns = {"final_loss": ends[..., 0], "best_loss": ends[..., 1]}
        if results.is_training(task):
            final = columns["validation_loss"] = results.final_losses(task)
            columns["metric"] = results.measure(task, Quantity("metrics"))
            ranks = ranking.ranks(ranking.beats(final[..., None], results.suite.tie_tolerance))
        else:
            ranks = ranking.ranks(results.beats(task, by="history"))
        for index, name in enumerate(results.ranked(task)):
            winners = [_keywords(search.winner) for search in results.searches(task, name)]
            messages = results.messages(task, name)
            for seed, status in enumerate(results.statuses(task, name)):
                yield {
                    "task": task,
                    "optimizer": name,
                    "seed": seed,
                    "search": seed % len(winners),
                    "status": status,
                    "message": messages[seed],
                    "seed_rank": ranks[seed, index],
                    **{column: values[index, seed] for column, values in columns.items()},
                } | winners[seed % len(winners)]


def _trials(results: Folder) -> Rows:
    for task in results.tasks:
        for name in results.ranked(task):
            for repeat, search in enumerate(results.searches(task, name)):
                for trial in search.trials:
                    yield {
                        "task": task,
                        "optimizer": name,
                        "search": repeat,
                        "tuning_rank": trial.rank,
                        "mean_log_loss": trial.mean_log_loss,
                        "winner": trial.setting == search.winner,
                    } | _keywords(trial.setting)


def _costs(results: Folder) -> Rows:
    for task in results.tasks:
        for name in results.ranked(task):
            if (cost := results.cost(task, name)) and not cost.why:
                yield {"task": task, "optimizer": name} | cost.model_dump(exclude={"why"})


def _keywords(setting: dict[str, Any]) -> dict[str, Any]:
    """Keep a hyperparameter such as `seed` from taking the place of another column."""
    taken = ("task", "optimizer", "seed", "search", "status", "message", "winner", "metric")
    return {f"setting.{k}" if k in taken else k: v for k, v in by_axis(setting).items()}


def _histories(results: Folder) -> dict[str, Any]:
    cells = [(task, name) for task in results.tasks for name in results.ranked(task)]
    steps = range(1, results.suite.steps + 1)
    return _series(cells, results.histories, results.history_seeds, steps)


def _validation(results: Folder) -> dict[str, Any]:
    tasks = filter(results.is_training, results.tasks)
    cells = [(task, name) for task in tasks for name in results.ranked(task)]
    return _series(cells, results.validation, results.suite.seeds, results.validation_steps)


def _series(
    cells: Sequence[tuple[str, str]],
    losses: Callable[[str, str], np.ndarray],
    seed_count: int,
    evaluations: Sequence[int],
) -> dict[str, Any]:
    """Names are categories and counts are 32-bit, since a full suite has 50 million rows."""
    seeds, steps = np.arange(seed_count, dtype=np.int32), np.array(evaluations, np.int32)
    size = len(seeds) * len(steps)
    return {
        "task": pd.Categorical([task for task, _ in cells]).repeat(size),
        "optimizer": pd.Categorical([name for _, name in cells]).repeat(size),
        "seed": np.tile(seeds.repeat(len(steps)), len(cells)),
        "evaluation": np.tile(steps, len(cells) * len(seeds)),
        "loss": np.ravel([losses(*cell) for cell in cells]),
    }


_FRAMES = {
    "ranks": _ranks,
    "wins": _wins,
    "runs": _runs,
    "trials": _trials,
    "costs": _costs,
    "histories": _histories,
    "validation": _validation,
}
