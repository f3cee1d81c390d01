"""The compiled engine against the plain loop: sections of benchmark.py."""

import collections
import contextlib
import dataclasses
import functools
import gc
import resource
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import pandas as pd
from plain_loop import TEXTBOOK, plain_run

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench import field as fields
from optimizerbench.engine import compiled
from optimizerbench.engine.record import Program
from optimizerbench.engine.replay import Block, inductor
from optimizerbench.field.space import space_of
from optimizerbench.records import Run, as_setting
from optimizerbench.usercode import source

SEEDS, STEPS = 100, 1000
GENTLE = 1e-6
"""A step size at which next to nothing diverges."""


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def sample_run(name: str, task: str) -> Run:
    entry = fields.get_entry(name)
    space = space_of(entry)
    setting = dict(space.middle) | {"lr": GENTLE}
    setting |= {"betas": entry.defaults["betas"]} if "betas" in setting else {}
    return Run(entry, as_setting(setting), ob.get_task(task), 0, STEPS)


def plain_seconds(run: Run, device: str = "cpu", coordinates: int = 4_000_000) -> float:
    """Return the plain loop's seconds per step, from one shortened run after a warm-up."""
    loop = functools.partial(
        plain_run,
        functools.partial(source.load(run.entry.code), **dict(run.entry.fixed + run.setting)),
        run.task.function,
        run.task.dim,
        0,
        device=device,
        hessian=run.entry.convention.gradient == "create-graph",
    )
    loop(steps=3)
    setting_up, _ = timed(lambda: loop(steps=0))
    seconds, losses = timed(
        lambda: loop(steps=int(np.clip(coordinates // run.task.dim, 30, STEPS)))
    )
    return (seconds - setting_up) / max(1, len(losses))


def our_seconds(run: Run, seeds: int) -> float:
    """Return the product's seconds per step, at its best of three. Only the first is audited."""
    seconds, evaluations = min(_ours(run, seeds, "cpu") for _ in range(3))
    return seconds / evaluations


def _ours(run: Run, seeds: int, device: str) -> tuple[float, int]:
    keywords = {"hyperparameters": dict(run.setting), "engine": "compiled", "device": device}
    seconds, losses = timed(lambda: ob.run_optimizer(run.entry.name, run.task, seeds, **keywords))
    return seconds, int(np.isfinite(losses).sum())


def warm(runs: list[Run], device: str = "cpu") -> float:
    """Fill the kernel cache, and return the seconds spent on that alone."""
    if device != "cpu":  # Triton is slow, and the cores are idle.
        joblib.Parallel(-1)(joblib.delayed(engine.prepare)([run], device) for run in runs)
    with phases() as spent:
        engine.prepare(runs, device)
    gc.freeze()
    return spent["compile"]


@contextlib.contextmanager
def phases() -> Iterator[dict[str, float]]:
    spent: dict[str, float] = collections.defaultdict(float)

    def counted(phase: str, owner: Any, name: str) -> Any:
        real = getattr(owner, name)

        def wrapper(*args: Any) -> Any:
            seconds, result = timed(lambda: real(*args))
            spent[phase] += seconds
            return result

        return mock.patch.object(owner, name, wrapper)

    with (
        counted("record", Program, "itinerary"),
        counted("compile", inductor, "compiled"),
        counted("replay", Block, "run"),
        counted("audit", compiled, "audit"),
    ):
        yield spent


def summarise(cells: pd.DataFrame, spent: dict[str, float]) -> None:
    """Print ratios of summed seconds: by task, overall, and for the worst optimizers."""
    for by, shown in (("task", len(cells)), ("optimizer", 6)):
        sums = cells.groupby(by)[["plain", "ours"]].sum()
        print(sums.assign(ratio=sums.plain / sums.ours).nsmallest(shown, "ratio").round(1), "\n")
    plain, ours = cells.plain.sum(), cells.ours.sum()
    print(f"all: {plain:.0f} s against {ours:.0f} s, {plain / ours:.1f} times")
    shares = spent | {"other": ours - sum(spent.values())}
    print("share of time:", ", ".join(f"{k} {v / ours:.0%}" for k, v in shares.items()))


def adam(args: Namespace) -> None:
    for task in ("ackley-10k", "ackley-100k"):
        run = sample_run("adam", task)
        warm([run])
        plain, ours = plain_seconds(run, coordinates=10**8), our_seconds(run, SEEDS)
        print(f"{task}: {plain * 1e6:.0f} µs against {ours * 1e6:.1f}, {plain / ours:.1f} times")


def field(args: Namespace) -> None:
    names = args.optimizers or fields.fields()["article"]
    tasks = [f"{function}-{dim}" for function in TEXTBOOK for dim in ("10k", "100k")]
    runs = [sample_run(name, task) for task in tasks for name in names]
    compiling = warm(runs, args.device)
    audited = set(names[:: args.audit_every])
    cells = pd.DataFrame(_cell(run, run.entry.name in audited, args) for run in runs)
    summarise(cells, dict(cells[["record", "replay"]].sum()))
    audits = cells.audit.sum() * len(names) / len(audited)
    ratio = cells.plain.sum() / (cells.ours.sum() + audits)
    print(f"with audits of {audits:.0f} s, unless their verdicts were cached: {ratio:.1f} times")
    suite = (cells.record + cells.replay / SEEDS * (3 * cells.settings + SEEDS)).sum()
    print(f"compiling: {compiling:.0f} s, {compiling / suite:.1%} of the grid suite at these rates")


def _cell(run: Run, audited: bool, args: Namespace) -> dict[str, Any]:
    """Return both sides' seconds for 100 seeds. Each stops a run where it diverges.

    With fewer seeds timed, all is scaled but the recording and the audit, which are done once.
    """
    scale = 1 if run.task.dim < 100_000 else SEEDS / args.large_seeds
    audit = compiled.audit if audited else mock.Mock()
    with mock.patch.object(compiled, "audit", audit), phases() as spent:
        seconds, evaluations = _ours(run, round(SEEDS / scale), args.device)
    return {
        "optimizer": run.entry.name,
        "task": run.task.name,
        "settings": space_of(run.entry).size,
        "plain": plain_seconds(run, args.device) * evaluations * scale,
        "ours": spent["record"] + (seconds - spent["record"] - spent["audit"]) * scale,
        "record": spent["record"],
        "replay": spent["replay"] * scale,
        "audit": spent["audit"],
    }


def unrecorded(args: Namespace) -> None:
    """The optimizers of `all` that cannot be recorded, under `auto` against the eager engine."""
    tasks = [ob.get_task(f"{function}-10k") for function in TEXTBOOK]
    rows = []
    for entry in map(fields.get_entry, args.optimizers or fields.fields()["all"]):
        runs = [Run(entry, (), task, 0, STEPS // 2) for task in tasks]
        if fields.why_skipped(entry, tasks[0]) or not (why := engine.why_not_compiled(runs[0])):
            continue
        if why.startswith("it raises"):  # It needs a keyword that only a search would give it.
            continue
        for run in runs:
            engine.compute([dataclasses.replace(run, steps=50)], "eager", "cpu", why)
            works = (functools.partial(engine.compute, [run], "eager", "cpu", w) for w in ("", why))
            rows.append((entry.name, *(timed(work)[0] for work in works)))
    sums = pd.DataFrame(rows, columns=["optimizer", "eager", "auto"]).groupby("optimizer").sum()
    print(sums.assign(share=sums.auto / sums.eager).round(2))
    print(f"together {sums.auto.sum() / sums.eager.sum():.2f} of the eager engine's time")


def grid(args: Namespace) -> None:
    """A whole search through `ob.run`, with its recording, storing and ranking."""
    names = args.optimizers or fields.fields()["article"]
    tasks = [f"{function}-10k" for function in TEXTBOOK]
    warm([sample_run(name, task) for task in tasks for name in names])
    rows = []
    with phases() as spent:
        for name in names:
            for task in tasks:
                seconds, evaluations = _search(name, task)
                plain = plain_seconds(sample_run(name, task), coordinates=2_000_000) * evaluations
                rows.append({"optimizer": name, "task": task, "plain": plain, "ours": seconds})
    cells = pd.DataFrame(rows)
    summarise(cells, spent)


def _search(name: str, task: str) -> tuple[float, int]:
    """Return a search's seconds and its finite losses: the plain loop also stops on diverging."""
    with tempfile.TemporaryDirectory() as out:
        keywords = {"optimizers": [name], "tasks": [task], "seeds": 1, "jobs": 0, "device": "cpu"}
        seconds, _ = timed(lambda: ob.run("grid", out=out, engine="compiled", **keywords))
        runs = pd.concat(map(pd.read_parquet, Path(out).rglob("*.parquet")))
        return seconds, int(np.isfinite(np.stack(runs.history)).sum())


def sizes(args: Namespace) -> None:
    """Dimensions that nothing was tuned to. They rise, so the peak of memory is each one's own."""
    for dim in (777, 31_337, 100_003, 1_000_000):
        for name, function in (("adam", "rastrigin"), ("lamb", "rosenbrock")):
            run = sample_run(name, f"{function}-{dim}")
            warm([run])
            seeds = int(np.clip(2_000_000 // dim, 2, SEEDS))
            plain, ours = plain_seconds(run), our_seconds(run, seeds)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(
                f"{name} on {run.task.name}: {plain / ours:.1f} times, "
                f"{ours / dim * 1e9:.2f} ns a coordinate, peak {peak:.0f} MiB"
            )
