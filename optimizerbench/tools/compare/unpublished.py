"""A field for a built-in suite that has no published results."""

from optimizerbench.experiment.contestants import contestants_of
from optimizerbench.experiment.plan import Cell, manifest_of
from optimizerbench.results import Results
from optimizerbench.results.store import Manifest
from optimizerbench.suite import built_in, read_suite
from optimizerbench.task import Task


class Unpublished(Results):
    """A built-in suite's protocol and optimizers, as a field that holds no task yet."""

    def __init__(self, name: str, any_task: Task) -> None:
        suite = read_suite(name)
        cells = [Cell(suite, any_task, c.entry, c.space) for c in contestants_of(suite)]
        self._planned = manifest_of(cells, "auto", None).model_copy(update={"tasks": {}})
        super().__init__(built_in()[name])

    def _read_manifest(self) -> Manifest:
        return Manifest.model_validate_json(self._planned.model_dump_json())
