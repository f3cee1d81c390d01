"""One Parquet file of runs: written with checksums, and checked when it is read."""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from optimizerbench.errors import HarnessError
from optimizerbench.records import EngineName, Result
from optimizerbench.results.store.files import FORMAT, Damaged, atomic, check_format

Key = tuple[str, int]
"""A setting as JSON, and a seed."""

_TEXT_COLUMNS = ("status", "message", "engine", "device", "why_eager")
_COLUMNS = ["setting", "seed", *_TEXT_COLUMNS, "history"]


class Choice(NamedTuple):
    """The engine that a cell was given, and why if it is the eager one."""

    engine: EngineName
    why_eager: str


def table_of(keys: Sequence[Key], results: Sequence[Result], choice: Choice) -> pa.Table:
    losses = np.stack([result.history for result in results])
    columns = [
        _texts([setting for setting, _ in keys]),
        pa.array([seed for _, seed in keys], pa.int64()),
        *(_texts([getattr(result, name) for result in results]) for name in _TEXT_COLUMNS),
        pa.FixedSizeListArray.from_arrays(losses.ravel(), losses.shape[1]),
    ]
    about = {"optimizerbench": json.dumps({"format": FORMAT, **choice._asdict()})}
    return pa.Table.from_arrays(columns, _COLUMNS, metadata=about)


def _texts(values: Sequence[str]) -> pa.Array:
    """A message can hold a lone surrogate, which is not UTF-8."""
    return pa.array([value.encode(errors="backslashreplace") for value in values], pa.string())


def keys_of(table: pa.Table) -> list[Key]:
    return list(zip(table["setting"].to_pylist(), table["seed"].to_pylist(), strict=True))


def histories_of(table: pa.Table) -> np.ndarray:
    column = table["history"].combine_chunks()
    # `to_numpy` would import pandas, which takes longer than a small `rank` does.
    return np.from_dlpack(column.flatten()).reshape(len(column), -1)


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
            table = file.read(columns or _COLUMNS, use_threads=False)
            table.validate(full=True)
            if table.column_names != (columns or _COLUMNS) or len(table) != file.metadata.num_rows:
                raise ValueError("it lacks columns or rows")
    except MemoryError:
        raise
    except (OSError, ValueError, TypeError, KeyError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise HarnessError(f"cannot read {path}: {error}") from error
        raise Damaged(path, error) from error
    check_format(path, about)
    return table
