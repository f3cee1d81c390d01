"""The fast engine: recorded steps, replayed over blocks of runs."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from optimizerbench.engine.audit import audit
from optimizerbench.engine.loop import history_of, raise_if_machines_fault, status
from optimizerbench.engine.record import Itinerary, Program, Trace, Untraceable
from optimizerbench.engine.replay import Block, Uncompilable, make_kernels
from optimizerbench.errors import HarnessError
from optimizerbench.records import STEP_SIZES, Result, Run, TaskRecord
from optimizerbench.task import Instance, instance
from optimizerbench.task.generators import seeded
from optimizerbench.task.instance import one_thread
from optimizerbench.usercode import source

_CPU_COORDINATES = 40_000
"""Per block: a few vectors of this size stay in a core's L2 cache through all the steps."""
_CPU_RUNS, _GPU_RUNS = 16, 128
_KEPT_COORDINATES = 13_000_000
_GPU_VECTORS = 64
"""Room that a run is given on a GPU, in vectors of its dimension."""


def block_size(sample: Run, device: str) -> int:
    """Return how many runs are computed together. Fewer cost as much.

    It depends on the task and the device alone, so a run meets the same kernels in any company.
    """
    if sample.task.anatomy:
        return 1
    if device == "cpu":
        fitting = min(_CPU_RUNS, _CPU_COORDINATES // sample.task.dim)
    else:
        need = _GPU_VECTORS * sample.task.dim * np.dtype(sample.dtype).itemsize
        fitting = min(_GPU_RUNS, torch.cuda.get_device_properties(device).total_memory // need)
    return 2 ** (max(fitting, 1).bit_length() - 1)


def itinerary(run: Run, program: Program | None = None) -> Itinerary | str:
    """Return what a run will do, or the reason why that cannot be known."""
    try:
        with seeded(0), source.running(run.entry.code):
            return (program or _program(run.cell)).itinerary(run.setting)
    except Untraceable as error:
        return str(error)
    except (RuntimeError, LookupError) as error:
        raise_if_machines_fault(error)
        return f"recording it fails with {type(error).__name__}: {error}"


def share_graphs(run: Run, other: Run) -> bool:
    """Tell whether two settings of a cell take any step with the same graph."""
    with one_thread(), torch.enable_grad():
        first, second = itinerary(run), itinerary(other)
    if isinstance(first, str) or isinstance(second, str):
        return False
    return not set(first.traces[1:]).isdisjoint(second.traces)


@functools.lru_cache(maxsize=4)
def _program(cell: Run) -> Program:
    return Program(cell, instance(cell.task, 0, cell.dtype))


def prepare(runs: Sequence[Run], device: str) -> None:
    """Put the kernels of these runs in the cache, and run nothing."""
    for run in runs:
        if not run.task.anatomy and not isinstance(plan := itinerary(run), str):
            with contextlib.suppress(Uncompilable):
                make_kernels(
                    plan.traces, getattr(torch, run.dtype), block_size(run, device), device
                )


def run_compiled(runs: Sequence[Run], device: str) -> list[Result | str]:
    """Compute runs of one cell. For one that a graph cannot follow exactly, give the reason.

    Raises `Refuted` if the audit finds that a graph is not the optimizer's step.
    """
    itineraries: dict[str, Itinerary | str] = {}
    groups: dict[tuple[Trace, ...], list[tuple[int, Itinerary]]] = collections.defaultdict(list)
    results: dict[int, Result | str] = {}
    for index, run in enumerate(runs):
        # By its text, since 1 and 1.0 are equal keys and not the same setting.
        if (name := repr(run.setting)) not in itineraries:
            itineraries[name] = itinerary(run)
        if isinstance(plan := itineraries[name], str):
            results[index] = plan
        else:
            groups[plan.traces].append((index, plan))
    for members in groups.values():
        # A block stops once all its runs have diverged, so those that may are put side by side.
        members.sort(key=lambda member: _step_size(runs[member[0]]))
        indices, plans = zip(*members, strict=True)
        found = _run_group([runs[index] for index in indices], plans, device)
        results.update(zip(indices, found, strict=True))
    return [results[index] for index in range(len(runs))]


def _step_size(run: Run) -> float:
    return next(
        (size for name, size in run.setting if name in STEP_SIZES and type(size) is float), 0
    )


def _run_group(runs: Sequence[Run], plans: Sequence[Itinerary], device: str) -> list[Result | str]:
    size = block_size(runs[0], device)
    while True:
        try:
            with torch.no_grad():
                block = Block(
                    plans[0].traces,
                    _instances(runs[0].task, runs[0].dtype)(runs[0].seed),
                    size,
                    device,
                )
                results = list(_run_blocks(block, runs, plans))
            break
        except Uncompilable as error:
            return [f"Inductor cannot compile its step: {error}"] * len(runs)
        except torch.OutOfMemoryError as error:
            if size == 1:
                raise MemoryError(str(error)) from error
            size //= 2
        except HarnessError:
            raise
        except (RuntimeError, IndexError) as error:
            raise_if_machines_fault(error)
            if len(runs) == 1:
                return [f"its graph raises {type(error).__name__}: {error}"]
            # An op raised on some run's data, which must not take the others along.
            pairs = zip(runs, plans, strict=True)
            return [_run_group([run], [plan], device)[0] for run, plan in pairs]
    triples = zip(runs, plans, results, strict=True)
    if computed := [(run, plan, r.history) for run, plan, r in triples if isinstance(r, Result)]:
        audit(block, computed, lambda run: instance(run.task, run.seed, run.dtype, device))
    return results


@functools.lru_cache(maxsize=2)
def _instances(task: TaskRecord, dtype: str) -> Callable[[int], Instance]:
    """Every setting and optimizer meets the same seeds, and a draw costs some ten steps."""
    kept = max(1, min(256, _KEPT_COORDINATES // task.dim))
    return functools.lru_cache(maxsize=kept)(lambda seed: instance(task, seed, dtype))


def _run_blocks(
    block: Block, runs: Sequence[Run], plans: Sequence[Itinerary]
) -> Iterator[Result | str]:
    draw, traces, size = _instances(runs[0].task, runs[0].dtype), plans[0].traces, block.size
    spent = np.cumsum([0, *(len(trace.losses) for trace in traces)])
    for start in range(0, len(runs), size):
        # A short block is filled with copies of its last run.
        members = [min(index, len(runs) - 1) for index in range(start, start + size)]
        tape = np.stack([plans[index].tape for index in members], axis=-1)
        losses, faults = block.run([draw(runs[index].seed) for index in members], tape)
        for run, raw, fault in zip(runs[start : start + size], losses, faults, strict=False):
            history, first = history_of(run, raw), fault.argmax()
            # A fault in an update that comes after the run's end is of no matter.
            if (
                fault[first]
                and spent[first] < run.steps - 1
                and np.isfinite(history[spent[first]]) | (first == 0)
            ):
                yield traces[first].why_fault
            else:
                yield Result(history, status(history), "compiled", block.device)
