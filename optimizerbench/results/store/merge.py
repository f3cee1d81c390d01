"""Join results folders that agree. Everything is compared before anything is written."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from optimizerbench.errors import InputError
from optimizerbench.results.store import parquet
from optimizerbench.results.store.folder import Store, read_record
from optimizerbench.results.store.manifest import CellRecord, Manifest

_ADDITIVE = ("description", "tasks", "optimizers", "seeds", "max_dim")
_Rows = tuple[Path, list[int]]


def merge(sources: Sequence[Store], out: Store) -> None:
    """Add the sources to `out`, which must be locked. They are only read."""
    for source in sources:
        if source.manifest() is None:
            raise InputError(f"there are no results in {source.folder}")
    manifests = {store: found for store in (out, *sources) if (found := store.manifest())}
    manifest = _manifest(manifests)
    # Records are read before runs, so a source that is still being written is caught consistent.
    records = _records(list(manifests))
    keys = sorted({key for store in manifests for key in store.run_keys()})
    names = {record.runs: f"{record.optimizer} on {record.task}" for record in records.values()}
    copies = [rows for key in keys for rows in _new_rows(list(manifests), out, key, names)]
    out.write_manifest(_with_seeds(manifest, out, records))
    for path, rows in copies:
        parquet.write(out.runs(path.parent.name).folder, parquet.read(path).take(rows))
    for name, record in records.items():
        out.write_record(name, record)


def _manifest(manifests: Mapping[Store, Manifest]) -> Manifest:
    seen: dict[str, tuple[Store, Any]] = {}
    for store, manifest in manifests.items():
        for what, value in _facts(manifest):
            first, held = seen.setdefault(what, (store, value))
            if held != value:
                raise _conflict(
                    first, store, f"{what} is {held!r} in one and {value!r} in the other"
                )
    every = list(manifests.values())
    tasks = {name: task for m in every for name, task in m.tasks.items()}
    optimizers = {name: optimizer for m in every for name, optimizer in m.optimizers.items()}
    seeds = max(m.suite["seeds"] for m in every)
    suite = every[0].suite | {"tasks": list(tasks), "optimizers": list(optimizers), "seeds": seeds}
    return every[0].model_copy(update={"suite": suite, "tasks": tasks, "optimizers": optimizers})


def _facts(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    """Yield what folders must agree on, the most telling first."""
    yield from ((key, value) for key, value in manifest.suite.items() if key not in _ADDITIVE)
    yield "the protocol", manifest.protocol
    yield "the device", manifest.device
    for library, version in manifest.versions.items():
        if library != "python":
            yield library, version.partition("+")[0]
    for kind, named in (("task", manifest.tasks), ("optimizer", manifest.optimizers)):
        for name, described in named.items():
            yield f"the code of {kind} {name}", described.code
            yield from ((f"`{key}` of {kind} {name}", v) for key, v in described.details.items())
            yield f"the identity of {kind} {name}", described.id


def _records(stores: Sequence[Store]) -> dict[str, CellRecord]:
    """Return each cell's fullest record, by its file's name."""
    records: dict[str, tuple[Store, CellRecord]] = {}
    for store in stores:
        for path in store.record_files():
            record = read_record(path)
            first, held = records.setdefault(path.name, (store, record))
            pairs = zip(held.searches, record.searches, strict=False)
            if any(one.winner != other.winner for one, other in pairs):
                raise _conflict(
                    first, store, f"{held.optimizer} was tuned otherwise on {held.task}"
                )
            if record.seeds > held.seeds:
                records[path.name] = store, record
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
        runs = zip(parquet.keys_of(table), parquet.histories_of(table), strict=True)
        for row, (run, history) in enumerate(runs):
            losses = hashlib.sha256(history.tobytes()).digest()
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
