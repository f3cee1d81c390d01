"""Functions and training tasks get a verdict each, from a field of their kind."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from optimizerbench.errors import InputError, unknown
from optimizerbench.experiment.plan import Cell
from optimizerbench.results import Results
from optimizerbench.results.joined import Joined
from optimizerbench.results.link import LINK, TRAIN
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.task import Task
from optimizerbench.tools.compare import folders, gate
from optimizerbench.tools.compare.comparison import Comparison
from optimizerbench.tools.compare.contest import Contest, Entrants
from optimizerbench.tools.compare.stored import open_field, tasks_of
from optimizerbench.tools.compare.unpublished import Unpublished
from optimizerbench.usercode import source

FUNCTIONS, TRAINING = "all", "train"
Field = str | Path | Results


def compare(
    *optimizers: Any,
    against: Field | None = None,
    tasks: Sequence[str] | str | None = None,
    field: Sequence[str] | str | None = None,
    seeds: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    device: str = "auto",
    engine: str = "auto",
    timeout: float | None = None,
) -> Comparison:
    """Tune optimizers as a stored field was tuned, run them on its seeds, and rank them in it.

    Each is a class, a function that makes an optimizer, `FILE.py:CLASS`, `MODULE:CLASS` or a known
    name. `against` is a published suite or a results folder: by default `all` for functions and
    `train` for training tasks. `field` keeps some of its members. `fixed` and `space` change the
    newcomers' hyperparameters. Runs are kept in `out`, by default in the cache. With tasks of both
    kinds, as by default, the verdict on the training tasks is the result's `train`.
    """
    tasks, field = ([names] if isinstance(names, str) else names for names in (tasks, field))
    entrants = Entrants(optimizers, fixed or {}, space or {}, field)
    verdicts = Verdicts(entrants, against, tasks, seeds, out, jobs, timeout)
    return verdicts.joined(list(verdicts.each(device, engine)))


class Verdicts:
    """The work of one comparison. Making it checks the input of both verdicts."""

    def __init__(
        self,
        entrants: Entrants,
        against: Field | None,
        tasks: Sequence[str] | None,
        seeds: int | None,
        out: str | Path | None,
        jobs: int | None,
        timeout: float | None,
    ) -> None:
        if not entrants.optimizers:
            raise InputError("give at least one optimizer to compare")
        self._bare = against is None and tasks is None
        self.no_training = ""
        """Why a comparison with the default fields and tasks has no second verdict."""
        self._training_error: InputError | None = None
        if self._bare and TRAINING not in shipped_suites():
            self.no_training = f"No training verdict: the field `{TRAINING}` is not published."
        source.forget()
        with contextlib.redirect_stdout(sys.stderr):  # A user's file may print as it is imported.
            self._contests = [
                Contest(stored, chosen, entrants, seeds, jobs, timeout)
                for stored, chosen in _fields(against, tasks)
            ]
        _refuse_skipped([cell for contest in self._contests for cell in contest.own])
        self._out = None if out is None else Path(out).expanduser()
        for contest in self._contests:
            contest.check_out(self._folder(contest))

    def check_rival(self, name: str) -> None:
        """Refuse, before any work, a rival that no test could put a newcomer below."""
        if not any(contest.ranks(name) for contest in self._contests):
            known = [each for contest in self._contests for each in contest.rivals]
            if name in known:
                raise InputError(f"{name} has no overall place in the field, so none is below it")
            raise unknown("member of the field:", name, known)
        gate.tested([each for contest in self._contests for each in contest.newcomers], name)
        if any(contest.seeds < 2 for contest in self._contests):
            raise InputError("a paired test needs at least 2 seeds")

    def each(self, device: str, engine: str) -> Iterator[Comparison]:
        """Yield each verdict as soon as it is ready, the functions first."""
        for contest in self._contests:
            folder = self._folder(contest)
            linked = folder if contest.running else None
            try:
                with folders.linking(linked, contest):
                    verdict = contest.run(folder, device, engine)
            except InputError as error:
                if contest is self._contests[0] or not self._bare:
                    raise
                # Nobody asked for networks by name, so the verdict on the functions stands.
                self._training_error, self.no_training = error, f"No training verdict: {error}"
                return
            yield verdict
            if linked and self._out:
                for written in {linked, self._out}:
                    folders.write_ranking(written)

    def joined(self, verdicts: Sequence[Comparison]) -> Comparison:
        first, *train = verdicts
        first.no_training, first.training_error = self.no_training, self._training_error
        return first.with_train(train[0] if train else None)

    def _folder(self, contest: Contest) -> Path | None:
        """A folder stands for one protocol, so a second field's runs go into one inside it."""
        if self._out is None:
            return None
        second = contest.stored is not self._contests[0].stored
        earlier = contest.is_training and (self._out / TRAIN / LINK).is_file()
        return self._out / TRAIN if second or earlier else self._out


def _fields(
    against: Field | None, wanted: Sequence[str] | None
) -> list[tuple[Results, list[Task]]]:
    """Return a field and its tasks for each kind that is wanted, the functions first."""
    stored = _own_runs(open_field(FUNCTIONS if against is None else against))
    tasks = tasks_of(stored, wanted)
    functions = [task for task in tasks if task.anatomy is None]
    training = [task for task in tasks if task.anatomy is not None]
    found = [(stored, functions)] if functions else []
    published = shipped_suites().get(TRAINING)
    if training and against is None:
        stored = open_field(published) if published else Unpublished(TRAINING, training[0])
        training = tasks_of(stored, [task.file or task.name for task in training])
    elif published and against is None and wanted is None:
        stored = open_field(published)
        training = tasks_of(stored, None)
    return [*found, (stored, training)] if training else found


def _own_runs(field: Results) -> Results:
    """As a field, a comparison's folder is what was run in it."""
    return Results(field.folder).select(field.tasks) if isinstance(field, Joined) else field


def _refuse_skipped(own: Sequence[Cell]) -> None:
    running = {cell.entry.name for cell in own if not cell.skipped}
    for cell in own:
        if cell.entry.name not in running:
            raise InputError(f"{cell.entry.name} can run none of these tasks: it {cell.skipped}")
