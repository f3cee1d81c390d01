"""Joins the passes through one step into one graph, from one state to the next."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from optimizerbench.engine.record.graph import Graph, Spec
from optimizerbench.engine.record.host import HostFunction
from optimizerbench.engine.record.passes import Fork, Outcome, Recording, Tree, leaves
from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.scalars import Scalar, expression, kind_of
from optimizerbench.engine.record.snapshot import Snapshot

aten = torch.ops.aten
_FLAG = Spec((), torch.bool)


class Slot(NamedTuple):
    """A tensor that a run carries from one step to the next."""

    place: str
    spec: Spec


MODE = Slot("mode", Spec((), torch.int64))


def data_slot(place: str, kind: type) -> Slot:
    return Slot(f"{place}#", Spec((), torch.bool if kind is bool else torch.float64))


@dataclass(eq=False)
class State:
    """What the optimizer can look like between two steps, its varying values aside.

    Where a branch on data changes the structure (a switch from Adam to SGD, say), there are several
    `modes`, and the slot `MODE` says which one a run is in.
    """

    modes: list[Snapshot] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    host: dict[str, type] = field(default_factory=dict)
    data: dict[str, type] = field(default_factory=dict)
    traces: list["Trace"] = field(default_factory=list)

    @property
    def key(self) -> Hashable:
        structures = tuple(mode.structure for mode in self.modes)
        return structures, repr(self.constants), tuple(self.host.items()), tuple(self.data.items())


@dataclass(eq=False)
class Trace:
    """One step of every run whose host numbers pass the guards in `advance`."""

    graph: Graph
    advance: HostFunction
    arithmetic: str
    """The text of `advance`."""
    columns: list[str]
    """The host numbers that the graph takes, in the order in which `advance` gives them."""
    constants: dict[int, Tensor]
    draws: bool
    fixed_seeds: set[int]
    """The seeds of the generators whose draws are among the constants."""
    slots: dict[Slot, Node]
    losses: list[Node]
    fault: Node | None
    """True for a run that this step sends to the eager engine."""
    why_fault: str
    after: State


def join(tree: Tree, recording: Recording, before: State | None, inputs: Sequence[str]) -> Trace:
    """Merge a step's outcomes. `before` is None for the constructor."""
    graph, host = recording.graph, recording.host
    outcomes = _followed(tree)
    graph.stage = 2 * len(outcomes[0].losses)
    structures = {outcome.snapshot.structure: outcome.snapshot for outcome in outcomes}
    after = State(list(structures.values()))
    carried = _sort_numbers(outcomes, before, after)

    def merged(pick: Callable[[Outcome], Node | None]) -> Any:
        return _fold(graph, tree, lambda leaf: pick(leaf) if _among(leaf, outcomes) else None)

    held = {id(outcome): _slots(graph, outcome, after) for outcome in outcomes}
    names = dict.fromkeys(slot for slots in held.values() for slot in slots)
    slots = {slot: merged(lambda o, slot=slot: held[id(o)].get(slot)) for slot in names}  # type: ignore[misc]
    losses = [merged(lambda o, i=i: o.losses[i]) for i in range(len(outcomes[0].losses))]  # type: ignore[misc]
    fault = _fold(graph, tree, lambda leaf: _fault(graph, leaf, _among(leaf, outcomes)))
    sources = (node.meta["source"] for node in graph.fx.find_nodes(op="placeholder"))
    columns = list(dict.fromkeys(source[1] for source in sources if source[0] == "host"))
    reasons = [leaf for leaf in leaves(tree) if isinstance(leaf, str)]
    return Trace(
        graph,
        *host.finish(inputs, carried, columns),
        columns,
        recording.constants,
        recording.draws,
        recording.fixed_seeds,
        slots,
        losses,
        None if fault is graph.full(False, _FLAG) else fault,
        next(iter(reasons), "a number in its state became zero or not finite"),
        after,
    )


def _among(leaf: Outcome | str, outcomes: list[Outcome]) -> bool:
    return any(leaf is outcome for outcome in outcomes)


def _followed(tree: Tree) -> list[Outcome]:
    """Return the outcomes that the graph covers.

    A structure that only an exact coincidence leads to (a gradient of zero on the first step) would
    slow every later step as a mode, so such a run goes eager instead.
    """
    outcomes = [leaf for leaf in leaves(tree) if isinstance(leaf, Outcome)]
    if not outcomes:
        raise Untraceable(str(next(leaves(tree))))
    usual = [outcome for outcome in outcomes if not outcome.coincidence] or outcomes
    structures = {outcome.snapshot.structure for outcome in usual}
    outcomes = [outcome for outcome in outcomes if outcome.snapshot.structure in structures]
    if len({len(outcome.losses) for outcome in outcomes}) > 1:
        raise Untraceable("the number of its evaluations depends on the data")
    return outcomes


def _sort_numbers(outcomes: list[Outcome], before: State | None, after: State) -> list[str]:
    """Class each number as constant, host or data, and return the host ones' expressions."""
    carried = []
    for place in dict.fromkeys(place for o in outcomes for place in o.snapshot.numbers):
        values = [o.snapshot.numbers[place] for o in outcomes if place in o.snapshot.numbers]
        kinds = set(map(kind_of, values))
        kind = float if float in kinds else int if int in kinds else bool
        first, expressions = values[0], set(map(expression, values))
        if len(expressions) > 1 or "" in expressions:
            after.data[place] = kind
        elif type(first) is not Scalar and (before is None or before.constants.get(place) == first):
            after.constants[place] = first
        else:
            after.host[place] = kind
            carried.append(expression(first))
    return carried


def _slots(graph: Graph, outcome: Outcome, after: State) -> dict[Slot, Node]:
    slots = {Slot(place, node.meta["spec"]): node for place, node in outcome.tensors.items()}
    for place, number in outcome.snapshot.numbers.items():
        if place not in after.data:
            continue
        slot = data_slot(place, after.data[place])
        if place in outcome.data:
            slots[slot] = graph.convert(outcome.data[place], slot.spec)
        elif type(number) is Scalar:
            slots[slot] = graph.input(("host", number.name, slot.spec.dtype), slot.spec)
        else:
            slots[slot] = graph.full(kind_of(number)(number), slot.spec)
    if len(after.modes) > 1:
        index = [mode.structure for mode in after.modes].index(outcome.snapshot.structure)
        slots[MODE] = graph.full(index, MODE.spec)
    return slots


def _fault(graph: Graph, leaf: Outcome | str, followed: bool) -> Node:
    if isinstance(leaf, str) or not followed or not leaf.faults:
        return graph.full(not followed, _FLAG)

    def either(a: Node, b: Node) -> Node:
        return graph.call(aten.logical_or.default, (a, b), {}, _FLAG)

    return functools.reduce(either, dict.fromkeys(leaf.faults))


def _fold(graph: Graph, tree: Tree, pick: Callable[[Any], Node | None]) -> Node | None:
    """Select among the leaves' values. None means that any value will do."""
    if not isinstance(tree, Fork):
        return pick(tree)
    yes, no = _fold(graph, tree.yes, pick), _fold(graph, tree.no, pick)
    return graph.select(tree.condition, yes, no) if yes and no else yes or no
