"""A results folder: its manifest, its cells' records and their runs."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from optimizerbench.errors import HarnessError, InputError
from optimizerbench.records import digest
from optimizerbench.results.store.files import Damaged, atomic, check_format
from optimizerbench.results.store.manifest import CellRecord, Manifest
from optimizerbench.results.store.runs import Runs

Document = TypeVar("Document", bound=BaseModel)
_DIGEST = "[0-9a-f]" * len(digest())


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2)


class Store:
    """Nothing is created until something is written."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if the folder is absent or empty."""
        path = self.folder / "manifest.json"
        try:
            if path.is_file():
                return _read(path, Manifest)
            if not self.folder.is_file() and not any(self.folder.glob("[!.]*")):
                return None
            raise Damaged(path, FileNotFoundError("it is missing"))
        except Damaged as damage:
            if self.run_keys():
                raise
            raise InputError(f"{self.folder} is not a results folder, and is not empty") from damage

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands from writing. The system frees the lock of one that is killed."""
        import filelock

        with contextlib.suppress(Damaged):
            self.manifest()  # Not even a lock goes into a foreign folder.
        new, lock = not self.folder.exists(), filelock.FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"another command is writing to {self.folder}") from error
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error
        try:
            yield
        finally:
            if new and {path.name for path in self.folder.glob("*")} == {".lock"}:
                shutil.rmtree(self.folder, ignore_errors=True)
            lock.release()

    def write_manifest(self, manifest: Manifest) -> None:
        """Replace the manifest, and remove the ranking that went with the old one."""
        (self.folder / "ranking.json").unlink(missing_ok=True)
        self._write(self.folder / "manifest.json", manifest.model_dump_json(indent=2))

    def cell(self, manifest: Manifest, task: str, optimizer: str) -> CellRecord | None:
        path = self.folder / "cells" / self.record_name(manifest, task, optimizer)
        return read_record(path) if path.is_file() else None

    def write_cell(self, manifest: Manifest, record: CellRecord) -> None:
        self.write_record(self.record_name(manifest, record.task, record.optimizer), record)

    def write_record(self, name: str, record: CellRecord) -> None:
        self._write(self.folder / "cells" / name, record.model_dump_json())

    def record_files(self) -> list[Path]:
        """Return the records of all cells, also those of other code or protocols."""
        return sorted(self.folder.glob(f"cells/{_DIGEST}.json"))

    def run_keys(self) -> list[str]:
        """Return the keys that have runs."""
        return sorted(path.name for path in self.folder.glob(f"runs/{_DIGEST}"))

    def runs(self, key: str) -> Runs:
        return Runs(self.folder / "runs" / key)

    def add_costs(self, source: "Store") -> None:
        """Copy the costs that this folder lacks. Times differ between runs, so none conflict."""
        for path in source.folder.glob(f"costs/{_DIGEST}.json"):
            if not (own := self.folder / "costs" / path.name).exists():
                measured = path.read_bytes()
                with atomic(own) as file:
                    file.write(measured)

    def set_aside(self, key: str) -> None:
        """Take runs out of use. The records go first, so that none vouches for missing runs."""
        try:
            for path in self.record_files():
                if read_record(path).runs == key:
                    path.unlink()
            for path in self.runs(key).files():
                (self.folder / "refuted" / key).mkdir(parents=True, exist_ok=True)
                path.rename(self.folder / "refuted" / key / path.name)
        except OSError as error:
            raise HarnessError(f"cannot write to {self.folder}: {error}") from error

    def write_ranking(self, ranking: dict[str, Any]) -> None:
        self._write(self.folder / "ranking.json", to_json(ranking))

    def record_name(self, manifest: Manifest, task: str, optimizer: str) -> str:
        ids = manifest.protocol, manifest.tasks[task].id, manifest.optimizers[optimizer].id
        return f"{digest(*ids, optimizer)}.json"

    def _write(self, path: Path, text: str) -> None:
        with atomic(path) as file:
            file.write(f"{text}\n".encode())


def read_record(path: Path) -> CellRecord:
    return _read(path, CellRecord)


def read_document(path: Path, kind: type[Document]) -> Document | None:
    """Read a file that no command can compute again, if it is there."""
    try:
        return _read(path, kind) if path.is_file() else None
    except Damaged as damage:
        raise InputError(f"cannot read {path}: {damage.__cause__}") from damage


def _read(path: Path, kind: type[Document]) -> Document:
    try:
        document = json.loads(path.read_bytes())
        check_format(path, document)
        return kind.model_validate(document)
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    except InputError:
        raise
    except ValueError as error:
        raise Damaged(path, error) from error
