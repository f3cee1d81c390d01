"""The files of a published suite, described in docs/published.md."""

import io
import lzma
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, computed_field

from optimizerbench import resources
from optimizerbench.errors import InputError
from optimizerbench.results.costs import Cost
from optimizerbench.results.store.files import atomic
from optimizerbench.results.store.folder import read_document
from optimizerbench.results.store.manifest import CellRecord, Manifest

INDEX = "published.json"
COSTS = "costs.json"
_CELLS = "cells.json"


class Provenance(BaseModel):
    """How the runs were made. The libraries' versions are in the manifest."""

    command: str
    commit: str
    hardware: str
    time: str


class Index(BaseModel):
    provenance: Provenance
    history_seeds: int
    """Histories are held for this many seeds, from seed 0."""
    manifest: Manifest

    @computed_field  # type: ignore[prop-decorator]
    @property
    def format(self) -> int:
        """It rises with the store's, so that a reader of format 1 refuses a training task."""
        return self.manifest.format


class Costs(BaseModel):
    """By task and optimizer. They lie apart, so that they can be measured again."""

    tasks: dict[str, dict[str, Cost]] = {}


class PublishedCell(BaseModel):
    """A cell's record, with the outcome of every seed."""

    record: CellRecord
    statuses: list[str]
    messages: list[str]


_CELL_LIST = TypeAdapter(list[PublishedCell], config=ConfigDict(ser_json_inf_nan="constants"))


def shipped_suites() -> dict[str, Path]:
    """Return the folders of the published suites that come with the package, by name."""
    indexes = sorted(resources.shipped("results").glob(f"published/*/{INDEX}"))
    return {path.parent.name: path.parent for path in indexes}


class Archive:
    """An index, and for each task a zip file of its cells and arrays."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def index(self) -> Index:
        index = read_document(self.folder / INDEX, Index)
        if index is None:
            raise InputError(f"there is no published suite in {self.folder}")
        return index

    def cells(self, task: str) -> list[PublishedCell]:
        return _CELL_LIST.validate_json(self._member(task, _CELLS) or b"")

    def array(self, task: str, name: str) -> np.ndarray | None:
        """Return an array, or None if it was not published."""
        content = self._member(task, f"{name}.npy")
        return None if content is None else np.load(io.BytesIO(content), allow_pickle=False)

    def costs(self) -> Costs:
        return read_document(self.folder / COSTS, Costs) or Costs()

    def write_costs(self, costs: Costs) -> None:
        with atomic(self.folder / COSTS) as file:
            file.write(f"{costs.model_dump_json(exclude_defaults=True)}\n".encode())

    def write_index(self, index: Index) -> None:
        with atomic(self.folder / INDEX) as file:
            file.write(f"{index.model_dump_json(indent=1)}\n".encode())

    def write_task(
        self, task: str, cells: list[PublishedCell], arrays: Mapping[str, np.ndarray]
    ) -> None:
        members = {_CELLS: _CELL_LIST.dump_json(cells)}
        for name, array in arrays.items():
            np.save(content := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
            members[f"{name}.npy"] = content.getvalue()
        with atomic(self.folder / f"{task}.npz") as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                # A bare ZipInfo has a fixed date, so the same data gives the same bytes.
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_LZMA)

    def _member(self, task: str, name: str) -> bytes | None:
        path = self.folder / f"{task}.npz"
        try:
            with zipfile.ZipFile(path) as archive:
                return archive.read(name) if name in archive.namelist() else None
        except (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError) as error:
            raise InputError(f"cannot read {path}: {error}") from error
