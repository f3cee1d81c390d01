"""Measure the command's own work: planning, storing, choosing winners, resuming and loading.

A stand-in for the engine answers at once, so all of the time is the scheduler's.
"""

import argparse
import contextlib
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench.experiment import pools
from optimizerbench.experiment.execute import Experiment
from optimizerbench.experiment.plan import plan
from optimizerbench.experiment.workers import Call, Here
from optimizerbench.experiment.workers.pool import Answer
from optimizerbench.records import Result, Run
from optimizerbench.suite import read_suite

_SHORT_STEPS = 4
_SCALES = {1: (8, 1), 10: (16, 5)}
"""Multiples of the `grid` suite's runs, as a number of tasks and a multiple of its seeds."""


class StandIn(Here):
    """Does the command's side of a worker's traffic: it packs calls and unpacks answers."""

    def __init__(self) -> None:
        super().__init__("cpu")
        self.units = self.runs = 0
        self.excluded = 0.0
        """Seconds that a worker would have spent."""
        self._random = np.random.default_rng(0)

    def submit(self, call: Call) -> Answer:
        call.packed()
        start = time.perf_counter()
        reply = pickle.dumps(super().submit(call).result())
        self.excluded += time.perf_counter() - start
        answer = Answer()
        answer.set_result(pickle.loads(reply))
        return answer

    def compute(self, runs: Sequence[Run], name: str, device: str) -> list[Result]:
        self.units += 1
        self.runs += len(runs)
        losses = self._random.random((len(runs), runs[0].steps), np.float32)
        return [Result(history, "completed", "compiled", device) for history in losses]


@contextlib.contextmanager
def standing_in() -> Iterator[tuple[StandIn, Path]]:
    pool = StandIn()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(engine, "compute", pool.compute),
        mock.patch.object(engine, "choose_engine", return_value=("compiled", "")),
        mock.patch.object(pools, "local", return_value=contextlib.nullcontext(pool)),
    ):
        yield pool, Path(folder)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return a result and its CPU seconds."""
    start = time.process_time()
    return work(), time.process_time() - start


def growth(tasks: int, times: int) -> dict[str, float]:
    """Time the `grid` suite's field on a number of tasks, with `times` as many seeds."""
    grid, names = read_suite("grid"), [f"sphere-{2 + index}" for index in range(tasks)]
    seeds = {"seeds": times * grid.seeds, "tuning": {"seeds": times * grid.tuning.seeds}}
    suite = read_suite(grid, tasks=names, steps=_SHORT_STEPS, **seeds)
    with standing_in() as (pool, out):
        experiment, planning = timed(lambda: Experiment(plan(suite), out, "cpu"))
        _, sweeping = timed(experiment.run)
        _, resuming = timed(lambda: ob.run(suite, out, device="cpu"))
        _, loading = timed(lambda: ob.load(out).ranking())
    seconds = {"plan": planning, "sweep": sweeping, "resume": resuming, "load": loading}
    return {"runs": pool.runs} | {f"{name} s": value for name, value in seconds.items()}


def overhead(task: str) -> dict[str, float]:
    """Time one task of the `grid` suite as it is, with its real units and histories."""
    cells = plan(read_suite("grid", tasks=[task]))
    with standing_in() as (pool, out):
        start = time.perf_counter()
        Experiment(cells, out, "cpu").run()
        seconds = time.perf_counter() - start - pool.excluded
    work = pool.runs * engine.estimated_seconds(cells[0].sample, "compiled")
    return {
        "units": pool.units,
        "ms a unit": 1e3 * seconds / pool.units,
        "estimated work a unit, s": work / pool.units,
        "workers fed": work / seconds,
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=int, nargs="*", choices=_SCALES, default=list(_SCALES))
    parser.add_argument("--tasks", nargs="*", default=["sphere-10k", "sphere-100k"])
    args = parser.parse_args(argv)
    plan(read_suite("grid"))  # The first plan pays for imports.
    for scale in args.scales:
        _show(f"{scale} × grid", growth(*_SCALES[scale]))
    for task in args.tasks:
        _show(task, overhead(task))


def _show(title: str, figures: dict[str, float]) -> None:
    shown = (f"{name} {round(value, 2):,}" for name, value in figures.items())
    print(f"{title}: {'; '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
