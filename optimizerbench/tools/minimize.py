"""Minimise one function with CMA-ES. The defaults are the preset of Yarpiz's YPEA108."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench.errors import InputError, unknown
from optimizerbench.experiment.needs import check_memory
from optimizerbench.optim import CMAES, LMMAES, SepCMAES
from optimizerbench.optim.checks import check
from optimizerbench.optim.strategy import Bounds, Strategy, checked_box
from optimizerbench.task import instance
from optimizerbench.task.registry import at_dim, get_task
from optimizerbench.usercode import source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS: dict[str, Callable[..., Strategy]] = {
    "cma-es": CMAES,
    "sep-cma-es": SepCMAES,
    "lm-ma-es": LMMAES,
}
_ARRAYS: dict[str, Callable[[Tensor], Any]] = {"numpy": Tensor.numpy, "torch": lambda x: x}
_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_DIM, _BOX = 10, (-10.0, 10.0)


@dataclasses.dataclass(frozen=True)
class Minimum:
    """The best that a search has found. `point` is None while no cost has been below infinity."""

    point: np.ndarray | None = None
    cost: float = math.inf
    evaluations: int = 0
    history: tuple[float, ...] = ()
    """The best cost so far at the end of each generation."""

    def plot(self, path: str | Path) -> "Figure":
        """Save the history on a log scale, made symmetric if a cost is 0 or negative."""
        from matplotlib.figure import Figure

        costs = np.array(self.history)
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="Generation", ylabel="Best cost")
        axes.plot(np.arange(1, len(costs) + 1), costs)
        finite = costs[np.isfinite(costs)]
        if finite.size and finite.min() > 0:
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=np.abs(finite[finite != 0]).min(initial=1.0))
        axes.grid(alpha=0.3)
        figure.savefig(path, dpi=150)
        return figure


class CostError(RuntimeError):
    """The cost function raised. `best` holds what the search had found until then."""

    def __init__(self, message: str, best: Minimum) -> None:
        super().__init__(message)
        self.best = best


def minimize(
    cost: str | Callable[[Any], Any] = "ackley",
    dim: int | None = None,
    bounds: Bounds | None = None,
    *,
    method: str = "cma-es",
    generations: int = 300,
    population: int | None = None,
    sigma: float | None = None,
    start: Any = None,
    seed: int = 0,
    array: str = "auto",
    dtype: str = "float64",
    callback: Callable[[Minimum], None] | None = None,
) -> Minimum:
    """Search a box for the lowest cost. A cost of NaN ranks last.

    Args:
        cost: A function of one vector, `FILE.py:FUNCTION`, or a task, which is not shifted.
        dim: The vector's length; by default that of `start`, the bounds or the task, else 10.
        bounds: (low, high), numbers or vectors; by default the task's box, else ±10.
        method: `cma-es`, `sep-cma-es` or `lm-ma-es`.
        population: Evaluations per generation; by default 10 · (4 + round(3 ln dim)).
        sigma: The first step size; by default 0.3 times the box's width.
        start: The first mean, within the bounds; by default uniform in them.
        array: What `cost` takes: `numpy`, `torch`, or `auto` to try both on the first point.
        callback: Called after each generation with the best so far.

    Raises:
        InputError: An argument is wrong. Nothing has been evaluated.
        CostError: The cost function raised.
    """
    strategy_class, precision = _choose("method", method, METHODS), _choose("dtype", dtype, _DTYPES)
    kinds = list(_ARRAYS.values()) if array == "auto" else [_choose("array", array, _ARRAYS)]
    try:
        dim = _length_of(start, bounds) if dim is None else dim
        check({"generations": generations, "seed": seed, "dim": _DIM if dim is None else dim})
        generations, seed, dim = int(generations), int(seed), dim and int(dim)
        if isinstance(cost, str) and ":" not in cost:
            evaluate, dim, box = _task(cost, dim, dtype, seed)
        else:
            evaluate, dim, box = _function(cost, kinds), dim or _DIM, _BOX
        bounds = box if bounds is None else bounds
        population = 10 * (4 + round(3 * math.log(dim))) if population is None else population
        check({"population": population})
        size = population * dim * precision.itemsize
        check_memory(f"a population of {population:,} in {dim:,} dimensions", size)
        mean = _start(start, bounds, torch.empty(dim, dtype=precision), seed)
        strategy = strategy_class(mean, sigma, bounds=bounds, population=population, seed=seed)
    except ValueError as error:
        raise InputError(str(error)) from error
    return _search(strategy, evaluate, generations, callback)


def _search(
    strategy: Strategy,
    evaluate: Callable[[Tensor], Any],
    generations: int,
    callback: Callable[[Minimum], None] | None,
) -> Minimum:
    best = Minimum()
    for _ in range(generations):
        costs = []
        for point in strategy.ask():
            try:
                costs.append(torch.as_tensor(evaluate(point), dtype=torch.float64).item())
            except Exception as error:
                raise CostError(f"the cost failed: {source.explain(error)}", best) from error
            best = dataclasses.replace(best, evaluations=best.evaluations + 1)
            if costs[-1] < best.cost:
                best = dataclasses.replace(best, point=point.numpy().copy(), cost=costs[-1])
        strategy.tell(costs)
        best = dataclasses.replace(best, history=(*best.history, best.cost))
        if callback:
            callback(best)
    return best


def _choose(kind: str, name: str, options: dict[str, Any]) -> Any:
    if name not in options:
        raise unknown(kind, name, options)
    return options[name]


def _length_of(start: Any, bounds: Bounds | None) -> int | None:
    shapes = [np.shape(vector) for vector in (start, *(bounds if np.iterable(bounds) else ()))]
    return next((shape[-1] for shape in shapes if shape), None)


def _start(start: Any, bounds: Bounds, like: Tensor, seed: int) -> Tensor:
    low, high = (edge.flatten() for edge in checked_box(bounds, like))
    if start is not None:
        if np.shape(start) != like.shape:
            raise InputError(f"start must be a vector of {len(like)} numbers")
        mean = torch.as_tensor(start, dtype=like.dtype)
        if not (mean.isfinite() & (low <= mean) & (mean <= high)).all():
            raise InputError("start must be finite, and within the bounds")
        return mean
    if not (high - low).isfinite().all():
        raise InputError("the bounds must be finite, unless start and sigma are given")
    return torch.as_tensor(np.random.default_rng(seed).uniform(low, high), dtype=like.dtype)


def _task(
    name: str, dim: int | None, dtype: str, seed: int
) -> tuple[Callable[[Tensor], Any], int, Bounds]:
    task = get_task(at_dim(name, dim), default_dim=_DIM, dtype=dtype)
    problem = instance(task, seed, dtype)
    problem = dataclasses.replace(problem, offset=problem.offset.new_zeros(()))
    evaluations = itertools.count()
    return lambda point: problem.loss(point, next(evaluations)), task.dim, task.box


def _function(
    cost: str | Callable[[Any], Any], kinds: list[Callable[[Tensor], Any]]
) -> Callable[[Tensor], Any]:
    """Wrap a user's function. It gets a copy of the point, as the first kind of array it takes."""
    code = source.describe(cost) if isinstance(cost, str) else None
    function: Any = source.load(code) if code else cost
    if not callable(function):
        raise InputError(f"the cost must be a function, and {cost!r} is not")
    function = source.watched(code, function) if code else function

    def evaluate(point: Tensor) -> Any:
        if len(kinds) == 1:
            return function(kinds[0](point.clone()))
        refusals = []
        for name, kind in _ARRAYS.items():
            try:
                value = function(kind(point.clone()))
            except (TypeError, AttributeError) as error:
                refusals.append(f"with {name}, {source.explain(error)}")
            else:
                kinds[:] = [kind]
                return value
        raise TypeError("; ".join(refusals))

    return evaluate
