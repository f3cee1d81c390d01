"""One cell's sweep joined to its stored runs, so that only what is new is computed."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from optimizerbench import engine
from optimizerbench.errors import InputError
from optimizerbench.experiment import calls, units
from optimizerbench.experiment.ledger import Ledger
from optimizerbench.experiment.plan import Cell
from optimizerbench.experiment.scheduler import Unit
from optimizerbench.experiment.sweep import sweep
from optimizerbench.experiment.workers import Call, Fault
from optimizerbench.results.store import Choice, Pair, Runs

_Rounds = Generator[list[Unit], None, Any]


@dataclass(frozen=True)
class Terms:
    """What the command asks of every cell."""

    engine: str
    device: str
    timeout: float | None
    why_eager: str = ""
    """Why nothing can be compiled for the device, if its trial has shown that."""


class CellJob:
    """Hands out a cell's missing runs in rounds. Only workers call the optimizer or the device."""

    def __init__(self, cell: Cell, runs: Runs, terms: Terms, ledger: Ledger) -> None:
        self._cell, self._runs, self._terms, self._ledger = cell, runs, terms, ledger
        self._limit = terms.timeout or units.run_limit(cell.sample)
        self._least = 1
        self._refuted: engine.Refuted | None = None
        self._rounds = self._work()

    def next_round(self, least: int) -> list[Unit]:
        self._least = least
        return next(self._rounds, [])

    def stop(self, fault: Fault) -> None:
        self._ledger.stop(self._cell, fault)

    def _work(self) -> _Rounds:
        yield from self._sweep(self._runs.choice())
        if refuted := self._refuted:
            if self._terms.engine == "compiled":
                raise InputError(f"{self._cell.entry.name} cannot be compiled: {refuted}")
            if self._runs.files():  # Its searches may have come from them.
                self._cell = dataclasses.replace(self._cell, searches=())
            self._ledger.start_again(self._cell, refuted)
            self._runs, self._refuted = Runs(self._runs.folder), None
            yield from self._sweep(Choice("eager", str(refuted)))

    def _sweep(self, choice: Choice | None) -> _Rounds:
        block = 0
        wanting = sweep(self._cell, self._runs)
        while not self._refuted:
            try:
                wanted = next(wanting)
            except StopIteration as end:
                assert choice, "a cell has at least one run"
                self._ledger.finish(self._cell, end.value, choice)
                return
            missing = self._runs.missing(wanted)
            self._ledger.progress(self._cell, found=len(wanted) - len(missing))
            if missing:
                choice = choice or (yield from self._choice())
                block = block or (yield from self._block(choice))
                yield self._units(missing, choice, block)

    def _choice(self) -> Generator[list[Unit], None, Choice]:
        asked = self._terms.engine, self._cell.sample, self._cell.planned()
        if self._terms.why_eager:
            return Choice("eager", self._terms.why_eager)
        if self._terms.engine == "eager":
            return Choice(*engine.choose_engine(*asked, self._terms.device))
        answer = yield from self._ask(functools.partial(calls.choose, *asked, self._cell.nearby))
        if isinstance(answer, InputError):
            raise answer
        return Choice(*answer)

    def _block(self, choice: Choice) -> Generator[list[Unit], None, int]:
        if choice.engine == "eager":
            return 1
        return (yield from self._ask(functools.partial(calls.block_size, self._cell.sample)))

    def _ask(self, function: Callable[[str, bool], Iterable[Any]]) -> _Rounds:
        answer: list[Any] = []
        yield [Unit(self._call(function, self._limit), answer.extend)]
        return answer[0]

    def _call(self, function: Callable[[str, bool], Iterable[Any]], seconds: float) -> Call:
        placed = functools.partial(calls.placed, self._cell.sample, function)
        return Call(placed, seconds, self._runs.folder.name)

    def _units(self, pairs: Sequence[Pair], choice: Choice, block: int) -> list[Unit]:
        sample = self._cell.sample
        each = engine.estimated_seconds(sample, choice.engine, self._terms.device)
        return [self._unit(p, choice) for p in units.split(pairs, sample, each, block, self._least)]

    def _unit(self, pairs: Sequence[Pair], choice: Choice) -> Unit:
        def keep(answer: list[Any]) -> None:
            *pieces, read = answer
            if isinstance(read, engine.Refuted):
                self._refuted = self._refuted or read
                return
            self._ledger.note(self._cell, read)
            results = [result for piece in pieces for result in piece]
            self._runs.add(pairs, results, choice)
            if self._terms.device != "cpu" and any(r.device == "cpu" for r in results):
                self._ledger.left_the_gpu(self._cell)
            self._ledger.progress(self._cell, computed=len(pairs))

        runs = [self._cell.run(*pair) for pair in pairs]
        limit = units.unit_limit(runs, choice.engine, self._terms.device, self._limit)
        compute = functools.partial(calls.compute, runs, *choice)
        return Unit(self._call(compute, limit), keep)


class CompileCheck(CellJob):
    """Only settles the engine, so that `compiled` is refused before any work."""

    def stop(self, fault: Fault) -> None:
        """Leave it to the cell's own job, which meets the same fault."""

    def _work(self) -> _Rounds:
        if self._runs.choice() is None:
            yield from self._choice()
