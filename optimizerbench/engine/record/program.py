"""An optimizer on a task, as a machine of states and traces that grows as settings need it."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.node import map_aggregate

from optimizerbench.engine import methods
from optimizerbench.engine.record.draws import Stream
from optimizerbench.engine.record.graph import Graph, Spec
from optimizerbench.engine.record.host import HostCode
from optimizerbench.engine.record.passes import Fork, Outcome, Pass, Recording, Tree, explore
from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.scalars import Scalar, apply
from optimizerbench.engine.record.snapshot import Snapshot
from optimizerbench.engine.record.trace import MODE, Slot, State, Trace, data_slot, join
from optimizerbench.records import Run, Setting
from optimizerbench.task import Problem, keeps_state
from optimizerbench.usercode import source

MAX_TRACES = 128
"""Per run. More mean that the optimizer's state keeps growing, or that a counter leaves torch."""

PARAMETERS = "./'method'./'params'"
"""The place of the parameters in a snapshot of the `World`."""


class Itinerary(NamedTuple):
    """What all runs of one setting do, known before they start."""

    traces: tuple[Trace, ...]
    """The constructor, then each update."""
    tape: np.ndarray
    """[trace, column]: the host numbers that each trace's graph takes."""


@dataclasses.dataclass
class World:
    """All that lasts from one step to the next."""

    stream: Stream
    method: Any = None


class Program:
    """Serves every setting of one cell."""

    def __init__(self, sample: Run, problem: Problem) -> None:
        self._run, self.problem = sample, problem
        self._starts: dict[str, State] = {}
        self._states: dict[Hashable, State] = {}
        self._varying: set[str] = set()

    def itinerary(self, setting: Setting) -> Itinerary:
        """Work out a setting's host numbers for a whole run. Raises `Untraceable`."""
        if keeps_state(self._run.task, self._run.dtype):
            raise Untraceable("the task keeps state from one call to the next")
        numbers: Sequence[Any] = _floats(setting)
        state = self._starts.setdefault(repr(_with_floats(setting, lambda: float)), State())
        traces: list[Trace] = []
        tape: list[Any] = []
        spent = recorded = 0
        while spent < self._run.steps:
            try:
                for trace in state.traces:
                    if advanced := trace.advance(*numbers):
                        break
                else:
                    if (recorded := recorded + 1) > MAX_TRACES:
                        raise Untraceable(_ENDLESS)
                    trace = self._record(state, numbers, setting)
                    if not (advanced := trace.advance(*numbers)):
                        raise Untraceable("a hyperparameter or a counter is NaN")
                    state.traces.append(trace)
            except (ArithmeticError, TypeError, ValueError) as error:
                raise Untraceable(f"it raises {type(error).__name__}: {error}") from error
            numbers, row = advanced
            traces.append(trace)
            tape.extend(row)
            spent += len(trace.losses)
            state = trace.after
        if len(set(traces)) > MAX_TRACES:
            raise Untraceable(_ENDLESS)
        return Itinerary(tuple(traces), _as_rows(tape, [len(trace.columns) for trace in traces]))

    def _record(self, state: State, numbers: Sequence[Any], setting: Setting) -> Trace:
        undo = source.undo_of(self._run.entry.code)
        recording = Recording(Graph(), HostCode(), {}, undo, self._varying)
        names = [f"h{index}" for index in range(len(numbers))]

        def scalars(path: Pass) -> list[Scalar]:
            kinds = state.host.values() if state.modes else [float] * len(numbers)
            return [Scalar(path, *each) for each in zip(kinds, names, numbers, strict=True)]

        steps = [functools.partial(self._update, state, mode, scalars) for mode in state.modes]
        steps = steps or [functools.partial(self._construct, setting, scalars)]
        with torch.compiler.set_stance("force_eager"), torch.enable_grad():
            trees, again = ([explore(recording, step) for step in steps] for _ in range(2))
        if not all(map(_same, trees, again)):
            raise Untraceable("the same step gives two different results")
        trace = join(
            _by_mode(recording.graph, trees), recording, state if state.modes else None, names
        )
        if state.modes and not trace.losses:
            raise Untraceable("its update evaluates no loss")
        trace.after = self._states.setdefault(trace.after.key, trace.after)
        return trace

    def _given_problem(self, path: Pass) -> Problem:
        held = self.problem.given().items()
        return self.problem.with_given({k: path.given(("given", k), Spec.of(x)) for k, x in held})

    def _construct(self, setting: Setting, scalars: Callable[[Pass], Any], path: Pass) -> Any:
        problem, world = self._given_problem(path), World(Stream())
        symbolic = _with_floats(setting, functools.partial(next, iter(scalars(path))))
        world.stream.manual_seed(problem.key)

        def action() -> World:
            world.method = methods.build(dataclasses.replace(self._run, setting=symbolic), problem)
            return world

        return world.stream, action

    def _update(
        self, state: State, mode: Snapshot, scalars: Callable[[Pass], Any], path: Pass
    ) -> Any:
        problem = self._given_problem(path)
        numbers = state.constants | dict(zip(state.host, scalars(path), strict=True))
        for place, kind in state.data.items():
            slot = data_slot(place, kind)
            numbers[place] = Scalar(path, kind, tensor=path.given(("slot", slot), slot.spec))
        world = mode.restore(numbers)
        for place, tensor in mode.tensors.items():
            slot = Slot(place, Spec.of(tensor))
            path.tracker.bind(tensor, path.graph.input(("slot", slot), slot.spec))

        def action() -> World:
            methods.advance(world.method, self._run, problem, path.evaluate, apply)
            return world

        return world.stream, action


_ENDLESS = "its steps do not repeat: its state keeps growing, or a counter leaves torch"


def _floats(setting: Setting) -> list[float]:
    found: list[Any] = []
    map_aggregate(setting, found.append)
    return [value for value in found if type(value) is float]


def _with_floats(setting: Setting, replacement: Callable[[], Any]) -> Any:
    return map_aggregate(setting, lambda value: replacement() if type(value) is float else value)


def _by_mode(graph: Graph, trees: list[Tree]) -> Tree:
    """Put the modes' trees under branches on the slot that holds the mode."""
    graph.stage = 2
    tree = trees[0]
    for index, other in enumerate(trees[1:], start=1):
        mode = graph.input(("slot", MODE), MODE.spec)
        condition = graph.call(torch.ops.aten.eq.Scalar, (mode, index), {}, Spec((), torch.bool))
        tree = Fork(condition, other, tree)
    return tree


def _same(first: Tree, again: Tree) -> bool:
    """A step that reads a clock, or another hidden source, gives a new graph the second time."""
    if isinstance(first, Fork) and isinstance(again, Fork):
        sides = (first.yes, first.no), (again.yes, again.no)
        return first.condition is again.condition and all(map(_same, *sides))
    if isinstance(first, Outcome) and isinstance(again, Outcome):
        one, other = ([*o.tensors.values(), *o.data.values(), *o.losses] for o in (first, again))
        return one == other
    return type(first) is type(again)


def _as_rows(flat: list[Any], widths: list[int]) -> np.ndarray:
    """Lay rows of different widths side by side. What lies past a row's end is never read."""
    starts = np.cumsum(widths) - widths
    try:
        values = np.array([*flat, 0.0], dtype=np.float64)
    except (TypeError, OverflowError) as error:
        raise Untraceable("a number that it computes is not a float") from error
    return values.take(starts[:, None] + np.arange(max(1, *widths)), mode="clip")
