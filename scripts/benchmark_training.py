"""Training tasks against the plain loop and against JAX: sections of benchmark.py."""

import dataclasses
import functools
import itertools
import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import pytorch_optimizer
import torch
from benchmark_field import timed
from plain_training import OPTIMIZERS, batches, load, plain_training

import optimizerbench as ob
from optimizerbench import engine, records
from optimizerbench import field as fields
from optimizerbench.engine import methods
from optimizerbench.records import Run, as_setting
from optimizerbench.suite import read_suite
from optimizerbench.tools.check.subject import Subject

ROOT = Path(__file__).parents[1]
SUITE = read_suite("train")
LR = 1e-3
PLAIN = OPTIMIZERS | {"lion": lambda model, lr: pytorch_optimizer.Lion(model.parameters(), lr)}
_SHORTENED = 5


def _best_of(*works: Callable[[], Any], turns: int = 3) -> list[float]:
    """Time them in turns, so that a slow minute is slow for all."""
    times = [[timed(work)[0] for work in works] for _ in range(turns)]
    return [min(each) for each in zip(*times, strict=True)]


def _pair(file: Path, task: str, name: str) -> list[Callable[[], Any]]:
    """Return a whole run with its validations: ours, and the plain loop's."""
    module = load(file)
    ours = functools.partial(
        ob.run_optimizer,
        *(name, ob.get_task(task), 1, SUITE.steps, {"lr": LR, "weight_decay": 0.0}),
        **{"engine": "compiled", "device": "cpu", "schedule": "linear", "warmup": SUITE.warmup},
    )
    print(f"{name} on {file.stem}: the first run takes {timed(ours)[0]:.1f} s;", end=" ")
    plain = functools.partial(plain_training, module, module.datasets(), PLAIN[name], LR, 0)
    return [ours, functools.partial(plain, SUITE.steps)]


def _print(ours: float, plain: float, jax: float = 0) -> None:
    against_jax = f", {jax / ours:.2f} times JAX" if jax else ""
    step = f"{1e3 * ours / SUITE.steps:.2f} ms a step"
    print(f"then {step}, {plain / ours:.2f} times the plain loop{against_jax}", flush=True)


def networks(args: Namespace) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # XLA has no setting that keeps it to one core.
    from jax_training import training

    for task, name in itertools.product(
        SUITE.tasks, args.optimizers or ("adamw", "lion", "muon", "soap")
    ):
        works = _pair(file := ROOT / "tasks" / f"{task}.py", task, name)
        if name in ("adamw", "lion"):
            works.append(training(load(file), task, name, LR, SUITE.steps))
        _print(*_best_of(*works))
    os.sched_setaffinity(0, cores)


def stock(args: Namespace) -> None:
    files = sorted((ROOT / "scripts" / "stock").glob("*.py"))
    for file, name in itertools.product(files, args.optimizers or ("adamw", "soap")):
        _print(*_best_of(*_pair(file, str(file), name)))


def train(args: Namespace) -> None:
    """Estimate the `train` suite from one run of each cell, a fifth as long as the suite's."""
    rows = []
    with mock.patch.object(records, "_VALIDATIONS", 10 // _SHORTENED):
        for task in map(ob.get_task, SUITE.tasks):
            entries = map(fields.get_entry, args.optimizers or fields.fields()["all"])
            rows += [_cell(entry, task) for entry in entries if not fields.why_skipped(entry, task)]
    cells = pd.DataFrame(rows)
    hours = cells.groupby("optimizer")[["plain", "ours"]].sum().sort_values("ours") / 3600
    print(hours.assign(ratio=hours.plain / hours.ours).tail(8).round(2), "\n")
    for label, part in (("all", hours), ("all but the eight above", hours[:-8])):
        plain, ours = part.sum()
        print(f"{label}: {plain:.1f} core-hours against {ours:.1f}, {plain / ours:.2f} times")


def _cell(entry: Any, task: Any) -> dict[str, Any]:
    """Scale a run up to the cell. What a first run costs more, as compiling does, counts once."""
    subject, steps = Subject.of(entry), SUITE.steps // _SHORTENED
    setting = as_setting(subject.at(subject.near(LR)))
    run = Run(entry, setting, task, 0, steps, schedule="linear", warmup=SUITE.warmup)
    runs = SUITE.tuning.budget * SUITE.tuning.repeats + SUITE.seeds
    chosen, why = engine.choose_engine(
        "auto", dataclasses.replace(run, steps=SUITE.steps), runs, "cpu"
    )
    first, _ = timed(
        lambda: engine.compute([dataclasses.replace(run, steps=2)], chosen, "cpu", why)
    )
    ours, _ = timed(lambda: engine.compute([run], chosen, "cpu", why))
    plain, _ = timed(lambda: _plainly(run))
    scale = runs * _SHORTENED
    return {"optimizer": entry.name, "plain": plain * scale, "ours": first + ours * scale}


def _plainly(run: Run) -> None:
    """Train in a plain loop. Only the making and the calling of the optimizer are the product's."""
    network = run.task.instance(0)
    task, (data, validation) = network.file, _data(network.file)
    method, stream = methods.build(run, network), batches(data, task.BATCH_SIZE, 0)
    spent = validated = 0

    def evaluate(point: Any, known: None = None) -> torch.Tensor:
        nonlocal spent
        spent += 1
        loss = network.call("loss", point, batch)
        loss.item()
        return loss

    with torch.nn.attention.sdpa_kernel(_attention(run)):
        while spent < run.steps:
            batch = next(stream)
            method.update(evaluate)
            if spent >= (validated + 1) * SUITE.steps // 10:
                validated += 1
                with torch.no_grad():
                    task.loss(network.module.eval(), validation).item()
                network.module.train()


def _attention(run: Run) -> Any:
    kinds = torch.nn.attention.SDPBackend
    twice = run.entry.convention.gradient == "create-graph"
    return [kinds.MATH] if twice else [kinds.FLASH_ATTENTION, kinds.MATH]


@functools.cache
def _data(task: Any) -> Any:
    return task.datasets()
