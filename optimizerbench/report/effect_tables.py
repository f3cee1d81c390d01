"""The tables that say by how much an optimizer is ahead, and at what price."""

from collections.abc import Mapping, Sequence

from optimizerbench.errors import InputError
from optimizerbench.ranking.measures import REFERENCE
from optimizerbench.report import captions, effects, notes
from optimizerbench.report.query import Query
from optimizerbench.report.table import Table, Value
from optimizerbench.results import Results

_Columns = dict[str, Mapping[str, Value]]


def losses(results: Results, query: Query) -> Table:
    columns: _Columns = {}
    training, suite = results.is_training(), results.suite
    for task in results.ranked_tasks():
        columns[task] = effects.losses(results, task)
        if training and (metrics := effects.metrics(results, task)):
            columns[f"{task} metric"] = metrics
    said = [
        captions.median_uncertainty(results, suite.seeds),
        "Diverged: on half of the seeds or more. A dash: it did not run.",
    ]
    if len(columns) > len(results.ranked_tasks()):
        said.append("Metric: the task's own, over the seeds that finished. It is not ranked.")
    title = f"Median final {captions.loss(training)} (seeds: {suite.seeds}, steps: {suite.steps})"
    return _table(title, query.rows(results), columns, said)


def speedup(results: Results, query: Query) -> Table:
    tasks, training = results.ranked_tasks(), results.is_training()
    references = {task: name for task in tasks if (name := results.reference(task))}
    if tasks and not references:
        raise InputError(
            f"a speed-up is over adamw, or else adam, and neither has run on {', '.join(tasks)}"
        )
    target = REFERENCE if query.target is None else query.target
    columns: _Columns = {task: effects.speedups(results, task, target) for task in tasks}
    seeds = min((results.speedups(t, target).shape[1] for t in references), default=0)
    reference = " or ".join(dict.fromkeys(references.values())) or "adamw"
    said = [
        captions.speedup(reference, target, training),
        captions.median_uncertainty(results, seeds),
        "Never: it does not get there on half of the seeds or more. A dash: it did not run.",
    ]
    if target != REFERENCE:
        said.append(f"Only it: it gets there, and {reference} does not.")
    if training:
        said.append("Between two validations the loss is interpolated linearly.")
    counts = f"seeds: {seeds}, steps: {results.suite.steps}"
    title = f"Median speed-up over {reference}, higher is better ({counts})"
    return _table(title, query.rows(results), columns, said)


def cost(results: Results, query: Query) -> Table:
    names, tasks = query.rows(results), results.ranked_tasks()
    columns: _Columns = {}
    devices, lacking = set(), []
    for task in tasks:
        measured = effects.costs(results, task)
        columns[f"{task} time"] = effects.times(results, task)
        columns[f"{task} state"] = effects.states(results, task)
        columns[f"{task} bytes"] = {name: each.state_bytes for name, each in measured.items()}
        devices |= {each.device for each in measured.values()}
        for name in query.shown(results.ranked(task)):
            if name not in measured:
                tried = results.cost(task, name)
                lacking.append(
                    (task, name, "not measured" + (f": it {tried.why}" if tried else ""))
                )
    said = [
        "Time: one eager update at the tuned setting, without the loss and its gradient, in turns "
        "with AdamW's on one machine. In brackets is a 95% t interval over parts of that run.",
        "State: the bytes that it keeps between updates, without the parameters.",
        *notes.about(lacking, tasks),
    ]
    where = f" (device: {', '.join(sorted(devices))})" if devices else ""
    return _table(f"Cost as a multiple of AdamW's, lower is better{where}", names, columns, said)


def _table(title: str, names: Sequence[str], columns: _Columns, said: Sequence[str]) -> Table:
    rows = [[name, *(column.get(name) for column in columns.values())] for name in names]
    return Table(title, ["optimizer", *columns], rows, said)
