"""One pass through a step, and the tree of all passes that branches on data allow."""

import pickle
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node
from torch.overrides import TorchFunctionMode

from optimizerbench.engine.record import calls
from optimizerbench.engine.record.draws import Stream, keyed_draws
from optimizerbench.engine.record.graph import Graph, Spec
from optimizerbench.engine.record.host import HostCode
from optimizerbench.engine.record.refusal import Untraceable, caller, following, require_current
from optimizerbench.engine.record.scalars import Scalar
from optimizerbench.engine.record.shadows import shadowed
from optimizerbench.engine.record.snapshot import Snapshot
from optimizerbench.engine.record.tensors import Tracker, untracked
from optimizerbench.usercode import source

aten = torch.ops.aten
MAX_PATHS, MAX_BRANCHES = 64, 12


@dataclass
class Recording:
    """What all passes through one step share."""

    graph: Graph
    host: HostCode
    constants: dict[int, Tensor]
    undo: Callable[[], list[str]]
    """Puts back what the code can reach outside the optimizer, which no step may change."""
    varying: set[str]
    """The places in the state that depend on the run's seed, in all steps so far."""
    draws: bool = False
    fixed_seeds: set[int] = field(default_factory=set)


@dataclass
class Outcome:
    """Where one pass ended."""

    snapshot: Snapshot
    tensors: dict[str, Node]
    data: dict[str, Node]
    """The numbers of the snapshot that depend on the data."""
    losses: list[Node]
    faults: list[Node]
    """Conditions under which Python would have raised on the way."""
    coincidence: bool
    """The pass needs two numbers from the data to be exactly equal."""


@dataclass
class Fork:
    condition: Node
    yes: "Tree"
    no: "Tree"


Tree = Fork | Outcome | str
"""A string is the reason why a pass cannot be followed: a run that takes it goes eager."""


class Pass(TorchFunctionMode):
    """One pass. It takes the `given` sides of its first branches on data, then the false ones."""

    def __init__(self, recording: Recording, given: Sequence[bool]) -> None:
        super().__init__()
        self.graph, self.host = recording.graph, recording.host
        self.tracker = Tracker(recording.graph, recording.constants)
        self.decisions: dict[Node, bool] = {}
        self.losses: list[Node] = []
        self.last_branch = ""
        self._recording, self._given = recording, given
        self._faults: list[Node] = []
        self._only_evaluated = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.backward, torch.autograd.grad) and self._only_evaluated:
            self.graph.stage -= 1
            result = func(*args, **(kwargs or {}))
            self.graph.stage += 1
            self._only_evaluated = False
            return result
        return self.call(func, args, kwargs or {})

    def evaluate(
        self, point: Sequence[Tensor], losses: Callable[[], tuple[Tensor, Tensor]]
    ) -> Tensor:
        """Record an evaluation, and the backward pass that follows it, as a stage of their own."""
        self.graph.stage += 1
        loss, kept = losses()
        self.losses.append(self.graph.reshape(self.node(kept), ()))
        self.graph.stage += 1
        self._only_evaluated = True
        return loss

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        return calls.rewrite(self, function, args, kwargs)

    def node(self, tensor: Tensor) -> Node:
        return untracked(lambda: self.tracker.read(tensor))

    def given(self, origin: tuple[Any, ...], spec: Spec) -> Tensor:
        """Return a tensor that stands for an input of the graph."""

        def make() -> Tensor:
            tensor = torch.ones(spec.shape, dtype=spec.dtype)
            self.tracker.bind(tensor, self.graph.input(origin, spec))
            return tensor

        return untracked(make)

    def host_tensor(self, scalar: Scalar, dtype: torch.dtype) -> Tensor:
        return self.given(("host", scalar.name, dtype), Spec((), dtype))

    def fault_if(self, condition: Tensor) -> None:
        self._faults.append(self.node(condition))

    def decide(self, condition: Tensor) -> bool:
        node, taken = self.node(condition), len(self.decisions)
        if node not in self.decisions:
            self.last_branch = caller()
            if taken >= MAX_BRANCHES:
                raise Untraceable("it branches on the data too often")
            self.decisions[node] = taken < len(self._given) and self._given[taken]
        return self.decisions[node]

    def follow(
        self, prepare: Callable[["Pass"], tuple[Stream, Callable[[], Any]]]
    ) -> Outcome | str:
        """Run the action that `prepare` sets up, and describe the root that it returns."""
        self.graph.stage = 0
        stream, action = prepare(self)
        generators = _generator_states()
        caught: list[str] = []
        try:
            with following(self):
                with (
                    warnings.catch_warnings(action="ignore"),
                    shadowed(caught.append),
                    self.tracker,
                    self,
                    keyed_draws(stream, self._is_fixed) as draws,
                ):
                    root = action()
                self._recording.draws |= draws.used
                if caught:
                    raise Untraceable(caught[0])
                if generators != _generator_states():
                    raise Untraceable("it draws from NumPy's or Python's global generator")
                return self._outcome(Snapshot(root))
        except Untraceable as error:
            return str(error)
        except Exception as error:
            return f"it raises {source.explain(error)}"
        finally:
            self.tracker.release()
            if changed := self._recording.undo():
                raise Untraceable(f"it keeps state outside the optimizer, in {changed[0]}")

    def _is_fixed(self, seed: Any) -> bool:
        if type(seed) is Scalar and seed.name:
            raise Untraceable("it keeps a seeded generator, or seeds one with a count")
        if type(seed) is not Scalar and not isinstance(seed, Tensor):
            self._recording.fixed_seeds.add(seed)
            return True
        node = self.node(seed if isinstance(seed, Tensor) else seed.tensor)
        if node not in self.graph.varying(self._recording.varying):
            raise Untraceable("it seeds a generator from a tensor that is the same in every run")
        return False

    def _outcome(self, snapshot: Snapshot) -> Outcome:
        scalars = {k: v for k, v in snapshot.numbers.items() if type(v) is Scalar}
        require_current(*(scalar.path for scalar in scalars.values()))
        tensors = {place: self.node(tensor) for place, tensor in snapshot.tensors.items()}
        data = {place: self.node(v.tensor) for place, v in scalars.items() if not v.name}
        varying = self.graph.varying(self._recording.varying)
        self._recording.varying |= {p for p, node in (tensors | data).items() if node in varying}
        return Outcome(
            snapshot,
            tensors,
            data,
            self.losses,
            self._faults,
            any(_asserts_equality(node, side) for node, side in self.decisions.items()),
        )


def _asserts_equality(condition: Node, side: bool) -> bool:
    while condition.target is aten.reshape.default:
        condition = condition.all_input_nodes[0]
    return getattr(condition.target, "overloadpacket", None) is (aten.eq if side else aten.ne)


def _generator_states() -> tuple[Any, ...]:
    return random.getstate(), pickle.dumps(np.random.get_state())


def explore(recording: Recording, prepare: Callable[[Pass], Any]) -> Tree:
    """Follow every combination of branches on data, by running the step once for each."""
    passes = 0

    def grow(given: list[bool]) -> Tree:
        nonlocal passes
        path = Pass(recording, given)
        tree: Tree = path.follow(prepare)
        if (passes := passes + 1) > MAX_PATHS:
            raise Untraceable(f"it branches on the data too often{path.last_branch}")
        decisions = list(path.decisions.items())
        for depth in reversed(range(len(given), len(decisions))):
            other = grow([*(side for _, side in decisions[:depth]), True])
            tree = Fork(decisions[depth][0], other, tree)
        return tree

    return grow([])


def leaves(tree: Tree) -> Iterator[Outcome | str]:
    if isinstance(tree, Fork):
        yield from leaves(tree.no)
        yield from leaves(tree.yes)
    else:
        yield tree
