"""Settle `--device auto` on a machine with GPUs, by trying each in a worker."""

import contextlib
import functools
import logging
from collections.abc import Sequence

from joblib import cpu_count

from optimizerbench.engine import estimated_seconds, proof
from optimizerbench.engine.replay import missing_compiler
from optimizerbench.errors import InputError
from optimizerbench.experiment import calls
from optimizerbench.experiment.workers import Call, Fault, Here, local_pool, memory_share
from optimizerbench.records import EngineName, Run

_PROVING_SECONDS = 300.0
_LAUNCHING_SECONDS, _GPU_CORES = 3e-3, 100
"""Estimates for a network's eager step on a GPU: its launches, and the cores that a GPU equals."""

Work = Sequence[tuple[Run, int]]
"""A sample of each cell, and the number of runs that it needs."""


def place(work: Work, engine: str, here: bool, bound: bool) -> proof.Placement:
    """Choose the faster path that works. A folder with a GPU's runs is `bound` to a GPU."""
    proofs = _proofs(engine != "eager", here)
    eagerly = engine != "compiled" and (bound or _eager_gpus_are_faster(work, len(proofs)))
    placement = proof.place(proofs, eagerly)
    if bound and placement.device == "cpu":
        flaw = next(iter(proofs.values())).flaw
        raise InputError(f"the folder holds runs from a GPU, and {flaw}; use another folder")
    if placement.notice:
        _say_once(placement.notice)
    return placement


@functools.cache
def _say_once(notice: str) -> None:
    logging.getLogger("optimizerbench").warning(notice)


@functools.cache
def _proofs(compiling: bool, here: bool) -> dict[str, proof.Proof]:
    """A card that this torch does not support may crash its process, or hang it."""
    gpus, proofs = proof.gpus(), {}
    call = Call(functools.partial(calls.prove, compiling), _PROVING_SECONDS)
    with contextlib.ExitStack() as stack:
        workers = (local_pool([gpu], memory_share(len(gpus)), calls.PRELOAD) for gpu in gpus)
        pools = map(Here, gpus) if here else map(stack.enter_context, workers)
        for gpu, answer in zip(gpus, [pool.submit(call) for pool in pools], strict=True):
            try:
                proofs[gpu] = answer.result()[0]
            except Fault as fault:
                proofs[gpu] = proof.Proof(f"its trial run {fault}", runs_eagerly=False)
    return proofs


def _eager_gpus_are_faster(work: Work, gpus: int) -> bool:
    engine: EngineName = "eager" if missing_compiler("cpu") else "compiled"
    on_a_core = sum(count * estimated_seconds(run, engine) for run, count in work)
    on_a_gpu = sum(count * _eager_seconds_on_a_gpu(run) for run, count in work)
    return on_a_gpu / gpus < on_a_core / cpu_count()


def _eager_seconds_on_a_gpu(run: Run) -> float:
    if run.task.anatomy:
        return run.steps * _LAUNCHING_SECONDS + estimated_seconds(run, "eager") / _GPU_CORES
    return estimated_seconds(run, "eager", "cuda")
