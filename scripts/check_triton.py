"""Check the GPU's kernels without a GPU. Needs Triton and g++.

For each case the engine has Inductor write Triton for an H100. That source runs under Triton's
interpreter and must give the CPU's losses. Then Triton compiles it for sm_90.

python scripts/check_triton.py                            # the whole field, then every task
python scripts/check_triton.py adam:ackley-10k sgd:words  # some cases
"""

import argparse
import contextlib
import copy
import dataclasses
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from tqdm import tqdm

CLOSE = 1e-5
_LIVELY = 1e-3
_STEP_SIZES = [10.0**power for power in range(-5, 4)]
"""A case takes the first that moves its loss by `_LIVELY`: enough to show, too little for chaos."""
_RUNS, _STEPS, _NETWORK_STEPS = 4, 24, 2
_FIELDS_TASK = "ackley-96"
_NETWORKS = ["words", "fashion", "autoencoder"]
_FUNCTIONS = [
    *(f"{name}-10k" for name in ("sphere", "rastrigin", "rosenbrock", "ackley")),
    *("ackley-100k", "rotated-ellipsoid-64", "matrix-quadratic-64", "spirals"),
    *("noisy-gradient-64", "noisy-parameters-64"),
]


class Outcome(NamedTuple):
    case: str
    skipped: str = ""
    failure: str = ""
    error: float = 0.0
    """The largest relative difference from the CPU's losses."""
    movement: float = 0.0
    """The largest relative change of those losses, without which agreement would show little."""
    sources: Sequence[Path] = ()
    binaries: int = 0

    @property
    def passed(self) -> bool:
        return bool(self.skipped) or (not self.failure and self.error <= CLOSE < self.movement)

    def __str__(self) -> str:
        found = f"{self.binaries} binaries, off by {self.error:.1e}, moved by {self.movement:.1e}"
        verdict = "eager" if self.skipped else "ok" if self.passed else "FAILED"
        return f"{self.case}: {verdict}: {self.skipped or self.failure or found}"


def check(cases: Sequence[str], cache: Path) -> list[Outcome]:
    """Triton interprets or compiles for the life of a process, so each gets a new one."""
    outcomes: Any = cases
    for phase, interpreting in ((_interpret_all, "1"), (_compile_all, "0")):
        variables = {
            "TRITON_INTERPRET": interpreting,
            "CUDA_VISIBLE_DEVICES": "-1",
            "OPTIMIZERBENCH_CACHE": str(cache),
        }
        with (
            mock.patch.dict(os.environ, variables),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            outcomes = process.submit(phase, outcomes, cache).result()
    return outcomes


def _interpret_all(cases: Sequence[str], cache: Path) -> list[Outcome]:
    warnings.simplefilter("ignore")
    import no_gpu

    no_gpu.load_guard(cache)
    no_gpu.plug_in()
    files, outcomes = no_gpu.interpret(), []
    for case in tqdm(cases, "interpreting", leave=False, disable=None):
        files.clear()
        with _quickly():
            outcome = _attempted(Outcome(case), _interpret)
        outcomes.append(outcome._replace(sources=sorted(set(files))))
    return outcomes


def _attempted(outcome: Outcome, phase: Callable[[Outcome], Outcome]) -> Outcome:
    try:
        return phase(outcome)
    except Exception as error:
        return outcome._replace(failure=f"{type(error).__name__}: {str(error)[:400]}")


def _interpret(outcome: Outcome) -> Outcome:
    from optimizerbench import engine, field
    from optimizerbench.engine.losses import kernels
    from optimizerbench.engine.replay import inductor

    runs = _runs(*outcome.case.split(":"), _STEP_SIZES[0])
    task, dtype = runs[0].task, runs[0].dtype
    if why := field.why_skipped(runs[0].entry, task) or engine.why_not_compiled(runs[0]):
        return outcome._replace(skipped=why)
    with mock.patch.object(inductor, "compiled", _op_by_op):
        for step_size in (1.0,) if task.anatomy else _STEP_SIZES:
            runs = _runs(*outcome.case.split(":"), step_size)
            cpu = _losses(engine.compute(runs, "eager" if task.anatomy else "compiled", "cpu"))
            if (movement := np.abs(cpu / cpu[:, :1] - 1).max()) > _LIVELY:
                break
    with _in_triton():
        found = engine.compute(runs, "compiled", "cpu")
        validation = task.anatomy and kernels.kernel(task, "validation loss", dtype, "cpu")
    if isinstance(validation, str):
        return outcome._replace(failure=validation)
    return outcome._replace(
        failure=max(result.why_eager for result in found),
        error=np.abs(_losses(found) / cpu - 1).max(),
        movement=movement,
    )


def _losses(results: Sequence[Any]) -> np.ndarray:
    return np.array([result.history for result in results], float)


def _op_by_op(stage: Any, size: int, device: str) -> Any:
    from optimizerbench.engine.replay import kernels

    return kernels.interpreted(stage, device)


def _in_triton() -> contextlib.AbstractContextManager[Any]:
    """Give the CPU's engine the kernels that it would make for a GPU."""
    import no_gpu

    from optimizerbench.engine.losses import kernels
    from optimizerbench.engine.replay import inductor

    of_stage, of_loss = inductor.compiled, inductor.compiled_loss

    def compiled(stage: Any, size: int, device: str) -> Any:
        stage = dataclasses.replace(stage, graph=_for_the_gpu(copy.deepcopy(stage.graph)))
        return of_stage(stage, size, no_gpu.DEVICE)

    def compiled_loss(module: Any, arguments: list[Any], device: str) -> Any:
        module = copy.deepcopy(module)
        module.graph = _for_the_gpu(module.graph)
        return of_loss(module, arguments, no_gpu.DEVICE)

    inductor._loaded.clear()  # A case's sources are noted as they are loaded.
    kernels.kernel.cache_clear()
    return mock.patch.multiple(inductor, compiled=compiled, compiled_loss=compiled_loss)


@contextlib.contextmanager
def _quickly() -> Iterator[None]:
    """Leave out what takes the interpreter minutes, and trace a network as for a GPU."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from optimizerbench.engine import compiled, dispatch
    from optimizerbench.engine.losses.network import CompiledNetwork
    from optimizerbench.engine.replay import layers
    from optimizerbench.task import Network

    with (
        mock.patch.multiple(compiled, audit=mock.DEFAULT, block_size=lambda *_: _RUNS),
        mock.patch.object(dispatch, "audit_gradient"),
        mock.patch.object(dispatch.stepped, "train_recorded", return_value=None),
        mock.patch.object(CompiledNetwork, "validation_loss", Network.validation_loss),
        mock.patch.object(layers, "Faster", contextlib.nullcontext),
        sdpa_kernel(SDPBackend.MATH),  # No fused attention has both a CPU and a CUDA kernel.
    ):
        yield


def _runs(name: str, task_name: str, step_size: float) -> list[Any]:
    from optimizerbench import field
    from optimizerbench.field.space import space_of
    from optimizerbench.records import Run, as_setting
    from optimizerbench.task import get_task

    entry, task = field.get_entry(name), get_task(task_name)
    setting = dict(space_of(entry).middle)
    setting |= {"lr": step_size} if "lr" in setting else {}
    seeds, steps = (1, _NETWORK_STEPS) if task.anatomy else (_RUNS, _STEPS)
    return [Run(entry, as_setting(setting), task, seed, steps) for seed in range(seeds)]


def _for_the_gpu(graph: Any) -> Any:
    import no_gpu
    import torch

    for node in graph.nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate(
            (node.args, node.kwargs),
            lambda value: torch.device(no_gpu.DEVICE) if isinstance(value, torch.device) else value,
        )
    return graph


def _compile_all(outcomes: Sequence[Outcome], cache: Path) -> list[Outcome]:
    warnings.simplefilter("ignore")
    import no_gpu
    from torch._inductor.codecache import PyCodeCache

    from optimizerbench.engine.replay import inductor

    no_gpu.plug_in()
    made, counts = no_gpu.compile_only(), {}

    def compile_sources(outcome: Outcome) -> Outcome:
        for path in set(outcome.sources) - counts.keys():
            if "async_compile.cpp" in (text := path.read_text("utf-8")):
                return outcome._replace(failure="a part of its graph is computed on the CPU")
            made.clear()
            with inductor.configured(no_gpu.DEVICE):
                PyCodeCache.load(text)
            counts[path] = len(made)
        binaries = sum(counts[path] for path in outcome.sources)
        return outcome._replace(binaries=binaries, failure="" if binaries else "it has no kernel")

    shown = tqdm(outcomes, "compiling", leave=False, disable=None)
    return [o if o.skipped or o.failure else _attempted(o, compile_sources) for o in shown]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="OPTIMIZER:TASK")
    cases = parser.parse_args().cases
    if not cases:
        from optimizerbench import field

        cases = [f"{name}:{_FIELDS_TASK}" for name in field.fields()["all"]]
        cases += [f"adam:{task}" for task in _FUNCTIONS] + [f"sgd:{task}" for task in _NETWORKS]
    with tempfile.TemporaryDirectory() as cache:
        outcomes = check(cases, Path(cache))
    print(*outcomes, sep="\n")
    sys.exit(not all(outcome.passed for outcome in outcomes))


if __name__ == "__main__":
    main()
