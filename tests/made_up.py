"""Results folders from made-up histories, for sizes and cases that are slow to run for real."""

from dataclasses import replace

import numpy as np

import optimizerbench as ob
from optimizerbench.records import Result, as_setting, digest
from optimizerbench.results.costs import Cost, write_cost
from optimizerbench.results.published.archive import Provenance
from optimizerbench.results.store import (
    CellRecord,
    Choice,
    Described,
    Manifest,
    Search,
    Store,
    Trial,
)

HOSTILE = "<b>&_%=1+1"
RATES = [0.001, 0.01, 0.1, 1.0]
PROVENANCE = Provenance(command="run it", commit="abc123", hardware="one core", time="1 s")


def write(folder, tasks, repeats=1, best=None, errors=(), validation=(), metrics=(), **suite):
    """Store {task: {optimizer: losses [seeds, steps] or None for skipped}}, and load it.

    `best` has an optimizer's winning lr in each search, and `errors` its message on a bad run.
    Training tasks are those in `validation`, which like `metrics` is {task: {optimizer: array}}.
    """
    names = list(dict.fromkeys(name for field in tasks.values() for name in field))
    seeds, steps = np.shape(next(iter(next(iter(tasks.values())).values())))
    keys = {"tasks": list(tasks), "optimizers": names, "seeds": seeds, "steps": steps}
    manifest = Manifest(
        suite=keys | {"tuning": {"method": "random", "repeats": repeats}} | suite,
        protocol="0",
        device="cpu",
        versions={"torch": "2.13.0"},
        tasks={
            task: _described(
                task, **{"kind": "training"} if task in validation else {"box": [-10, 10]}
            )
            for task in tasks
        },
        optimizers={name: _described(name, space={"lr": RATES}) for name in names},
    )
    store = Store(folder)
    store.write_manifest(manifest)
    for task, field in tasks.items():
        for name, losses in field.items():
            cell = {"task": task, "optimizer": name, "runs": digest(task, name)}
            if losses is None:
                store.write_cell(manifest, CellRecord(**cell, skipped="is too large"))
                continue
            rates = (best or {}).get(name, [0.1] * repeats)
            pairs = [(as_setting({"lr": rates[seed % repeats]}), seed) for seed in range(seeds)]
            runs = [_result(row, dict(errors).get(name, "")) for row in np.float32(losses)]
            if task in validation:
                scores = dict(metrics).get(task, {}).get(name, [np.nan] * seeds)
                trained = zip(runs, np.float32(validation[task][name]), scores, strict=True)
                runs = [replace(run, validation=v, metric=float(m)) for run, v, m in trained]
            store.runs(cell["runs"]).add(pairs, runs, Choice("eager", ""))
            searches = tuple(map(_search, rates))
            record = CellRecord(**cell, seeds=seeds, engine="eager", searches=searches)
            store.write_cell(manifest, record)
            write_cost(store.folder, record, _cost(names.index(name)))
    return ob.load(folder)


def owning(results, names):
    """Return a folder in which these optimizers are the user's code: they come from no library."""
    described = results.manifest.optimizers
    own = {name: described[name].model_copy(update={"version": ""}) for name in names}
    Store(results.folder).write_manifest(
        results.manifest.model_copy(update={"optimizers": described | own})
    )
    return ob.load(results.folder)


def field(names, seeds, steps, seed=0):
    """Return noisy descents. Earlier names tend to be faster, and every ninth one diverges."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, 1, steps, dtype=np.float32)
    made = {}
    for index, name in enumerate(names):
        speed = 12 * (1 - index / len(names)) + rng.normal() + rng.normal(0, 0.3, (seeds, 1))
        noise = 0.01 * rng.standard_normal((seeds, steps), np.float32)
        made[name] = 1000 * np.exp(noise - speed.astype(np.float32) * time ** rng.uniform(0.4, 1))
        if index % 9 == 8:
            made[name][::3, steps // 2 :] = np.inf
    return made


def _described(name, **details):
    return Described(id=digest(name), code="c0de", origin="m:C", version="1", details=details)


def _cost(index):
    """The times are 0.5, 1, 1.5, ... of AdamW's, and the states 0, 0.5 and 1 in turn."""
    times = {"seconds": (1 + index) / 2, "adamw_seconds": 1, "margin": 0.125}
    return Cost(**times, state_bytes=index % 3 * 40, adamw_state_bytes=80, device="cpu")


def _result(losses, error):
    if np.isfinite(losses[-1]):
        return Result(losses, "completed", "eager", "cpu")
    return Result(losses, "failed" if error else "diverged", "eager", "cpu", error)


def _search(best):
    scores = {lr: abs(np.log10(lr / best)) + best for lr in RATES}
    trials = [Trial(setting={"lr": lr}, rank=3 - s, mean_log_loss=s) for lr, s in scores.items()]
    return Search(winner={"lr": best}, trials=tuple(trials))
