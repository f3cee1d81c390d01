"""A stored field: open it, and find again the tasks and optimizers that it was run with."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from optimizerbench import field
from optimizerbench.errors import InputError
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.field.catalogue import known
from optimizerbench.field.space import Axis, Space
from optimizerbench.records import PROTOCOL_VERSION, Code, Entry, SameAs, as_setting, digest
from optimizerbench.results import Results, load
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.results.store import Described
from optimizerbench.suite import built_in
from optimizerbench.task import Task, distinct, get_task


def open_field(against: str | Path | Results) -> Results:
    name = str(against)
    if name in built_in().keys() - shipped_suites().keys() and not any(Path(name).glob("*.json")):
        raise InputError(
            f"the suite {name!r} is not published; run it with `optimizerbench run {name} "
            "--out DIR`, and compare against DIR"
        )
    results = against if isinstance(against, Results) else load(against)
    if results.manifest.protocol != digest(PROTOCOL_VERSION, results.suite.protocol):
        raise InputError(f"{results.folder} was run under another release's protocol; run it again")
    return results


def tasks_of(stored: Results, wanted: Sequence[str] | None) -> list[Task]:
    """Return the tasks under the field's protocol. Those that it holds must be unchanged."""
    tasks = []
    for name in stored.ranked_tasks() if wanted is None else wanted:
        details = stored.manifest.tasks[name].details if name in stored.tasks else {}
        name = f"{details['file']}-{details['dim']}" if "file" in details else name
        task = get_task(name, stored.suite.box, stored.suite.offset)
        if task.name in stored.tasks and stored.manifest.tasks[task.name].id != digest(task):
            raise InputError(
                f"{task.name} is not the task that {stored.folder} was run on: its file, box or "
                "start points differ; run the field again"
            )
        tasks.append(task)
    if not tasks:
        raise InputError(f"there is no task to compare on in {stored.folder}")
    return distinct(tasks)


def contestant_of(stored: Results, name: str) -> Contestant:
    """Return a member of the field exactly as it was run, so that it can run more."""
    described = stored.manifest.optimizers[name]
    space = Space(tuple(_axis(*axis) for axis in described.details["space"].items()))
    for entry in _entries(name, described):
        objects = {k: v for k, v in entry.fixed if isinstance(v, Code | SameAs)}
        fixed = described.details["fixed"]
        fixed = fixed | {k: v for k, v in objects.items() if isinstance(fixed.get(k), str)}
        max_dim = stored.suite.max_dim_for(entry.max_dim)
        entry = dataclasses.replace(entry, name=name, fixed=as_setting(fixed), max_dim=max_dim)
        if digest(entry, space) == described.id:
            return Contestant(entry, space)
    raise InputError(
        f"the field's {name} has to run, but its code ({described.version or 'a file of yours'}) "
        "is not here as it was; keep to the stored seeds and tasks, or leave it out of the field"
    )


def _entries(name: str, described: Described) -> Iterator[Entry]:
    """Yield the entries that a member may have been made from; it may have been renamed."""
    if name in known():
        yield field.get_entry(name)
    yield from (field.get_entry(n) for n, t in known().items() if t["target"] == described.origin)
    if "file" in described.details or described.version:
        module, _, attribute = described.origin.partition(":")
        where = described.details["file"] if module.startswith("_user_") else module
        yield field.get_entry(f"{where}:{attribute}", fixed=described.details["fixed"])


def _axis(name: str, values: list[object]) -> Axis:
    keyword, _, entry = name.removesuffix("]").partition("[")
    ((_, frozen),) = as_setting({name: values})
    return Axis(keyword, frozen, int(entry) if entry else None)
