"""Find what an accident left in a folder, and move it out of the way."""

import contextlib
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from optimizerbench.errors import HarnessError
from optimizerbench.results.store import parquet
from optimizerbench.results.store.files import DRAFT, Damaged
from optimizerbench.results.store.folder import Store, read_record

_log = logging.getLogger("optimizerbench")


def repair(store: Store) -> None:
    """Read every file through. Call it only while the folder is locked."""
    files = [path for key in store.run_keys() for path in store.runs(key).files()]
    runs = list(_damaged(files, parquet.read))
    try:
        for damage in list(_damaged(store.record_files(), read_record)):
            _set_aside(store, damage)
        # Records are removed first, so that none ever refers to runs that are gone.
        keys = {damage.path.parent.name for damage in runs}
        for path in store.record_files() if keys else ():
            if read_record(path).runs in keys:
                path.unlink()
        for damage in runs:
            _set_aside(store, damage)
        for damage in _damaged([store.folder], lambda _: store.manifest()):
            if damage.path.exists():
                _set_aside(store, damage)
        for place in ("", "cells/", "runs/*/"):
            for draft in store.folder.glob(place + DRAFT):
                draft.unlink()
    except OSError as error:
        raise HarnessError(f"cannot repair {store.folder}: {error}") from error


def device_of_runs(store: Store) -> str | None:
    """Return the kind of device of a folder whose manifest is damaged.

    A GPU's folder may hold runs that only the CPU could compute.
    """
    kind = None
    for path in (path for key in store.run_keys() for path in store.runs(key).files()):
        with contextlib.suppress(Damaged):
            if set(parquet.read(path, ["device"])["device"].to_pylist()) != {"cpu"}:
                return "cuda"
            kind = "cpu"
    return kind


def _damaged(paths: Iterable[Path], read: Callable[[Path], object]) -> Iterator[Damaged]:
    for path in paths:
        try:
            read(path)
        except Damaged as damage:
            yield damage


def _set_aside(store: Store, damage: Damaged) -> None:
    target = store.folder / "damaged" / f"{uuid.uuid4().hex[:8]}-{damage.path.name}"
    target.parent.mkdir(exist_ok=True)
    damage.path.rename(target)
    _log.warning(f"{damage.path} is damaged; it is now {target}, and its work is done again")
