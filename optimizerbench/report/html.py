"""The report: one HTML file that needs no network. Its page, style and script are in assets/."""

import html
import json
import math
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optimizerbench.errors import InputError
from optimizerbench.ranking import Standings
from optimizerbench.report import Amount, captions, medians, plotdata, tables
from optimizerbench.results import Published, Results, views
from optimizerbench.results.flags import KINDS
from optimizerbench.results.store.files import atomic

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("dom.js", "chart.js", "board.js", "panels.js", "main.js")


def write_report(results: Results, out: str | Path, optimizers: Sequence[str] = ()) -> Path:
    """Write the report of what `ob.load` returns. `optimizers` are ticked when it opens."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"the report must be a file whose name ends in .html, not {path}")
    results.check_optimizers(optimizers)
    text = _page(results, optimizers)
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))
    return path


def _page(results: Results, picked: Sequence[str]) -> str:
    # Names reach the page only as JSON with no "<" in it, and the script sets them as text.
    data = json.dumps(_data(results, picked), separators=(",", ":"), allow_nan=False)
    return string.Template(_asset("report.html")).substitute(
        title=html.escape(results.folder.resolve().name),
        description=html.escape(results.suite.description),
        style=_asset("report.css"),
        data=data.replace("<", "\\u003c"),
        script="\n".join(map(_asset, _SCRIPTS)),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _data(results: Results, picked: Sequence[str]) -> dict[str, Any]:
    if not results.ranked_tasks():
        raise InputError(f"nothing has finished in {results.folder}")
    return {
        "kinds": [
            _kind(part, picked) for part in results.by_kind().values() if part.ranked_tasks()
        ],
        "colours": plotdata.COLOURS,
        "searches": results.suite.repeats,
        "protocol": _protocol(results),
        "code": [[n, d.origin, d.version, d.code] for n, d in results.manifest.optimizers.items()],
    }


def _kind(results: Results, picked: Sequence[str]) -> dict[str, Any]:
    """Return all that the page shows of the functions, or of the training tasks."""
    tasks = [_task(results, task) for task in results.ranked_tasks()]
    names, training = tables.in_order(results, results.standings()), results.is_training()
    return {
        "name": "training tasks" if training else "functions",
        "optimizers": [{"name": name, "settings": results.settings_tried(name)} for name in names],
        "picked": list(dict.fromkeys(picked)) or plotdata.featured(names, training),
        "overall": _scope(results, None),
        "tasks": tasks,
        "notes": [
            captions.level_with(results.standings()),
            "Settings: how many each search chose from.",
            " ".join(map(captions.flag, KINDS)),
            *(note for task in results.tasks for note in captions.left_out(results, task)),
        ],
        "words": {
            "rule": captions.rule(results),
            "loss": captions.loss(training),
            "score": captions.tuning_score(training),
            "target": captions.target(views.default_target(training), training),
        },
        "agreement": tables.table_of(results, "agreement").as_json(),
    }


def _scope(results: Results, task: str | None) -> dict[str, Any]:
    each = tables.view_standings(results, task)
    own = next(iter(each.values()))
    early = results.over_time(task)
    return {
        "name": task or "overall",
        "views": [_view(results, name, standings) for name, standings in each.items()],
        "wins": np.rint(100 * own.wins).astype(int).tolist(),
        "checkpoints": list(early),
        "bySteps": [
            [name, [round(s.average_rank[name], 2) for s in early.values()]] for name in own.names
        ],
    }


def _view(results: Results, name: str, standings: Standings) -> dict[str, Any]:
    rows = [
        {
            "name": optimizer,
            "place": standings.place[optimizer],
            "rank": round(rank, 4),
            "margin": standings.margin[optimizer],
            "level": tables.level_places(standings, optimizer),
        }
        for optimizer, rank in standings.average_rank.items()
    ]
    return {
        "name": name,
        "rows": rows,
        "groups": [[standings.names.index(group[0]), len(group)] for group in standings.groups],
        "note": captions.uncertainty(results, standings),
    }


def _task(results: Results, task: str) -> dict[str, Any]:
    training = results.is_training(task)
    for measure in views.standard_measures(results.suite.steps, training):
        results.measure(task, measure)  # now, while this task's histories are in memory
    steps, curves = results.curves(task)
    flags, names = results.flags(task), results.ranked(task)
    spent = results.evaluations_to(task, views.default_target(training))
    success, finals = tables.success_cells(names, spent), medians.final_losses(results, task)
    metrics = medians.metrics(results, task) if training else {}
    cells = []
    for name, quantiles in zip(names, curves, strict=True):
        setting, wins = tables.best_setting(results.searches(task, name))
        keyword, values, losses = plotdata.sensitivity(results, task, name)
        cells.append(
            {
                "name": name,
                "curve": list(map(_short, quantiles)),
                "sensitivity": {"keyword": keyword, "x": _short(values), "y": _short(losses)},
                "setting": captions.setting(setting),
                "won": wins,
                "success": list(map(_value, success[name])),
                "final": _value(finals[name]),
                "metric": _value(metrics.get(name)),
                "flags": flags.get(name, {}),
                "engine": results.cell(task, name).engine,
            }
        )
    (ceiling,) = _short([plotdata.ceiling(results, task)])
    return _scope(results, task) | {"cells": cells, "steps": steps, "ceiling": ceiling}


def _value(amount: Amount | None) -> float | None:
    return amount.value if amount else None


def _short(values: Iterable[float]) -> list[float | None]:
    """Keep four digits. JSON has no infinity, so None stands for it."""
    rounded = (float(f"{value:.4g}") for value in values)
    return [value if math.isfinite(value) else None for value in rounded]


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
