"""Everything that runs an optimizer's code, in the form that a worker takes."""

from collections.abc import Iterator, Sequence

import torch

from optimizerbench import engine, resources
from optimizerbench.errors import InputError
from optimizerbench.records import Code, EngineName, Result, Run
from optimizerbench.usercode import source

PRELOAD = (__name__,)


def codes(run: Run) -> list[Code]:
    fixed = (value for _, value in run.entry.fixed if isinstance(value, Code))
    return [run.entry.code, run.task.code, *fixed]


def is_shipped(run: Run) -> bool:
    """Tell whether all of a run's code comes with the benchmark, so may run in its process."""
    tasks = str(resources.shipped("tasks"))
    return all(
        all(path.startswith(tasks) for path, _ in code.modules.values())
        if code.modules
        else code.live is None
        and code.origin.replace(":", ".").partition(".")[0] in source.SHIPPED_PACKAGES
        for code in codes(run)
    )


def choose(
    asked: str, sample: Run, planned: int, device: str, overdue: bool
) -> Iterator[tuple[EngineName, str] | InputError]:
    """Yield a cell's engine and why it is eager, or the error of asking for the other."""
    _load(sample)
    try:
        yield engine.choose_engine(asked, sample, planned, device)
    except InputError as error:
        yield error


def prepare(asked: str, sample: Run, planned: int, device: str, overdue: bool) -> Iterator[None]:
    """Compile a cell's kernels into the cache, if it is going to need them."""
    if engine.choose_engine(asked, sample, planned, device)[0] == "compiled":
        engine.prepare([sample], device)
    yield None


def block_size(sample: Run, device: str, overdue: bool) -> Iterator[int]:
    yield engine.block_size(sample, device)


def count_gpus(device: str, overdue: bool) -> Iterator[int]:
    yield torch.cuda.device_count()


def compute(
    runs: Sequence[Run], name: EngineName, device: str, overdue: bool
) -> Iterator[list[Result]]:
    """Yield results in pieces. Each restarts the time limit, so a slow optimizer is not cut off."""
    _load(runs[0])
    for piece in [[run] for run in runs] if overdue or name == "eager" else [runs]:
        yield engine.compute(piece, name, device)


def messages(runs: Sequence[Run], device: str, overdue: bool) -> Iterator[str]:
    """Yield what each run raises."""
    return (engine.compute([run], "eager", device)[0].message for run in runs)


def _load(run: Run) -> None:
    """Import before the run, so that a missing library is not recorded as a failed run."""
    for code in codes(run):
        source.load(code)
