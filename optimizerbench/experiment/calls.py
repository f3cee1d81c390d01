"""Everything that runs an optimizer's code, in the form that a worker takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from optimizerbench import engine
from optimizerbench.engine import proof
from optimizerbench.engine.replay import missing_compiler
from optimizerbench.errors import InputError, TaskError
from optimizerbench.experiment import repeating
from optimizerbench.records import Code, EngineName, Result, Run, TaskRecord
from optimizerbench.task.identity import check_same
from optimizerbench.usercode import source

PRELOAD = (__name__,)
Read = tuple[dict[str, str], dict[str, str]]
"""The inputs of a cell's optimizer and of its task, as a worker found them."""


def codes(run: Run) -> list[Code]:
    fixed = (value for _, value in run.entry.fixed if isinstance(value, Code))
    return [run.entry.code, run.task.code, *fixed]


def is_shipped(run: Run) -> bool:
    """Tell whether all of a run's code comes with the benchmark, so may run in its process."""
    return all(code.shipped for code in codes(run))


def placed(
    sample: Run, function: Callable[[str, bool], Iterable[Any]], device: str, overdue: bool
) -> Iterable[Any]:
    """Answer one of a cell's calls on the worker's device, or on the CPU if it works only there."""
    _load(sample)
    return function(engine.device_for(sample, device), overdue)


def choose(
    asked: str, sample: Run, planned: int, nearby: Run | None, device: str, overdue: bool
) -> Iterator[tuple[EngineName, str] | InputError]:
    """Yield a cell's engine and why it is eager, or the error of asking for the other."""
    try:
        chosen, why = engine.choose_engine(asked, sample, planned, device)
    except InputError as error:
        yield error
        return
    if (
        (asked, chosen) == ("auto", "compiled")
        and nearby
        and not engine.share_graphs(sample, nearby)
    ):
        chosen, why = "eager", "every setting of the search would be compiled anew"
    yield chosen, why


def prepare(asked: str, sample: Run, planned: int, device: str, overdue: bool) -> Iterator[None]:
    """Compile a cell's kernels into the cache, if it is going to need them."""
    if engine.choose_engine(asked, sample, planned, device)[0] == "compiled":
        engine.prepare([sample], device)
    yield None


def block_size(sample: Run, device: str, overdue: bool) -> Iterator[int]:
    yield engine.block_size(sample, device)


def prove(compiling: bool, device: str, overdue: bool) -> Iterator[proof.Proof]:
    yield proof.prove(device, compiling)


def count_gpus(proving: bool, compiling: bool, device: str, overdue: bool) -> Iterator[int | str]:
    """Yield the number of this machine's GPUs, or the flaw of one that fails its trial."""
    gpus = proof.gpus()
    flaws = (proof.prove(gpu, compiling).flaw for gpu in gpus if proving)
    yield next(filter(None, flaws), len(gpus))


def compute(
    runs: Sequence[Run], name: EngineName, why: str, device: str, overdue: bool
) -> Iterator[list[Result] | Read | engine.Refuted]:
    """Yield results in pieces, each of which restarts the time limit, and then what was read.

    If the audit refutes the compiled steps, that comes last instead.
    """
    try:
        if overdue or name == "eager":
            together = engine.goes_together(runs[0]) and not overdue
            for piece in [runs] if together else [[run] for run in runs]:
                yield engine.compute(piece, name, device, why)
        else:
            yield from engine.compiled_in_pieces(runs, device, why)
        yield _read(runs[0])
    except engine.Refuted as refuted:
        yield refuted


def repeat(
    runs: Sequence[Run], stored: np.ndarray, name: EngineName, device: str, overdue: bool
) -> Iterator[bool | Read]:
    """Yield whether each run still gives its stored history, and then what was read."""

    def history_of(run: Run) -> np.ndarray:
        try:
            return engine.compute([run], name, device)[0].history
        except engine.Refuted:  # Stored runs that no audit saw may be those of a wrong graph.
            return engine.compute([run], "eager", device)[0].history

    if missing := name == "compiled" and missing_compiler(device):
        name = "eager"
    for run, history in zip(runs, stored, strict=True):
        agrees = repeating.repeats(run, history, history_of)
        if missing and not agrees:  # The engines draw other random numbers, so this shows nothing.
            raise InputError(f"its compiled runs cannot be checked, as {missing}")
        yield agrees
    yield _read(runs[0])


def why_other(task: TaskRecord, device: str, overdue: bool) -> Iterator[str]:
    """Yield how a task differs in this process, or an empty string."""
    try:
        check_same(task)
        yield ""
    except TaskError as error:
        yield str(error)


def messages(runs: Sequence[Run], device: str, overdue: bool) -> Iterator[str]:
    """Yield what each run raises."""
    return (engine.compute([run], "eager", device)[0].message for run in runs)


def _load(run: Run) -> None:
    """Import before the run, so that a missing library is not recorded as a failed run."""
    check_same(run.task)
    for code in codes(run):
        source.load(code)


def _read(run: Run) -> Read:
    return source.inputs_of(run.entry.code), source.inputs_of(run.task.code)
