"""Show that each optimizer learns on each shipped training task, and what the suite `train` costs.

Step sizes are tried until one reaches the task's goal. Runs are kept in FILE, so it resumes.
"""

import argparse
import collections
import dataclasses
import json
import time
from pathlib import Path

from optimizerbench import engine
from optimizerbench.experiment.plan import Cell, plan
from optimizerbench.records import as_setting
from optimizerbench.suite import read_suite
from optimizerbench.tools.check.subject import Subject

GOALS = {"words": 4.3, "fashion": 1.4, "autoencoder": 8.0}
"""Validation losses well below those of a constant prediction: 4.49, 2.30 and about 15.7."""
SIZES = (1e-2, 0.3, 3.0, 1e-3, 0.05, 30.0, 1e-4, 1e3, 0.1, 0.2, 1.0, 3e-3)


def trial(cell: Cell, size: float) -> dict:
    keywords = Subject.of(cell.entry).at(size)
    if cell.entry.name == "a2grad":  # It ignores lr.
        keywords = {"beta": 1 / size, "lips": 0.1}
    keywords.pop("num_iterations", None)
    run = dataclasses.replace(cell.sample, setting=as_setting(keywords))
    chosen, _ = engine.choose_engine("auto", run, cell.planned(), "cpu")
    engine.compute([dataclasses.replace(run, steps=1)], chosen, "cpu")  # Compiling is not timed.
    began = time.process_time()
    (result,) = engine.compute([run], chosen, "cpu")
    return {
        "cell": [cell.task.name, cell.entry.name],
        "size": size,
        "status": result.status,
        "loss": float(result.validation[-1]),
        "message": result.message,
        "seconds": time.process_time() - began,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--optimizers", type=lambda text: text.split(","))
    args = parser.parse_args()
    args.file.touch()
    known = collections.defaultdict(dict)
    for found in map(json.loads, args.file.read_text().splitlines()):
        known[*found["cell"]][found["size"]] = found

    completed, learned, hours = (collections.Counter() for _ in range(3))
    for cell in plan(read_suite("train", optimizers=args.optimizers)):
        task, name = cell.task.name, cell.entry.name
        if cell.skipped:
            continue
        trials = known[task, name]
        for size in SIZES:
            if size not in trials:
                trials[size] = trial(cell, size)
                with args.file.open("a") as file:
                    print(json.dumps(trials[size]), file=file)
            if trials[size]["loss"] < GOALS[task]:
                break
        best = min(trials.values(), key=lambda found: found["loss"])
        completed[task] += best["status"] == "completed"
        learned[task] += best["loss"] < GOALS[task]
        hours[name] += best["seconds"] * cell.planned() / 3600
        if best["loss"] >= GOALS[task]:
            print(
                f"{task}: {name} ends at {best['loss']:.3g} at best {best['message']}", flush=True
            )
    for task in completed:
        print(f"{task}: {completed[task]} complete it, and {learned[task]} reach {GOALS[task]}")
    dearest = ", ".join(f"{name} {spent:.1f}" for name, spent in hours.most_common(5))
    print(f"The suite takes {hours.total():.1f} core-hours if no run diverges: {dearest}, ...")


if __name__ == "__main__":
    main()
