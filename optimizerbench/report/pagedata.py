"""All that the report shows, as JSON. Numbers are worded here, as the command line words them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from optimizerbench.errors import InputError
from optimizerbench.report import captions, notes, pageranks, plotdata, prices, sensitivity, tables
from optimizerbench.report.pagetables import amount, effect_tables
from optimizerbench.report.query import in_order
from optimizerbench.results import Published, Results, views
from optimizerbench.results.flags import KINDS
from optimizerbench.results.searches import best_setting

Json = dict[str, Any]


def page_data(results: Results, asked: Sequence[str] = ()) -> Json:
    parts = [part for part in results.by_kind().values() if part.ranked_tasks()]
    if not parts:
        raise InputError(f"nothing has finished in {results.folder}")
    return {
        "name": results.folder.resolve().name,
        "kinds": [_kind(part, asked) for part in parts],
        "colours": plotdata.COLOURS,
        "marks": {mark: legend._asdict() for mark, legend in plotdata.MARKS.items()},
        "leastLogSpan": plotdata.LEAST_LOG_SPAN,
        "stateAxis": {"linearWidth": prices.STATE_LINEAR_WIDTH, "ticks": prices.STATE_TICKS},
        "prices": [{"name": name, "title": title} for name, title in prices.TITLES.items()],
    }


def _kind(results: Results, asked: Sequence[str]) -> Json:
    """Return all that the page shows of the functions, or of the training tasks."""
    tasks = [_scope(results, task) | _task(results, task) for task in results.ranked_tasks()]
    overall, training = results.standings(), results.is_training()
    names = in_order(results, overall)
    flagged = {kind for task in tasks for cell in task["cells"] for kind in cell["flags"]}
    described = results.manifest.optimizers
    return {
        "name": "training tasks" if training else "functions",
        "tunedByLoss": sensitivity.is_tuned_by_loss(results),
        "searches": results.suite.repeats,
        "optimizers": [{"name": name, "settings": results.settings_tried(name)} for name in names],
        "own": results.own,
        "drawn": plotdata.drawn(results, asked),
        "overall": _scope(results, None),
        "tasks": tasks,
        "notes": [
            captions.level_with(overall),
            "Settings: how many each search chose from.",
            " ".join(captions.flag(kind) for kind in KINDS if kind in flagged),
        ],
        "leftOut": notes.left_out(results),
        "words": {
            "description": results.suite.description,
            "loss": captions.loss(training),
            "target": captions.target(views.default_target(training), training),
            "tuning": sensitivity.explanation(results),
            "tuningLoss": sensitivity.loss_name(results),
            "tuningShare": sensitivity.SHARE,
        },
        "protocol": _protocol(results),
        "code": [[name, d.origin, d.version, d.code] for name, d in described.items()],
    }


def _scope(results: Results, task: str | None) -> Json:
    """Return what follows the choice of a task, or of them all."""
    within = results.select([task]) if task else results
    costs = prices.prices(within)
    return {
        "name": task or "overall",
        **pageranks.ranks(results, task, costs),
        "outcomes": plotdata.outcomes(within),
        "where": plotdata.where(within),
        "costs": {price: [[n, amount(a)] for n, a in own.items()] for price, own in costs.items()},
        "tables": effect_tables(within),
    }


def _task(results: Results, task: str) -> Json:
    steps, curves = results.curves(task)
    flags, names = results.flags(task), results.ranked(task)
    spent = results.evaluations_to(task, views.default_target(results.is_training()))
    success, ceiling = tables.success_cells(names, spent), plotdata.ceiling(results, task)
    outcomes = plotdata.outcomes(results, task)
    cells = []
    for name, (low, median, high) in zip(names, curves, strict=True):
        setting, wins = best_setting(results.searches(task, name))
        cells.append(
            {
                "name": name,
                "low": _texts(low),
                "median": _track(plotdata.curve(median, ceiling, outcomes[name])),
                "high": _texts(high),
                "sensitivity": _sensitivity(results, task, name, ceiling),
                "setting": captions.setting(setting),
                "won": wins,
                "success": amount(success[name][0]),
                "evaluations": amount(success[name][1]),
                "flags": flags.get(name, {}),
                "engine": results.cell(task, name).engine,
            }
        )
    return {"cells": cells, "steps": steps, "ceiling": ceiling if math.isfinite(ceiling) else None}


def _sensitivity(results: Results, task: str, name: str, ceiling: float) -> Json:
    keyword, points, chosen = sensitivity.sensitivity(results, task, name)
    stars = [chosen] if chosen else []
    return {
        **_track(plotdata.points(np.array([point.loss for point in points]), ceiling)),
        "keyword": keyword,
        "values": [point.value for point in points],
        "labels": [captions.setting(((keyword, point.value),)) for point in points],
        "shares": [round(point.share, 1) for point in points],
        "chosen": [
            {"value": value, "share": round(share, 1), "loss": _texts([loss])[0]}
            for value, share, loss in stars
        ],
    }


def _track(track: plotdata.Track) -> Json:
    return track._asdict() | {"losses": _texts(track.losses)}


def _texts(losses: Iterable[float]) -> list[str]:
    """The script reads these back to place its points. JSON has no infinity."""
    return [f"{loss:.4g}" for loss in losses]


def _protocol(results: Results) -> list[tuple[str, str]]:
    suite, manifest = results.suite, results.manifest
    tuning = suite.tuning
    offered = "the whole grid" if tuning.method == "grid" else f"{tuning.budget} settings"
    functions = [task for task in results.tasks if not results.is_training(task)]
    boxes = {tuple(manifest.tasks[task].details["box"]) for task in functions}
    keys = {"schedule", "warmup", "dtype", "measure", "tie_tolerance", "aggregate"}
    facts = {
        "seeds": suite.seeds,
        "evaluations in a run": suite.steps,
        "tuning": f"{tuning.method}: {offered}",
        "tuning seeds": tuning.seeds,
        "searches": suite.repeats,
        "box": ", ".join(f"[{low:g}, {high:g}]" for low, high in sorted(boxes)),
        **suite.model_dump(include=keys | {"offset", "by"} if functions else keys),
        "device": manifest.device,
        **manifest.versions,
        **(results.provenance.model_dump() if isinstance(results, Published) else {}),
    }
    return [(key, str(value)) for key, value in facts.items() if value != ""]
