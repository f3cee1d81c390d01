"""Cuts a trace into stages, and decides which buffer each value lives in.

The task's loss and gradient are one stage and the optimizer's update another, so a field of m
optimizers on n functions compiles m + n kernels instead of m × n.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import fx
from torch.fx import Node
from torch.fx.node import map_aggregate

from optimizerbench.engine.record import Trace
from optimizerbench.engine.record.graph import Spec
from optimizerbench.engine.record.trace import Slot
from optimizerbench.records import digest

Address = tuple[Any, ...]
"""Where a value lives: an input's `source`, ("new", slot), ("scratch", spec, n) or ("out", n)."""

_FUSED_UP_TO = 24
"""A step with this many vector operations or fewer is not cut into stages.

Writing its gradient to memory between two stages would be a large share of its time.
"""
_MOST_CROSSING = 4
"""Nor is one that would pass more vectors from an evaluation, as a Hessian product does."""


@dataclass
class Stage:
    """A function of one run's tensors, whose results are copied into some of its arguments."""

    graph: fx.Graph
    addresses: list[Address]
    specs: list[Spec]
    targets: list[int]
    """For each result, the argument that receives it."""

    @cached_property
    def shared(self) -> list[bool]:
        """Which arguments are the same for all runs, and so have no batch dimension."""
        return [address[0] == "constant" for address in self.addresses]

    @cached_property
    def key(self) -> str:
        of_task = [node.meta.get("of_task") for node in self.graph.nodes]
        return digest(str(self.graph), of_task, repr(self.specs), self.shared, self.targets)


@dataclass
class Layout:
    stages: list[Stage]
    inherits: dict[Slot, Slot | None]
    """For each slot after the step, the slot whose buffer it takes, or None for a new buffer."""


def lay_out(trace: Trace, dtype: torch.dtype, device: str) -> Layout:
    """Return a trace's stages. Column 0 of ("out", n) is the fault flag, the rest the losses."""
    outputs: list[tuple[Node, Address]] = [(n, ("out", i + 1)) for i, n in enumerate(trace.losses)]
    outputs += [(trace.fault, ("out", 0))] if trace.fault else []
    outputs = [(trace.graph.convert(node, Spec((), dtype)), address) for node, address in outputs]
    live = ancestors([*(node for node, _ in outputs), *trace.slots.values()])
    nodes = [node for node in trace.graph.fx.nodes if node in live and node.op != "placeholder"]
    last = 2 * len(trace.losses)
    vectors = list(filter(_is_vector, nodes))
    fused = len(vectors) <= _FUSED_UP_TO or _crossing(vectors, live) > _MOST_CROSSING * len(
        trace.losses
    )
    stage_of = {node: last if fused else node.meta["stage"] for node in nodes}
    # An uncut step sums the loss while it updates, so it must not overwrite what the loss reads.
    inherits, written = _inherit(trace, ancestors(list(trace.losses)) if fused else set())
    updates = [
        (trace.slots[s], ("slot", inherits[s]) if inherits[s] else ("new", s)) for s in written
    ]

    results: dict[int, list[tuple[Node, Address]]] = {index: [] for index in range(last + 1)}
    for node, address in outputs:
        results[stage_of.get(node, last)].append((node, address))
    results[last] += updates
    addresses = {node: node.meta["source"] for node in live if node.op == "placeholder"}
    kept = {node for node, _ in updates}
    for node in nodes:
        users = [stage_of[user] for user in node.users if user in live] + [last] * (node in kept)
        if any(stage > stage_of[node] for stage in users):
            addresses[node] = (
                "scratch",
                node.meta["spec"],
                sum(a[0] == "scratch" for a in addresses.values()),
            )
            results[stage_of[node]].append((node, addresses[node]))
    stages = [
        _extract([node for node in nodes if stage_of[node] == index], found, addresses, device)
        for index, found in results.items()
        if found
    ]
    return Layout(stages, inherits)


def _is_vector(node: Node) -> bool:
    view = getattr(node.target, "is_view", False)
    return not view and (node.meta["spec"] is None or math.prod(node.meta["spec"].shape) > 1)


def _crossing(vectors: list[Node], live: set[Node]) -> int:
    def crosses(node: Node) -> bool:
        stage = node.meta["stage"]
        return stage % 2 and any(user.meta["stage"] > stage for user in live & node.users.keys())

    return sum(map(crosses, vectors))


def _inherit(trace: Trace, spared: set[Node]) -> tuple[dict[Slot, Slot | None], list[Slot]]:
    """A value that only moves keeps its buffer. The rest overwrite one that is no longer needed."""
    inherits: dict[Slot, Slot | None] = {}
    sources = {slot: node.meta.get("source", ("",)) for slot, node in trace.slots.items()}
    moves = [(slot, source[1]) for slot, source in sources.items() if source[0] == "slot"]
    for slot, old in sorted(moves, key=lambda move: move[0] != move[1]):
        if old not in inherits.values():
            inherits[slot] = old
    written = [slot for slot in trace.slots if slot not in inherits]
    inputs = [
        n.meta["source"] for n in trace.graph.fx.find_nodes(op="placeholder") if n not in spared
    ]
    free = [
        source[1] for source in inputs if source[0] == "slot" and source[1] not in inherits.values()
    ]
    for slot in sorted(written, key=lambda slot: slot not in free):
        inherits[slot] = (
            slot if slot in free else next((s for s in free if s.spec == slot.spec), None)
        )
        free = [old for old in free if old != inherits[slot]]
    return inherits, written


def ancestors(nodes: list[Node]) -> set[Node]:
    """Return nodes and all that they are computed from. It empties the list."""
    found: set[Node] = set()
    while nodes:
        if (node := nodes.pop()) not in found:
            found.add(node)
            nodes.extend(node.all_input_nodes)
    return found


def _extract(
    nodes: list[Node],
    results: list[tuple[Node, Address]],
    addresses: dict[Node, Address],
    device: str,
) -> Stage:
    """Copy nodes into a graph whose text depends on nothing but what it computes."""
    graph = fx.Graph()
    arguments: dict[Hashable, tuple[Node, Spec]] = {}
    copies: dict[Node, Node] = {}

    def argument(address: Address, spec: Spec) -> Node:
        if address not in arguments:
            last = next(reversed(arguments.values()))[0] if arguments else None
            with graph.inserting_after(last) if last else graph.inserting_before(None):
                arguments[address] = graph.placeholder(f"a{len(arguments)}"), spec
            arguments[address][0].meta["spec"] = spec
        return arguments[address][0]

    def copy(value: Any) -> Any:
        if isinstance(value, Node):
            return copies.get(value) or argument(addresses[value], value.meta["spec"])
        return torch.device(device) if isinstance(value, torch.device) else value

    for node in nodes:
        args, kwargs = map_aggregate((node.args, node.kwargs), copy)
        copies[node] = graph.create_node(node.op, node.target, args, kwargs)
        copies[node].meta.update(spec=node.meta["spec"], of_task=node.meta["stage"] % 2 == 1)
    values = [copy(node) for node, _ in results]
    for node, address in results:
        argument(address, node.meta["spec"])
    graph.output(tuple(values))
    order: list[Any] = list(arguments)
    specs = [spec for _, spec in arguments.values()]
    return Stage(graph, order, specs, [order.index(address) for _, address in results])
