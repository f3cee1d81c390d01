"""What an optimizer's update costs. Times differ between runs, so they lie apart from the rest."""

import contextlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from optimizerbench import resources
from optimizerbench.records import as_setting, digest
from optimizerbench.results.store import CellRecord
from optimizerbench.results.store.files import atomic


class Cost(BaseModel):
    """One optimizer on one task, and AdamW measured beside it."""

    model_config = ConfigDict(frozen=True)

    seconds: float = 0.0
    """The mean time of one update."""
    adamw_seconds: float = 0.0
    margin: float | None = None
    """Half the width of the 95% interval of the ratio of the two times."""
    state_bytes: int = 0
    adamw_state_bytes: int = 0
    device: str = ""
    why: str = ""
    """Why there are no figures."""

    @model_validator(mode="after")
    def _has_units(self) -> Self:
        if not (self.why or (self.adamw_seconds > 0 and self.adamw_state_bytes > 0)):
            raise ValueError("AdamW's time and bytes must be positive")
        return self


def read_cost(folder: Path, cell: CellRecord) -> Cost | None:
    """A damaged file is as good as none, since it can be measured again."""
    with contextlib.suppress(OSError, ValidationError):
        return Cost.model_validate_json(_path(folder, cell).read_bytes())
    return None


def write_cost(folder: Path, cell: CellRecord, cost: Cost) -> None:
    with atomic(_path(folder, cell)) as file:
        file.write(f"{cost.model_dump_json()}\n".encode())


def cached_cost(cell: CellRecord) -> Cost | None:
    """Return what was measured later, for results that came with no cost."""
    return read_cost(resources.cache(), cell)


def _path(folder: Path, cell: CellRecord) -> Path:
    """A cost is that of the run on seed 0, so it is known by that run's key and setting."""
    return folder / "costs" / f"{digest(cell.runs, as_setting(cell.searches[0].winner))}.json"
