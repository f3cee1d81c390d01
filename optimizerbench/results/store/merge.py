"""Join results folders that agree. Everything is compared before anything is written."""

import collections
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from optimizerbench.errors import InputError
from optimizerbench.results.store import parquet
from optimizerbench.results.store.agreement import facts
from optimizerbench.results.store.folder import Store, read_record
from optimizerbench.results.store.manifest import CellRecord, Described, Edition, Manifest

_Rows = tuple[Path, list[int]]


def merge(sources: Sequence[Store], out: Store) -> None:
    """Add the sources to `out`, which must be locked. They are only read."""
    for source in sources:
        if source.manifest() is None:
            raise InputError(f"there are no results in {source.folder}")
    manifests = {store: found for store in (out, *sources) if (found := store.manifest())}
    manifest = _manifest(manifests)
    # Records are read before runs, so a source that is still being written is caught consistent.
    records = _records(manifests, manifest)
    keys = sorted({key for store in manifests for key in store.run_keys()})
    names = {record.runs: f"{record.optimizer} on {record.task}" for record in records.values()}
    copies = [rows for key in keys for rows in _new_rows(list(manifests), out, key, names)]
    out.write_manifest(_with_seeds(manifest, out, records))
    for path, rows in copies:
        parquet.write(out.runs(path.parent.name).folder, parquet.read(path).take(rows))
    for name, record in records.items():
        out.write_record(name, record)
    for source in sources:
        out.add_costs(source)


def _manifest(manifests: Mapping[Store, Manifest]) -> Manifest:
    """Join the manifests. A name keeps the key that it has in the first folder that holds it."""
    for (first, one), (second, other) in itertools.combinations(manifests.items(), 2):
        shared = sorted(set(first.run_keys()).intersection(second.run_keys()))
        torches = _torches(first, one), _torches(second, other)
        for what, held, value in facts(one, other, shared, torches):
            if held != value:
                raise _conflict(
                    first, second, f"{what} is {held!r} in one and {value!r} in the other"
                )
    every = list(manifests.values())
    tasks: dict[str, Described] = {}
    optimizers: dict[str, Described] = {}
    editions: dict[str, Edition] = {}
    for manifest in every:
        tasks |= {n: task for n, task in manifest.tasks.items() if n not in tasks}
        optimizers |= {n: one for n, one in manifest.optimizers.items() if n not in optimizers}
        named = (manifest.tasks, tasks), (manifest.optimizers, optimizers)
        kept = {own[name].code: first[name].code for own, first in named for name in own}
        for key, edition in manifest.editions.items():
            for each in (key, kept.get(key, key)):
                editions[each] = _joined(editions.get(each, edition), edition)
    seeds = max(m.suite["seeds"] for m in every)
    suite = every[0].suite | {"tasks": list(tasks), "optimizers": list(optimizers), "seeds": seeds}
    joined = {"suite": suite, "tasks": tasks, "optimizers": optimizers, "editions": editions}
    other_torch = {key: then for m in every for key, then in m.other_torch.items()}
    return every[0].model_copy(update=joined | {"other_torch": other_torch})


def _torches(store: Store, manifest: Manifest) -> dict[str, str]:
    """Return the releases of torch that each optimizer's finished runs come from."""
    found = collections.defaultdict(set)
    for task, name in itertools.product(manifest.tasks, manifest.optimizers):
        if (record := store.cell(manifest, task, name)) and record.seeds:
            found[name].add(manifest.torch_of(record.runs))
    return {name: " and ".join(sorted(releases)) for name, releases in found.items()}


def _joined(one: Edition, other: Edition) -> Edition:
    both = {"inputs": one.inputs | other.inputs, "refuted": one.refuted or other.refuted}
    return one.model_copy(update=both)


def _records(manifests: Mapping[Store, Manifest], joined: Manifest) -> dict[str, CellRecord]:
    """Return each cell's fullest record, by the name that its file has under `joined`."""
    records: dict[str, tuple[Store, CellRecord]] = {}
    for store, own in manifests.items():
        names = {
            store.record_name(own, *cell): store.record_name(joined, *cell)
            for cell in itertools.product(own.tasks, own.optimizers)
        }
        for path in store.record_files():
            record, name = read_record(path), names.get(path.name, path.name)
            first, held = records.setdefault(name, (store, record))
            pairs = zip(held.searches, record.searches, strict=False)
            if any(one.winner != other.winner for one, other in pairs):
                raise _conflict(
                    first, store, f"{held.optimizer} was tuned otherwise on {held.task}"
                )
            if record.seeds > held.seeds:
                records[name] = store, record
    return {name: record for name, (_, record) in records.items()}


def _new_rows(
    stores: Sequence[Store], out: Store, key: str, names: Mapping[str, str]
) -> Iterator[_Rows]:
    """Yield the runs of one cell that `out` lacks. A run that two folders hold must be equal."""
    cell = names.get(key, f"runs/{key}")
    engines: dict[str, Store] = {}
    seen: dict[parquet.Key, tuple[Store, bytes]] = {}
    files = [(store, path) for store in stores for path in store.runs(key).files()]
    for store, path in files:
        table, rows = parquet.read(path), []
        engines.setdefault(parquet.choice_of(table).engine, store)
        if len(engines) > 1:
            raise _conflict(engines["eager"], engines["compiled"], f"{cell} ran on two engines")
        runs = zip(parquet.keys_of(table), parquet.measured(table), strict=True)
        for row, (run, numbers) in enumerate(runs):
            losses = hashlib.sha256(numbers).digest()
            if run not in seen:
                seen[run] = store, losses
                rows.append(row)
            elif seen[run][1] != losses:
                raise _conflict(seen[run][0], store, f"{cell} has other losses on seed {run[1]}")
        if rows and store is not out:
            yield path, rows


def _with_seeds(manifest: Manifest, out: Store, records: Mapping[str, CellRecord]) -> Manifest:
    """Rank on the seeds that every finished cell has. The others are kept."""
    cells = [out.record_name(manifest, t, o) for t in manifest.tasks for o in manifest.optimizers]
    counts = [records[name].seeds for name in cells if name in records]
    seeds = min([manifest.suite["seeds"], *filter(None, counts)])
    return manifest.model_copy(update={"suite": manifest.suite | {"seeds": seeds}})


def _conflict(one: Store, other: Store, what: str) -> InputError:
    return InputError(f"{one.folder} and {other.folder} conflict: {what}; nothing was merged")
