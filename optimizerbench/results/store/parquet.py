"""One Parquet file of runs: written with checksums, and checked when it is read."""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from optimizerbench.errors import HarnessError, InputError
from optimizerbench.records import EngineName, Result
from optimizerbench.results.store.files import FUNCTIONS, TRAINING, Damaged, atomic, check_format

Key = tuple[str, int]
"""A setting as JSON, and a seed."""

_TEXT_COLUMNS = ("status", "message", "engine", "device", "why_eager")
_NUMBERS = {FUNCTIONS: ["history"], TRAINING: ["history", "validation", "metric"]}
_COLUMNS = {form: ["setting", "seed", *_TEXT_COLUMNS, *names] for form, names in _NUMBERS.items()}


class Choice(NamedTuple):
    """The engine that a cell was given, and why if it is the eager one."""

    engine: EngineName
    why_eager: str


def table_of(keys: Sequence[Key], results: Sequence[Result], choice: Choice) -> pa.Table:
    form = FUNCTIONS if results[0].validation is None else TRAINING
    columns = [
        _texts([setting for setting, _ in keys]),
        pa.array([seed for _, seed in keys], pa.int64()),
        *(_texts([getattr(result, name) for result in results]) for name in _TEXT_COLUMNS),
        *(_numbers([getattr(result, name) for result in results]) for name in _NUMBERS[form]),
    ]
    about = {"optimizerbench": json.dumps({"format": form, **choice._asdict()})}
    return pa.Table.from_arrays(columns, _COLUMNS[form], metadata=about)


def _numbers(values: Sequence[np.ndarray] | Sequence[float]) -> pa.Array:
    rows = np.array(values)
    if rows.ndim == 1:
        return pa.array(rows, pa.float64())
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def _texts(values: Sequence[str]) -> pa.Array:
    """A message can hold a lone surrogate, which is not UTF-8."""
    return pa.array([value.encode(errors="backslashreplace") for value in values], pa.string())


def keys_of(table: pa.Table) -> list[Key]:
    return list(zip(table["setting"].to_pylist(), table["seed"].to_pylist(), strict=True))


def numbers_of(table: pa.Table, name: str) -> np.ndarray:
    """Return a column of series as [runs, points], or one of numbers as [runs]."""
    column = table[name].combine_chunks()
    # `to_numpy` would import pandas, which takes longer than a small `rank` does.
    if pa.types.is_floating(column.type):
        return np.from_dlpack(column)
    return np.from_dlpack(column.flatten()).reshape(len(column), -1)


def measured(table: pa.Table) -> list[bytes]:
    """Return all that each run measured, bit for bit."""
    columns = [numbers_of(table, name) for name in _NUMBERS[TRAINING] if name in table.column_names]
    return [b"".join(part.tobytes() for part in run) for run in zip(*columns, strict=True)]


def choice_of(table: pa.Table) -> Choice:
    about = json.loads(table.schema.metadata[b"optimizerbench"])
    return Choice(about["engine"], about["why_eager"])


def write(folder: Path, table: pa.Table) -> Path:
    path = folder / f"{uuid.uuid4().hex}.parquet"
    with atomic(path) as file:
        pq.write_table(
            table,
            file,
            compression="zstd",
            use_dictionary=["setting", *_TEXT_COLUMNS],
            use_byte_stream_split=["history.list.element"],
            write_statistics=False,
            write_page_checksum=True,
        )
    return path


def read(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read some columns, or all. A file that the system will not hand over is not damaged."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            about = json.loads(file.metadata.metadata[b"optimizerbench"])
            check_format(path, about)
            columns = columns or _COLUMNS[about["format"]]
            table = file.read(columns, use_threads=False)
            table.validate(full=True)
            if table.column_names != columns or len(table) != file.metadata.num_rows:
                raise ValueError("it lacks columns or rows")
    except (MemoryError, InputError):
        raise
    except (OSError, ValueError, TypeError, KeyError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise HarnessError(f"cannot read {path}: {error}") from error
        raise Damaged(path, error) from error
    return table
