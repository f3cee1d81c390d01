"""The runs of one cell: a Parquet file for each unit of work, a row for each run."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from optimizerbench.errors import HarnessError
from optimizerbench.records import Result, Setting, as_setting
from optimizerbench.results.store import parquet
from optimizerbench.results.store.parquet import Choice, Key

Pair = tuple[Setting, int]
"""A setting and a seed: what tells the runs of a cell apart."""


class Runs:
    """The stored runs that share one `Run.cell`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self) -> list[Path]:
        """Leave out hidden files, such as the `._NAME` that macOS adds to an archive."""
        return sorted(self.folder.glob("[!.]*.parquet"))

    def choice(self) -> Choice | None:
        """Return the engine of the runs so far, which each of their files records."""
        return next((parquet.choice_of(parquet.read(p, ["seed"])) for p in self.files()), None)

    def pairs(self) -> list[Pair]:
        return [(as_setting(json.loads(setting)), seed) for setting, seed in self._index]

    def missing(self, pairs: Sequence[Pair]) -> list[Pair]:
        return [p for p, key in zip(pairs, _keys(pairs), strict=True) if key not in self._index]

    def add(self, pairs: Sequence[Pair], results: Sequence[Result], choice: Choice) -> None:
        keys, index = _keys(pairs), self._index
        path = parquet.write(self.folder, parquet.table_of(keys, results, choice))
        index.update((key, (path, row)) for row, key in enumerate(keys))

    def histories(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return [len(pairs), steps]."""
        return self._numbers(pairs, "history")

    def validation(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return [len(pairs), points]. Only the runs of a training task have them."""
        return self._numbers(pairs, "validation")

    def metrics(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return [len(pairs)], NaN where the training task has no metric."""
        return self._numbers(pairs, "metric")

    def texts(self, pairs: Sequence[Pair], name: str) -> list[str]:
        """Return one of the text columns, such as `status` or `message`."""
        found: dict[int, str] = {}
        for table, places, rows in self._tables(pairs, name):
            values = table[name].to_pylist()
            found.update(zip(places, (values[row] for row in rows), strict=True))
        return [found[place] for place in range(len(pairs))]

    def _numbers(self, pairs: Sequence[Pair], name: str) -> np.ndarray:
        parts, order = [], []
        for table, places, rows in self._tables(pairs, name):
            parts.append(parquet.numbers_of(table, name)[rows])
            order += places
        return np.concatenate(parts)[np.argsort(order)]

    def _tables(
        self, pairs: Sequence[Pair], name: str
    ) -> Iterator[tuple[pa.Table, list[int], list[int]]]:
        """Yield a column of each file that is needed, which of `pairs` it has, and in what rows."""
        wanted: dict[Path, dict[int, int]] = defaultdict(dict)
        for place, key in enumerate(_keys(pairs)):
            if key not in self._index:
                raise HarnessError(f"{self.folder} lacks seed {key[1]}; run the suite again")
            path, row = self._index[key]
            wanted[path][place] = row
        for path, rows in wanted.items():
            yield parquet.read(path, [name]), list(rows), list(rows.values())

    @functools.cached_property
    def _index(self) -> dict[Key, tuple[Path, int]]:
        return {
            key: (path, row)
            for path in self.files()
            for row, key in enumerate(parquet.keys_of(parquet.read(path, ["setting", "seed"])))
        }


def _keys(pairs: Sequence[Pair]) -> list[Key]:
    texts = {setting: json.dumps(dict(setting)) for setting in {setting for setting, _ in pairs}}
    return [(texts[setting], seed) for setting, seed in pairs]
