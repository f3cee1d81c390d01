"""The runs of one cell: a Parquet file for each unit of work, a row for each run."""

import functools
import json
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from optimizerbench.errors import HarnessError
from optimizerbench.records import EngineName, Result, Setting
from optimizerbench.store.files import FORMAT, atomic

Pair = tuple[Setting, int]
"""A setting and a seed: what tells the runs of a cell apart."""

_TEXT_COLUMNS = ("status", "message", "engine", "device", "why_eager")


class Choice(NamedTuple):
    """The engine that a cell was given, and why if it is the eager one."""

    engine: EngineName
    why_eager: str


class Runs:
    """The stored runs that share one `Run.cell`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def choice(self) -> Choice | None:
        """Return the engine of the runs so far. Each file holds it, so the two cannot part."""
        path = next(self.folder.glob("*.parquet"), None)
        if path is None:
            return None
        about = json.loads(_read(path, []).schema.metadata[b"optimizerbench"])
        return Choice(about["engine"], about["why_eager"])

    def missing(self, pairs: Sequence[Pair]) -> list[Pair]:
        return [p for p, key in zip(pairs, _keys(pairs), strict=True) if key not in self._index]

    def add(self, pairs: Sequence[Pair], results: Sequence[Result], choice: Choice) -> None:
        keys = _keys(pairs)
        histories = np.stack([result.history for result in results])
        columns = {
            "setting": _texts([setting for setting, _ in keys]),
            "seed": _numbers(np.array([seed for _, seed in keys], np.int64)),
            **{name: _texts([getattr(r, name) for r in results]) for name in _TEXT_COLUMNS},
            "history": pa.FixedSizeListArray.from_arrays(_numbers(histories), histories.shape[1]),
        }
        about = {"optimizerbench": json.dumps({"format": FORMAT, **choice._asdict()})}
        path = self.folder / f"{uuid.uuid4().hex}.parquet"
        with atomic(path) as file:
            pq.write_table(
                pa.Table.from_arrays(list(columns.values()), list(columns), metadata=about),
                file,
                compression="zstd",
                use_dictionary=["setting", *_TEXT_COLUMNS],
                use_byte_stream_split=["history.list.element"],
                write_statistics=False,
            )
        self._index.update((key, (path, row)) for row, key in enumerate(keys))

    def histories(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return [len(pairs), steps]."""
        parts, order = [], []
        for column, places, rows in self._columns(pairs, "history"):
            parts.append(np.from_dlpack(column.flatten()).reshape(len(column), -1)[rows])
            order += places
        return np.concatenate(parts)[np.argsort(order)]

    def texts(self, pairs: Sequence[Pair], name: str) -> list[str]:
        """Return one of the text columns, such as `status` or `message`."""
        found: dict[int, str] = {}
        for column, places, rows in self._columns(pairs, name):
            values = column.to_pylist()
            found.update(zip(places, (values[row] for row in rows), strict=True))
        return [found[place] for place in range(len(pairs))]

    def _columns(
        self, pairs: Sequence[Pair], name: str
    ) -> Iterator[tuple[pa.Array, list[int], list[int]]]:
        """Yield a column of each file that is needed, which of `pairs` it has, and in what rows."""
        wanted: dict[Path, dict[int, int]] = defaultdict(dict)
        for place, key in enumerate(_keys(pairs)):
            if key not in self._index:
                raise HarnessError(f"{self.folder} lacks seed {key[1]}; run the suite again")
            path, row = self._index[key]
            wanted[path][place] = row
        for path, rows in wanted.items():
            yield _read(path, [name])[name].combine_chunks(), list(rows), list(rows.values())

    @functools.cached_property
    def _index(self) -> dict[tuple[str, int], tuple[Path, int]]:
        index: dict[tuple[str, int], tuple[Path, int]] = {}
        for path in sorted(self.folder.glob("*.parquet")):
            table = _read(path, ["setting", "seed"])
            keys = zip(table["setting"].to_pylist(), table["seed"].to_pylist(), strict=True)
            index.update((key, (path, row)) for row, key in enumerate(keys))
        return index


def _keys(pairs: Sequence[Pair]) -> list[tuple[str, int]]:
    texts = {setting: json.dumps(dict(setting)) for setting in {setting for setting, _ in pairs}}
    return [(texts[setting], seed) for setting, seed in pairs]


def _read(path: Path, columns: list[str]) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            return file.read(columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise HarnessError(f"cannot read {path}: {error}") from error


# `pa.array` and `to_numpy` import pandas, which takes longer than a small job does.
def _numbers(values: np.ndarray) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values)])


def _texts(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="backslashreplace") for value in values]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)
