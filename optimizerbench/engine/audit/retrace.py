"""Follow one compiled run with the real optimizer, step by step.

After each step the two states are compared, and the real optimizer is given the compiled one. So
both take every step from the same place, and chaos has no time to grow a difference or to hide one.
What the recorder never saw, such as a counter in a closure, goes on in the real optimizer alone,
and shows in the step where it matters.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from optimizerbench.engine import methods
from optimizerbench.engine.audit import rounding, states
from optimizerbench.engine.loop import Loop
from optimizerbench.engine.record import Itinerary, Trace, Untraceable
from optimizerbench.engine.record.draws import Stream, keyed_draws
from optimizerbench.engine.record.graph import Spec
from optimizerbench.engine.record.program import World
from optimizerbench.engine.record.snapshot import Snapshot
from optimizerbench.engine.record.trace import MODE, Slot
from optimizerbench.engine.replay import Block
from optimizerbench.engine.replay.block import Slots
from optimizerbench.records import Run
from optimizerbench.task import Problem

_FAULT = Slot("error", Spec((), torch.bool))
_NUDGES = 32
_SELDOM = 0.1


class Refuted(Exception):
    """The compiled steps are not the optimizer's. The text says where they part."""


def retrace(
    block: Block, run: Run, problem: Problem, itinerary: Itinerary, history: np.ndarray
) -> bool:
    """Raise `Refuted` unless the real optimizer takes each step of `history` as the block does.

    Return False if the two part only once the run is lost, which shows nothing either way.
    """
    follower = _Follower(block, run, problem, itinerary)
    traces = set(itinerary.traces)
    fixed_seeds = set().union(*(trace.fixed_seeds for trace in traces))
    keyed = keyed_draws(follower.stream, fixed_seeds.__contains__)
    try:
        # Watching for draws slows every call. One that no graph makes shows without that.
        with keyed if any(trace.draws for trace in traces) else contextlib.nullcontext():
            follower.drive()
        follower.compare_the_last_step()
    except (states.Parted, Untraceable) as error:
        lost = rounding.is_lost(follower.position, follower.problem.start, follower.losses)
        if lost or rounding.has_exploded(follower.losses, run.dtype):
            return False
        where = f"in update {follower.update}" if follower.update else "at the start"
        raise Refuted(f"the audit found that {where}, {error}") from None
    finite = history[np.isfinite(history)][: len(follower.replayed)]
    if not np.array_equal(finite, follower.replayed[: len(finite)]):
        raise Refuted("the audit found that its kernels give other losses one step at a time")
    return True


class _Follower(Loop):
    def __init__(self, block: Block, run: Run, problem: Problem, itinerary: Itinerary) -> None:
        super().__init__(run, problem)
        self.finishes_last_update = bool(run.task.anatomy)  # It is validated.
        self.stream = Stream().manual_seed(self.problem.key)
        self.update, self.position = 0, self.problem.start
        self.replayed: list[float] = []
        """The compiled losses, for as long as they are those of the run that was computed."""
        self._block, self._itinerary = block, itinerary
        self._slots: Slots = {}
        self._tipped = collections.Counter[Trace]()
        self._spent, self._on_course = 0, True
        block.pose([self.problem] * block.size)

    def goes_on(self) -> bool:
        with torch.no_grad(), torch._C.DisableTorchFunction():
            state = self._itinerary.traces[self.update].after
            snapshot = Snapshot(World(self.stream, self.method))
            real = states.held(snapshot, state)
            compiled = self._compare(real, whole=True)
            if MODE in real and real[MODE] != compiled[MODE].cpu():
                # Rounding has decided a switch of algorithm, and only the block can be switched.
                self._on_course = False
                for slot, value in real.items():
                    self._slots[slot].copy_(value)
            else:
                states.put(compiled, snapshot, state)
            self.position = methods.flat(self.method.params)
        self.update += 1
        return not compiled[_FAULT]

    def compare_the_last_step(self) -> None:
        """The run ends inside an update, so there is no state to compare."""
        if self.message or self.diverged or len(self.losses) > self._spent:
            with torch.no_grad():
                self._compare({}, whole=False)

    def _compare(self, real: dict[Slot, Tensor], whole: bool) -> dict[Slot, Tensor]:
        """Take the compiled step, and return what it gives if that is `real` up to rounding."""
        losses = self.losses[self._spent :] + [np.inf] * self.diverged
        expected = len(self._itinerary.traces[self.update].losses)
        if len(losses) > expected or (whole and len(losses) < expected):
            raise states.Parted(
                f"it evaluates the loss {len(losses)} times, and its graph {expected}"
            )
        real = real | {
            self._loss(i): torch.tensor(x, dtype=torch.float64) for i, x in enumerate(losses)
        }
        if self.message:
            real[_FAULT] = torch.tensor(True)
        lane, slots = self.update % self._block.size, self._slots
        before = {slot: buffer[lane].clone() for slot, buffer in slots.items()}
        compiled = {
            slot: values[lane] for slot, values in self._step(slots, self._numbers()).items()
        }
        dtype = self.problem.start.dtype
        excess = rounding.excess(real, compiled, before, self.problem.start)
        if excess and whole and not methods.flat(self.method.params).isfinite().all():
            # The run is over if both sides say so, and NaN has no defined value as an integer.
            excess = {slot: each for slot, each in excess.items() if not states.is_state(slot)}
        if excess:
            compiled = {slot: value.clone() for slot, value in compiled.items()}
            excess = rounding.unexplained(excess, self._movements(slots, before, excess, dtype))
            if excess and self._may_have_tipped():
                coarse = self._movements(slots, before, excess, torch.bfloat16)
                excess = rounding.unexplained(excess, coarse)
            for slot, left in excess.items():
                pair = (values[slot].flatten()[left.argmax()].item() for values in (real, compiled))
                raise states.Parted(self._difference(slot, *pair))
            for slot, buffer in self._slots.items():
                buffer.copy_(compiled[slot])
        if self._on_course:
            self.replayed += [compiled[self._loss(i)].item() for i in range(expected)]
        self._spent = len(self.losses)
        return compiled

    def _may_have_tipped(self) -> bool:
        """Now and then a sum's order tips a 16-bit matrix product, which no fine nudge does."""
        trace = self._itinerary.traces[self.update]
        self._tipped[trace] += 1
        seldom = self._tipped[trace] <= 1 + _SELDOM * self._itinerary.traces.count(trace)
        return seldom and rounding.has_narrow_products(trace)

    def _numbers(self) -> Tensor:
        """Return this step's host numbers, [column, run]."""
        return torch.tensor(self._itinerary.tape[self.update, :, None]).repeat(1, self._block.size)

    def _step(self, slots: Slots, numbers: Tensor, op_by_op: bool = False) -> Slots:
        trace = self._itinerary.traces[self.update]
        self._slots, (fault, *losses) = self._block.step(trace, numbers, slots, op_by_op)
        return self._slots | {_FAULT: fault} | {self._loss(i): x for i, x in enumerate(losses)}

    def _movements(
        self, slots: Slots, before: Slots, judged: Iterable[Slot], dtype: torch.dtype
    ) -> Iterator[Slots]:
        """Yield how far the step's results move when its inputs are off by a few roundings.

        A kernel rounds less often than the real step, so the graph is also run op by op.
        """
        nudged = itertools.count()
        for op_by_op, turn in itertools.product(
            (False, True), range(2 + _NUDGES // self._block.size)
        ):
            numbers = self._numbers()
            for slot, buffer in slots.items():
                buffer.copy_(before[slot])
            for values in [*numbers, *slots.values()] if turn else ():
                rounding.nudge(values, dtype, next(nudged))
            nudges = {s: slots[s].double() - before[s].double() for s in judged if s in slots}
            outcome = self._step(slots, numbers, op_by_op)
            if not turn:
                usual = {slot: outcome[slot].clone() for slot in judged}
                continue
            yield {s: rounding.movement(outcome[s], usual[s], nudges.get(s, 0)) for s in judged}

    def _loss(self, index: int) -> Slot:
        return Slot(f"loss {index}" if index else "loss", Spec((), self.problem.start.dtype))

    def _difference(self, slot: Slot, real: float, compiled: float) -> str:
        if slot == _FAULT:
            return f"its graph goes on where it raises {self.message}"
        return f"{states.named(slot)} becomes {real:.7g}, but {compiled:.7g} when compiled"
