"""Find again the optimizers that a manifest names."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from optimizerbench import field
from optimizerbench.errors import InputError
from optimizerbench.experiment.contestants import Contestant
from optimizerbench.experiment.plan import Cell
from optimizerbench.field.catalogue import known
from optimizerbench.field.space import Axis, Kind, Space, Tie
from optimizerbench.records import Code, Convention, Entry, SameAs, TaskRecord, as_setting, digest
from optimizerbench.results.store import CellRecord, Described, Manifest
from optimizerbench.suite import Suite
from optimizerbench.usercode.source import FILE_PREFIX


def member(manifest: Manifest, suite: Suite, name: str) -> Contestant | None:
    """Return an optimizer as it was run, if its code is here. What it reads may have changed."""
    described = manifest.optimizers[name]
    for found in _as_described(name, described, suite):
        if _has_id(found, described) and _is_code(found.entry.code, described.code, manifest):
            return found
    return None


def on_installed_releases(manifest: Manifest, suite: Suite, name: str) -> Contestant | None:
    """Return an optimizer as it was run, but for the release of its library or of one it wraps."""
    described = manifest.optimizers[name]
    for found in _as_described(name, described, suite):
        code = found.entry.code
        released = code.origin == described.origin and code.version != described.version
        if (released or _is_code(code, described.code, manifest)) and (
            _has_id(found, described) or _wraps_the_same(found.entry, described)
        ):
            return found
    return None


def _as_described(name: str, described: Described, suite: Suite) -> Iterator[Contestant]:
    """Yield each entry that a member may have been made from, with its stored settings."""
    space = _space(described.details)
    for entry in _entries(name, described):
        objects = {k: v for k, v in entry.fixed if isinstance(v, Code | SameAs)}
        fixed = described.details["fixed"]
        fixed = fixed | {k: v for k, v in objects.items() if isinstance(fixed.get(k), str)}
        max_dim = suite.max_dim_for(entry.max_dim)
        entry = dataclasses.replace(entry, name=name, fixed=as_setting(fixed), max_dim=max_dim)
        yield Contestant(entry, space)


def _has_id(found: Contestant, described: Described) -> bool:
    """Tell whether all but the optimizer's own code is as it was."""
    code = dataclasses.replace(found.entry.code, digest=described.code)
    return digest(dataclasses.replace(found.entry, code=code), found.space) == described.id


def _wraps_the_same(entry: Entry, described: Described) -> bool:
    """A wrapper's id holds the key of the class that it wraps, and a manifest only its name."""
    wrapped = {key: value.origin for key, value in entry.fixed if isinstance(value, Code)}
    same = all(described.details["fixed"][key] == origin for key, origin in wrapped.items())
    return bool(wrapped) and same and entry.convention == _convention(described)


def _convention(described: Described) -> Convention:
    return Convention(**dict(as_setting(described.details["protocol"])))


def cells_of(
    manifest: Manifest,
    suite: Suite,
    tasks: Sequence[TaskRecord],
    names: Iterable[str],
    record_of: Callable[[str, str], CellRecord | None],
) -> Iterator[Cell]:
    """Yield the stored cells of those optimizers whose code is here, the shipped ones first."""
    for name in sorted(names, key=lambda name: is_users(manifest.optimizers[name])):
        records = [(task, record) for task in tasks if (record := record_of(task.name, name))]
        if records and (found := member(manifest, suite, name)):
            for task, record in records:
                yield Cell(suite, task, found.entry, found.space, runs=record.runs)


def is_outdated(keyed: Cell, manifest: Manifest) -> bool:
    """Tell whether something that a member's runs have read is no longer the same."""
    return keyed.entry.code.digest != manifest.optimizers[keyed.entry.name].code


def is_users(described: Described) -> bool:
    """Tell whether no shipped name stands for an optimizer's code."""
    return all(table["target"] != described.origin for table in known().values())


def _is_code(code: Code, key: str, manifest: Manifest) -> bool:
    if key in manifest.editions:
        return manifest.editions[key].fingerprint == code.fingerprint
    return key in (code.digest, code.released)


def _entries(name: str, described: Described) -> Iterator[Entry]:
    """Yield the entries that a member may have been made from; it may have been renamed."""
    if name in known():
        yield field.get_entry(name)
    yield from (field.get_entry(n) for n, t in known().items() if t["target"] == described.origin)
    module, _, attribute = described.origin.partition(":")
    file = described.details.get("file")
    importable = (file or described.version) and not module.startswith(FILE_PREFIX)
    stored = _convention(described)
    fixed = described.details["fixed"]
    for where in filter(None, (importable and module, file)):
        with contextlib.suppress(InputError):  # Its file is gone, or no longer holds it.
            yield field.get_entry(f"{where}:{attribute}", fixed=fixed, isolate=lambda _: stored)


def _space(details: Mapping[str, Any]) -> Space:
    kinds = details.get("kinds", {})
    axes = (_axis(name, values, kinds.get(name, "")) for name, values in details["space"].items())
    ties = (Tie(keyword, *tie) for keyword, tie in details.get("ties", {}).items())
    return Space(tuple(axes), tuple(ties))


def _axis(name: str, values: list[object], kind: Kind) -> Axis:
    keyword, _, entry = name.removesuffix("]").partition("[")
    ((_, frozen),) = as_setting({name: values})
    return Axis(keyword, frozen, int(entry) if entry else None, kind)
