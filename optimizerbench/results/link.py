"""What makes a folder a comparison's: a file that says which field its newcomers stand in."""

import logging
import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from optimizerbench.records import digest
from optimizerbench.results.joined import Joined
from optimizerbench.results.published.archive import INDEX, shipped_suites
from optimizerbench.results.published.suite import Published
from optimizerbench.results.reading import Results
from optimizerbench.results.store import Manifest
from optimizerbench.results.store.files import atomic
from optimizerbench.results.store.folder import read_document

LINK, TRAIN = "comparison.json", "train"
"""The second is the inner folder of a training verdict that has a field of its own."""


class Link(BaseModel):
    manifest: str
    """A digest of the folder's manifest. Once another command has changed that, this is void."""
    members: list[str]
    """Those of the field that take part."""
    suite: str = ""
    """The field, if it comes with the package."""
    folders: list[str] = []
    """Otherwise its path from here and from the root, so that either may have moved."""

    @classmethod
    def to(cls, field: Results, members: list[str], own: Results) -> Self:
        path = field.folder.resolve()
        suite = next((n for n, at in shipped_suites().items() if at.resolve() == path), "")
        paths = [os.path.relpath(path, own.folder.resolve()), str(path)]
        folders = paths if field.tasks and not suite else []
        return cls(manifest=_digest(own.manifest), members=members, suite=suite, folders=folders)

    def write(self, folder: Path) -> None:
        with atomic(folder / LINK) as file:
            file.write(f"{self.model_dump_json(indent=2)}\n".encode())


def in_its_field(own: Results) -> Results:
    """Return a comparison's folder joined with its field, and any other folder as it is."""
    first = _joined(own)
    if first is None:
        return own
    second = own.folder / TRAIN
    has_second = (second / LINK).is_file() and not any(map(first.is_training, first.tasks))
    return first.with_train(_joined(Results(second))) if has_second else first


def _joined(own: Results) -> Joined | None:
    link = read_document(own.folder / LINK, Link)
    if link is None or link.manifest != _digest(own.manifest):
        return None
    field = _field(link, own)
    members = [name for name in link.members if field and name in field.optimizers]
    of_field = field.optimizers if field else link.members
    newcomers = [name for name in own.optimizers if name not in of_field]
    taking_part = [name for name in own.optimizers if name in {*link.members, *newcomers}]
    sources: dict[str, dict[str, Results]] = {}
    for task in own.tasks:
        held = {name: field for name in members if field and _serves(field, own, task, name)}
        ours = [name for name in taking_part if name in own.cells(task) or name not in held]
        sources[task] = held | dict.fromkeys(ours, own)
    return Joined(own, sources, own.suite.seeds, newcomers)


def _field(link: Link, own: Results) -> Results | None:
    """Open the field's own runs, even if it is a comparison too, so that no links form a circle."""
    paths = [own.folder / path for path in link.folders]
    for path in filter(None, [shipped_suites().get(link.suite), *paths]):
        for index, kind in ((INDEX, Published), ("manifest.json", Results)):
            field = kind(path) if (path / index).is_file() else None
            if field and field.manifest.protocol == own.manifest.protocol:
                return field
    if link.suite or link.folders:
        logging.getLogger("optimizerbench").warning(
            f"{own.folder} was compared with {link.suite or link.folders[-1]}, which is gone or "
            "has another protocol now, so its own runs are ranked alone; compare again"
        )
    return None


def _serves(field: Results, own: Results, task: str, name: str) -> bool:
    """Tell whether the field's cell can stand beside the folder's."""
    if task not in field.tasks or field.manifest.tasks[task].id != own.manifest.tasks[task].id:
        return False
    return field.history_seeds >= own.suite.seeds or name not in field.ranked(task)


def _digest(manifest: Manifest) -> str:
    return digest(manifest.model_dump_json(exclude_defaults=True))
