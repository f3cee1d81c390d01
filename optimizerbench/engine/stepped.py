"""The compiled engine on a network: the task's gradient kernel and a recorded step, in turn."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from optimizerbench.engine import compiled, known, methods, training
from optimizerbench.engine.audit import audit
from optimizerbench.engine.losses.network import CompiledNetwork
from optimizerbench.engine.losses.slope import Slope
from optimizerbench.engine.record import Itinerary, Program, Trace
from optimizerbench.engine.record.program import PARAMETERS
from optimizerbench.engine.replay import Block, Uncompilable
from optimizerbench.records import Result, Run

_PLAIN = ("params", "params-by-name", "two-lists", "optimizer")


def train_recorded(run: Run) -> Result | None:
    """Return an audited run on the CPU, or None if it has to take the optimizer's own step.

    A user's does: it would be audited at each setting, which costs more than compiling saves.
    Raises `Refuted`.
    """
    convention = run.entry.convention
    plain = (convention.call, convention.gradient) == ("step", "first")
    plain &= convention.takes in _PLAIN and run.entry.code.shipped
    if not (plain and (program := _program(run.cell))):
        return None
    if isinstance(plan := compiled.itinerary(run, program), str):
        return None
    if not (network := CompiledNetwork(run, "cpu")).plain:
        return None
    try:
        block = _block(program, plan.traces)
        result = training.train(run, network, "compiled", "cpu", _Replayed(block, plan, network))
    except (known.Unfit, Uncompilable):
        return None
    if result.message:
        return None
    audit(block, [(run, plan, result.history)], functools.partial(_Real, block))
    return result


@functools.lru_cache(maxsize=4)
def _program(cell: Run) -> Program | None:
    """Its defaults show whether it can be recorded, is used through `step()` alone, and delivers
    its parameters and not an average.
    """
    network = CompiledNetwork(cell, "cpu")
    trial = training.started(cell, Slope(network))
    if not (network.plain and trial) or trial.own_step or trial.delivered() is not trial.params:
        return None
    program = Program(cell, Slope(network))
    return None if isinstance(compiled.itinerary(cell, program), str) else program


@functools.lru_cache(maxsize=4)
def _block(program: Program, traces: tuple[Trace, ...]) -> Block:
    with torch.no_grad():
        return Block(traces, program.problem, 1, "cpu")


class _Replayed(methods.Method):
    optimizer = None

    def __init__(self, block: Block, plan: Itinerary, network: CompiledNetwork) -> None:
        self._block, self._network, slope = block, network, Slope(network)
        self._gradients = network.in_line(slope.gradients(block.given))
        self._steps = zip(plan.traces, torch.from_numpy(plan.tape)[..., None], strict=True)
        self._slots: dict[Any, Tensor] = {}
        self._views: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
        block.pose([slope])
        self._step()

    def update(self, evaluate: methods.Evaluate) -> None:
        evaluate(self.params, self._network.differentiate(self._pieces, self.draw, self._gradients))
        self._step()

    def master(self) -> None:
        return None

    def delivered(self) -> Sequence[Tensor]:
        return self.params

    def _step(self) -> None:
        self._slots, out = self._block.step(*next(self._steps), self._slots)
        if out[0]:
            raise known.Unfit("its graph does not cover this step")
        if id(self._slots) not in self._views:
            held = {slot.place: buffer[0] for slot, buffer in self._slots.items()}
            params = [held[f"{PARAMETERS}/{index}"] for index in range(len(self._gradients))]
            self._views[id(self._slots)] = params, self._network.in_line(params)
        self.params, self._pieces = self._views[id(self._slots)]


class _Real(Slope):
    """For the audit: the real optimizer and the block get the gradient of the real network."""

    def __init__(self, block: Block, run: Run) -> None:
        super().__init__(CompiledNetwork(run, "cpu"))
        self._block = block

    def loss_of(self, tensors: Sequence[Tensor], draw: Any, again: bool = False) -> Tensor:
        in_line = self._network.in_line
        with torch._C.DisableTorchFunction():
            gradients = in_line(self.gradients(self._given))
            self._given["loss"].copy_(
                self._network.differentiate(in_line(tensors), draw, gradients)
            )
            self._block.pose([self])
        return super().loss_of(tensors, draw, again)
