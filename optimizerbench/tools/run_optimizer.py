"""One optimizer at one setting, computed in this process and not stored."""

import logging
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, get_args

import numpy as np
import pydantic

from optimizerbench import engine as engines
from optimizerbench import field
from optimizerbench.errors import InputError, advised, unknown
from optimizerbench.field.probing import why_unscheduled
from optimizerbench.records import Dtype, Measure, Run, Schedule, TaskRecord, as_setting
from optimizerbench.task import get_task
from optimizerbench.usercode import source

_SEEDS = pydantic.TypeAdapter(list[pydantic.NonNegativeInt])
_log = logging.getLogger("optimizerbench")


def run_optimizer(
    optimizer: Any,
    task: str | TaskRecord,
    seeds: int | Iterable[int] = 1,
    steps: int = 1000,
    hyperparameters: Mapping[str, Any] | None = None,
    engine: str = "auto",
    device: str = "auto",
    dtype: Dtype = "float32",
    measure: Measure = "evaluated",
    schedule: Schedule = "constant",
    warmup: float = 0.0,
    validation: bool = False,
) -> np.ndarray:
    """Return the loss histories [seeds, steps] of a named optimizer or an optimizer class.

    `seeds` lists the seeds, or counts them from 0. A run is +inf once it diverges or raises.
    With `validation`, return a training task's validation losses [seeds, points] instead.
    """
    source.forget(tasks=False)  # A task's data are made again only if what it read has changed.
    entry = field.get_entry(optimizer, fixed=hyperparameters)
    setting = as_setting(hyperparameters or {})
    field.check_keywords(entry, dict(setting))
    for kind, value, valid in (
        ("dtype", dtype, Dtype),
        ("measure", measure, Measure),
        ("schedule", schedule, Schedule),
    ):
        if value not in get_args(valid):
            raise unknown(kind, str(value), get_args(valid))
    task = get_task(task, dtype=dtype) if isinstance(task, str) else task
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise InputError(f"steps must be a whole number above 0, not {steps!r}")
    if not isinstance(warmup, Real) or not 0 <= warmup <= 1:
        raise InputError(f"warmup must be a share of the steps, from 0 to 1, not {warmup!r}")
    if validation and not task.anatomy:
        raise InputError(f"{task.name} is a function, which has no validation loss")
    if reason := field.why_skipped(entry, task):
        raise InputError(f"{entry.name} cannot run {task.name}: {reason}")
    protocol = int(steps), dtype, measure, schedule, float(warmup)
    runs = [Run(entry, setting, task, seed, *protocol) for seed in _listed(seeds)]
    device = engines.resolve_device(device)
    chosen, why = engines.choose_engine(engine, runs[0], len(runs), device)
    try:
        results = engines.compute(runs, chosen, device, why)
    except engines.Refuted as refuted:
        if engine == "compiled":
            raise InputError(f"{entry.name} cannot be compiled: {refuted}") from None
        _log.warning(f"{entry.name} runs eagerly: {refuted}")
        results = engines.compute(runs, "eager", device)
    if engine == "compiled" and (reasons := [r.why_eager for r in results if r.why_eager]):
        _log.warning("%d runs went eager: %s", len(reasons), reasons[0])
    failed = [result for result in results if result.status == "failed"]
    if len(failed) == len(runs) and not any(np.isfinite(r.history[1:2]).any() for r in failed):
        raise InputError(f"{entry.name} cannot take a step: {advised([r.message for r in failed])}")
    if failed:
        message = "%s raised in %d of %d runs: %s"
        _log.warning(message, entry.name, len(failed), len(runs), failed[0].message)
    if remark := why_unscheduled(runs[0]):
        _log.warning(f"{entry.name} {remark}")
    return np.stack([result.validation if validation else result.history for result in results])


def _listed(seeds: int | Iterable[int]) -> list[int]:
    try:
        listed = _SEEDS.validate_python(
            range(seeds) if isinstance(seeds, int | np.integer) else seeds
        )
    except pydantic.ValidationError as error:
        raise InputError(f"seeds must be whole numbers from 0 up, not {seeds!r}") from error
    if not listed:
        raise InputError("there are no seeds to run")
    return listed
