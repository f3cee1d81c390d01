"""A stored field: open it, and find again the tasks and optimizers that it was run with."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from optimizerbench.errors import InputError
from optimizerbench.experiment import members, pools, releases, samples
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.editions import Editions
from optimizerbench.experiment.plan import Cell
from optimizerbench.records import PROTOCOL_VERSION, digest
from optimizerbench.results import Results, load
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.results.store import Store
from optimizerbench.suite import built_in
from optimizerbench.task import Task, distinct, get_task

_log = logging.getLogger("optimizerbench")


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
        if "file" in details:
            name = details["file"] + ("" if stored.is_training(name) else f"-{details['dim']}")
        task = get_task(name, stored.suite.box, stored.suite.offset, dtype=stored.suite.dtype)
        keyed = dataclasses.replace(task, code=Editions(stored.manifest).keyed(task.code))
        if task.name in stored.tasks and stored.manifest.tasks[task.name].id != digest(keyed):
            raise _other_task(task.name, stored)
        tasks.append(task)
    if not tasks:
        raise InputError(f"there is no task to compare on in {stored.folder}")
    return distinct(tasks)


def contestant_of(stored: Results, name: str) -> Contestant:
    """Return a member of the field as it was run, but on the installed releases."""
    for find in (members.member, members.on_installed_releases):
        if found := find(stored.manifest, stored.suite, name):
            return found
    version = stored.manifest.optimizers[name].version
    raise InputError(
        f"the field's {name} has to run, but its code ({version or 'a file of yours'}) "
        "is not here as it was; keep to the stored seeds and tasks, or leave it out of the field"
    )


def say_other_releases(stored: Results, names: Sequence[str]) -> None:
    if found := releases.differences(stored, names):
        then, now = (" and ".join(dict.fromkeys(side)) for side in (found, found.values()))
        _log.warning(
            f"the field {stored.folder.name} was run with {then}; whatever runs here uses {now}"
        )


def outdated(
    stored: Results,
    tasks: Sequence[Task],
    names: Sequence[str],
    jobs: int | None,
    timeout: float | None,
) -> set[str]:
    """Return the user's members that have the same code, and would now give other runs.

    A task of that kind is refused, since the whole field would have to run again.
    """
    manifest, editions = stored.manifest, Editions(stored.manifest)

    def cells(tasks: Sequence[Task], names: Sequence[str]) -> Iterator[Cell]:
        found = members.cells_of(
            manifest, stored.suite, tasks, names, lambda task, name: stored.cells(task).get(name)
        )
        return map(editions.keyed_cell, found)

    held = [task for task in tasks if task.name in stored.tasks]
    users = [name for name, one in manifest.optimizers.items() if members.is_users(one)]
    own = list(cells(held, [name for name in names if name in users]))
    found = {cell.entry.name for cell in own if members.is_outdated(cell, manifest)}
    own_tasks = [task for task in held if not task.code.shipped]
    spare = cells(own_tasks, [name for name in manifest.optimizers if name not in users])
    store, device = Store(stored.folder), manifest.device
    unchanged = [cell for cell in own if cell.entry.name not in found]
    chosen = samples.worth_sampling(store, unchanged, own_tasks, spare)
    if chosen and (device == "cpu" or torch.cuda.is_available()):
        with pools.local(chosen, device, jobs, None, tiny=True) as pool:
            taken = samples.sampled(store, chosen, editions, pool, timeout)
        for sample in taken:
            if sample.fault:
                raise InputError(
                    f"the field's {sample.cell.entry.name} cannot be checked on "
                    f"{sample.cell.task.name}: it {sample.fault}"
                )
        for sample, code in samples.blamed(taken):
            if code is sample.cell.task.code:
                raise _other_task(sample.cell.task.name, stored)
            found.add(sample.cell.entry.name)
    if found:
        _log.warning(
            f"the field's {', '.join(sorted(found))} would no longer give the runs in "
            f"{stored.folder}, and is computed anew for this comparison"
        )
    return found


def _other_task(name: str, stored: Results) -> InputError:
    return InputError(
        f"{name} is not the task that {stored.folder} was run on: its file, data, libraries, "
        "box or start points differ; run the field again"
    )
