"""The tables that say by how much an optimizer is ahead, and at what price."""

from collections.abc import Mapping, Sequence
from statistics import fmean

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
    rows: list[list[Value]] = []
    devices, lacking = set(), []
    for name in query.rows(results):
        measured = effects.measured_costs(results, name)
        devices |= {each.device for each in measured}
        size = round(fmean(each.state_bytes for each in measured)) if measured else None
        time, state = effects.overall_cost(results, name) or (None, None)
        rows.append([name, time, state, size, len(measured)])
        for task in (task for task in results.tasks if name in results.ranked(task)):
            if (tried := results.cost(task, name)) is None:
                lacking.append((task, name, "not measured"))
            elif tried.why:
                lacking.append((task, name, f"not measured: it {tried.why}"))
    said = [
        "Time: one eager update, without the loss and its gradient, timed in turns with AdamW's.",
        "In brackets is a 95% t interval over parts of that run. It holds for that machine alone.",
        "State: the bytes that it keeps between updates, without the parameters.",
        "Each figure is the mean over the tasks on which it was measured.",
        *notes.about(lacking, results.tasks),
    ]
    where = f" (device: {', '.join(sorted(devices))})" if devices else ""
    title = f"Cost as a multiple of AdamW's, lower is better{where}"
    return Table(title, ["optimizer", "time", "state", "bytes", "tasks"], rows, said)


def _table(title: str, names: Sequence[str], columns: _Columns, said: Sequence[str]) -> Table:
    rows = [[name, *(column.get(name) for column in columns.values())] for name in names]
    return Table(title, ["optimizer", *columns], rows, said)
