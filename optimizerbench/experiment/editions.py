"""Find the key under which a folder holds a user's code, given what that code reads now."""

import dataclasses
from collections.abc import Container, Mapping

from optimizerbench.experiment.plan import Cell
from optimizerbench.experiment.workers import Fault
from optimizerbench.records import Code, digest
from optimizerbench.results.store import Edition, Manifest
from optimizerbench.usercode import inputs


class Editions:
    """A folder's editions, which grow as runs report what they have read."""

    def __init__(self, manifest: Manifest | None, with_runs: Container[str] = ()) -> None:
        """`with_runs` are digests of format 1 that have runs, though the manifest may lack them."""
        self.all = dict(manifest.editions) if manifest else {}
        self.adopted: set[str] = set()
        """The keys of format 1 that were taken over. What their runs read is not known."""
        described = [*manifest.tasks.values(), *manifest.optimizers.values()] if manifest else []
        self._in_manifest, self._with_runs = {each.code for each in described}, with_runs
        self._folders: dict[str, str] = {}

    def keyed_cell(self, cell: Cell) -> Cell:
        return with_codes(cell, self.keyed(cell.entry.code), self.keyed(cell.task.code))

    def keyed(self, code: Code) -> Code:
        """Give code the key of the edition that it agrees with, or else of a new one."""
        if code.shipped:
            return code
        keys = sorted(self.all, key=lambda key: key not in self._in_manifest)
        key = next((key for key in keys if self._agrees(key, code)), None) or self._new(code)
        self._folders[key] = code.folder
        self._add(key, code.inputs)
        return dataclasses.replace(code, digest=key)

    def note(self, code: Code, read: Mapping[str, str]) -> bool:
        """Add what a worker has read, and tell whether any of it is new. It must be as here."""
        if not read:
            return False
        known = self.all[code.digest].inputs
        for name, found in read.items():
            if found != (known[name] if name in known else inputs.now(name, code.folder)):
                what = name.replace(inputs.FOLDER, code.folder)
                raise Fault(f"read the {what}, which has changed or is not the same for a worker")
        self._add(code.digest, read)
        return not read.keys() <= known.keys()

    def refute(self, code: Code) -> None:
        self.all[code.digest] = self.all[code.digest].model_copy(update={"refuted": True})

    def _agrees(self, key: str, code: Code) -> bool:
        edition = self.all[key]
        if edition.refuted or edition.fingerprint != code.fingerprint:
            return False
        # The same text in two folders may yet come to read different files beside it.
        if self._folders.get(key, code.folder) != code.folder:
            return False
        for name, then in edition.inputs.items():
            now = code.inputs.get(name, inputs.now(name, code.folder))
            if now is not None and now != then:  # None: it cannot be told without running.
                return False
        return True

    def _new(self, code: Code) -> str:
        key, old = code.digest, code.released
        if old not in self.all and (old in self._in_manifest or old in self._with_runs):
            key = old
            self.adopted.add(key)
        while key in self.all:  # An edition of the same text has read other inputs.
            key = digest(key)
        self.all[key] = Edition(fingerprint=code.fingerprint, released=old)
        return key

    def _add(self, key: str, read: Mapping[str, str]) -> None:
        known = self.all[key].inputs
        self.all[key] = self.all[key].model_copy(update={"inputs": known | dict(read)})


def with_codes(cell: Cell, optimizer: Code, task: Code) -> Cell:
    return dataclasses.replace(
        cell,
        entry=dataclasses.replace(cell.entry, code=optimizer),
        task=dataclasses.replace(cell.task, code=task),
    )


def as_released(cell: Cell) -> Cell:
    """Return a cell with the key that format 1 gave it."""
    codes = cell.entry.code, cell.task.code
    return with_codes(cell, *(dataclasses.replace(c, digest=c.released or c.digest) for c in codes))
