"""A results folder: its manifest, its cells' records and their runs."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from optimizerbench.errors import InputError
from optimizerbench.records import digest
from optimizerbench.store.files import FORMAT, atomic
from optimizerbench.store.manifest import CellRecord, Manifest
from optimizerbench.store.runs import Runs

Document = TypeVar("Document", bound=BaseModel)


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2)


class Store:
    """Nothing is created until something is written."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if the folder is absent or empty."""
        manifest = _read(self.folder / "manifest.json", Manifest)
        if manifest is None and (self.folder.is_file() or any(self.folder.glob("[!.]*"))):
            raise InputError(f"{self.folder} is not a results folder, and is not empty")
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        """Replace the manifest, and remove the ranking that went with the old one."""
        self._write(self.folder / "manifest.json", manifest.model_dump_json(indent=2))
        (self.folder / "ranking.json").unlink(missing_ok=True)

    def cell(self, manifest: Manifest, task: str, optimizer: str) -> CellRecord | None:
        return _read(self._cell_path(manifest, task, optimizer), CellRecord)

    def write_cell(self, manifest: Manifest, record: CellRecord) -> None:
        path = self._cell_path(manifest, record.task, record.optimizer)
        self._write(path, record.model_dump_json())

    def runs(self, key: str) -> Runs:
        return Runs(self.folder / "runs" / key)

    def write_ranking(self, ranking: dict[str, Any]) -> None:
        self._write(self.folder / "ranking.json", to_json(ranking))

    def _cell_path(self, manifest: Manifest, task: str, optimizer: str) -> Path:
        ids = manifest.protocol, manifest.tasks[task].id, manifest.optimizers[optimizer].id
        return self.folder / "cells" / f"{digest(*ids, optimizer)}.json"

    def _write(self, path: Path, text: str) -> None:
        with atomic(path) as file:
            file.write(f"{text}\n".encode())


def _read(path: Path, kind: type[Document]) -> Document | None:
    if not path.is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it has format {document['format']}; this release reads {FORMAT}")
        return kind.model_validate(document)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
