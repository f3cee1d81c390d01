"""One search of a space: the whole grid, or a budget of distinct settings through Optuna."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Generator, Iterator
from typing import Any

from optimizerbench.field.space import Space
from optimizerbench.records import digest

Point = tuple[int, ...]
Proposals = Generator[list[Point], list[float], None]
"""Yields rounds of points to try, and is sent their mean log losses."""

TPE_OPTIONS: dict[str, Any] = {"multivariate": True, "constant_liar": True}
"""The defaults of Optuna 5. Those of Optuna 4 differ, and would give other searches."""


def settings_offered(space: Space, method: str, budget: int) -> int:
    return int(space.size if method == "grid" else min(budget, space.size))


def propose(space: Space, method: str, budget: int, repeat: int) -> Proposals:
    if settings_offered(space, method, budget) == space.size:
        yield list(itertools.product(*map(range, space.shape)))
    elif method == "random":
        yield list(_draws(space, budget, repeat))
    else:
        yield from _tpe(space, budget, repeat)


@functools.lru_cache(maxsize=4096)
def _draws(space: Space, budget: int, repeat: int) -> tuple[Point, ...]:
    """Return distinct random points. A larger budget starts with the same ones."""
    points: dict[Point, None] = {}
    with _optuna() as optuna:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(_seed(space, repeat)))
        while len(points) < budget:
            points[_point(study.ask(), space)] = None
    return tuple(points)


def _tpe(space: Space, budget: int, repeat: int) -> Proposals:
    """Start with random points, then let TPE propose one at a time."""
    draws = _draws(space, budget, repeat)
    tried = list(draws[: min(10, (budget + 1) // 2)])
    with _optuna() as optuna:
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=0, seed=_seed(space, repeat), **TPE_OPTIONS
        )
        study = optuna.create_study(sampler=sampler)
    scores = dict(zip(tried, (yield tried), strict=True))
    news = tried
    while len(scores) < budget:
        with _optuna():
            for point in news:
                names = (axis.name for axis in space.axes)
                study.enqueue_trial(dict(zip(names, point, strict=True)))
                trial = study.ask()
                study.tell(trial, scores[_point(trial, space)])
            # TPE repeats itself on a small grid. After ten repeats, a random point stands in.
            offers = itertools.chain((_offer(study, space) for _ in range(10)), draws)
            news = [next(point for point in offers if point not in scores)]
        scores.update(zip(news, (yield news), strict=True))


def _offer(study: Any, space: Space) -> Point:
    """Ask for a point and withdraw the trial, so that only scored points steer the search."""
    from optuna.trial import TrialState

    trial = study.ask()
    point = _point(trial, space)
    study.tell(trial, state=TrialState.FAIL)
    return point


def _point(trial: Any, space: Space) -> Point:
    return tuple(trial.suggest_int(axis.name, 0, len(axis.values) - 1) for axis in space.axes)


def _seed(space: Space, repeat: int) -> int:
    return int(digest(space, repeat), 16) % 2**32


@contextlib.contextmanager
def _optuna() -> Iterator[Any]:
    """Import Optuna only when it is needed, and keep it from logging each trial."""
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            category=optuna.exceptions.ExperimentalWarning, action="ignore"
        ):
            yield optuna
    finally:
        optuna.logging.set_verbosity(level)
