"""The buffers of a block of runs, and the loop that steps them."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench.engine.record import Trace
from optimizerbench.engine.record.graph import Spec
from optimizerbench.engine.record.trace import Slot
from optimizerbench.engine.replay import inductor, kernels, tape
from optimizerbench.engine.replay.stages import Address, Layout, lay_out
from optimizerbench.records import digest
from optimizerbench.task import Network, Problem

CHUNK = 120
"""Steps between two looks at the runs. Most periods divide it, so that chunks repeat."""

_FIRST_CHUNK = 12
"""Most runs that diverge do so at once."""

_ROW_ALIGNMENT = 16
"""Triton takes every argument to start on a multiple of 16 bytes."""

Slots = dict[Slot, Tensor]
"""The buffer that holds each tensor of the runs' state."""

_Calls = list[tuple[kernels.Kernel, list[Tensor]]]


def make_kernels(
    traces: Sequence[Trace], dtype: torch.dtype, size: int, device: str
) -> tuple[dict[Trace, Layout], dict[str, kernels.Kernel]]:
    """Compile the stages that run often. That follows from the traces, not from the batch."""
    layouts, stages, counts = {}, {}, collections.Counter[str]()
    for trace, count in collections.Counter(traces).items():
        layouts[trace] = lay_out(trace, dtype, device)
        for stage in layouts[trace].stages:
            stages[stage.key] = stage
            counts[stage.key] += count
    often = max(6, len(traces) // 50)
    return layouts, {
        key: inductor.compiled(stage, size, device)
        if counts[key] >= often
        else kernels.interpreted(stage, device)
        for key, stage in stages.items()
    }


class Block:
    """Steps `size` runs that follow the same traces. Its buffers serve one block after another."""

    def __init__(self, traces: Sequence[Trace], problem: Problem, size: int, device: str) -> None:
        self.size, self.device, self._traces = size, device, traces
        self._layouts, self._kernels = make_kernels(traces, problem.start.dtype, size, device)
        self.given = {name: self._new(Spec.of(x)) for name, x in problem.given().items()}
        self._pool: dict[Spec, list[Tensor]] = collections.defaultdict(list)
        self._fixed: dict[Hashable, Tensor] = {}
        self._tapes: dict[torch.dtype, Tensor] = {}
        self._out = self._rows(1 + max(len(t.losses) for t in traces), problem.start.dtype)
        self._single_steps: dict[Hashable, tuple[tape.Call, list[Tensor], Tensor, Slots]] = {}
        self._states: dict[Hashable, Slots] = {}
        self._stages = tape.Stages()
        self._on_network = isinstance(problem, Network)
        """It then takes only single steps, whose few tapes may each have scratch of their own."""

    @property
    def identity(self) -> str:
        """A digest of all that it executes. Inductor names a kernel's module by its text."""
        distinct = {trace: index for index, trace in enumerate(self._layouts)}
        steps = [(t.arithmetic, [s.key for s in self._layouts[t].stages]) for t in distinct]
        modules = [kernel.__module__ for kernel in self._kernels.values()]
        return digest(steps, modules, [distinct[trace] for trace in self._traces])

    def pose(self, problems: Sequence[Problem]) -> None:
        each = [problem.given() for problem in problems]
        for name, buffer in self.given.items():
            buffer.copy_(torch.stack([given[name] for given in each]))

    def step(
        self, trace: Trace, numbers: Tensor, slots: Slots, op_by_op: bool = False
    ) -> tuple[Slots, Tensor]:
        """Take one step of the problems that were posed, with host numbers [column, run].

        Return the buffers of the new state, which may be those of the old, and the step's
        [fault flag and losses, run]. `slots` are empty, or what an earlier step has returned.
        """
        key = trace, op_by_op, id(slots) if slots else None
        if key not in self._single_steps:
            calls: _Calls = []
            after = self._bind(trace, 0, slots, calls)
            after = self._states.setdefault(_identity(after), after)
            if op_by_op:
                stages = zip(self._layouts[trace].stages, calls, strict=True)
                calls = [(kernels.interpreted(s, self.device), args) for s, (_, args) in stages]
            first_rows = [buffer[0] for buffer in self._tapes.values()]
            out = self._out[0, : 1 + len(trace.losses)]
            run = _taped(calls) if self._on_network else self._one_by_one(calls)
            self._single_steps[key] = run, first_rows, out, after
        run, first_rows, out, after = self._single_steps[key]
        for row in first_rows:
            row.copy_(numbers)
        out.zero_()
        run()
        return after, out

    def run(
        self, problems: Sequence[Problem], numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the losses [run, evaluation] and the fault flags [run, trace] of `size` runs.

        `numbers` is [trace, column, run]. Losses after all runs have diverged are +inf.
        """
        self.pose(problems)
        placed = torch.from_numpy(numbers).to(self.device)
        out = self._out.new_full((len(self._traces), *self._out.shape[1:]), torch.inf)
        for rows, chunk in self._chunks:
            count = rows.stop - rows.start
            for buffer in self._tapes.values():
                buffer[:count].copy_(placed[rows])
            self._out.zero_()
            chunk()
            out[rows] = self._out[:count]
            # Only the CPU stops early: reading the losses would make a GPU wait.
            if self.device == "cpu" and not np.isfinite(self._out.numpy()[count - 1, 1]).any():
                break
        result = out.cpu().numpy()
        counts = np.array([len(trace.losses) for trace in self._traces])
        losses = result[:, 1:][np.arange(result.shape[1] - 1) < counts[:, None]]
        return losses.T, result[:, 0].T == 1

    @functools.cached_property
    def _chunks(self) -> list[tuple[slice, Callable[[], None]]]:
        """Bind every call to its buffers. Chunks that make the same calls are one object."""
        known: dict[Hashable, tuple[Callable[[], None], Slots]] = {}
        slots: Slots = {}
        chunks = []
        cuts = [0, *range(_FIRST_CHUNK, len(self._traces), CHUNK), len(self._traces)]
        for rows in itertools.starmap(slice, itertools.pairwise(cuts)):
            traces = self._traces[rows]
            key = tuple(traces), _identity(slots)
            if key not in known:
                calls: _Calls = []
                for row, trace in enumerate(traces):
                    slots = self._bind(trace, row, slots, calls)
                known[key] = self._runner(calls), slots
            chunk, slots = known[key]
            chunks.append((rows, chunk))
        return chunks

    def _runner(self, calls: _Calls) -> tape.Call:
        if self.device == "cpu" or any(isinstance(k, kernels.Interpreted) for k, _ in calls):
            return self._one_by_one(calls)
        return _Replayed(self._one_by_one(calls), self.device)

    def _one_by_one(self, calls: _Calls) -> tape.Call:
        flat = [call for each in calls for call in self._stages.calls(*each)]
        return functools.partial(_call_each, flat)

    def _bind(self, trace: Trace, row: int, slots: Slots, calls: _Calls) -> Any:
        """Append one step's calls, and return the buffer of each slot after it."""
        layout = self._layouts[trace]
        after: Slots = {}
        for slot, old in layout.inherits.items():
            busy = [*slots.values(), *after.values()]
            after[slot] = slots[old] if old else self._spare(slot.spec, busy)

        def buffer(address: Address, spec: Spec) -> Tensor:
            match address:
                case ("slot", slot):
                    return slots[slot]
                case ("new", slot):
                    return after[slot]
                case ("given", name):
                    return self.given[name]
                case ("host", name, dtype):
                    return self._tape(dtype)[row, trace.columns.index(name)]
                case ("out", column):
                    return self._out[row, column]
                case ("constant", identity) if address not in self._fixed:
                    self._fixed[address] = trace.constants[identity].to(self.device).contiguous()
                case _ if address not in self._fixed:
                    self._fixed[address] = self._new(spec)
            return self._fixed[address]

        for stage in layout.stages:
            calls.append(
                (self._kernels[stage.key], list(map(buffer, stage.addresses, stage.specs)))
            )
        return after

    def _spare(self, spec: Spec, busy: list[Tensor]) -> Tensor:
        taken = set(map(id, busy))
        if all(id(buffer) in taken for buffer in self._pool[spec]):
            self._pool[spec].append(self._new(spec))
        return next(buffer for buffer in self._pool[spec] if id(buffer) not in taken)

    def _tape(self, dtype: torch.dtype) -> Tensor:
        if dtype not in self._tapes:
            width = max(1, *(len(trace.columns) for trace in self._layouts))
            self._tapes[dtype] = self._rows(width, dtype)
        return self._tapes[dtype]

    def _rows(self, columns: int, dtype: torch.dtype) -> Tensor:
        padded = self.size + -self.size % _ROW_ALIGNMENT
        return torch.zeros(CHUNK, columns, padded, dtype=dtype, device=self.device)[
            ..., : self.size
        ]

    def _new(self, spec: Spec) -> Tensor:
        return torch.zeros(self.size, *spec.shape, dtype=spec.dtype, device=self.device)


def _identity(slots: Slots) -> Hashable:
    return tuple((slot, id(buffer)) for slot, buffer in slots.items())


def _taped(calls: _Calls) -> tape.Call:
    return functools.partial(_call_each, [tape.bound(*call) for call in calls])


def _call_each(calls: list[tape.Call]) -> None:
    for call in calls:
        call()


class _Replayed:
    """Launches a chunk's kernels one by one the first time, and as one CUDA graph afterwards."""

    def __init__(self, launch: tape.Call, device: str) -> None:
        self._launch, self.device, self._warm = launch, device, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        with torch.cuda.device(self.device):
            if not self._warm:  # Triton loads and tunes a kernel on its first launch.
                self._warm = True
                return self._launch()
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=torch.cuda.Stream()):
                    self._launch()
            return self._graph.replay()
