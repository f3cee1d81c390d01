"""What an optimizer's update costs. Times differ between runs, so they lie apart from the rest."""

import contextlib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from optimizerbench import resources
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


def read_cost(folder: Path, key: str) -> Cost | None:
    """Return the cost of the cell whose runs have this key. A damaged file is as good as none."""
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return Cost.model_validate_json(_path(folder, key).read_bytes())
    return None


def write_cost(folder: Path, key: str, cost: Cost) -> None:
    with atomic(_path(folder, key)) as file:
        file.write(f"{cost.model_dump_json()}\n".encode())


def cached_cost(key: str) -> Cost | None:
    """Return what was measured later, for results that came with no cost."""
    return read_cost(resources.cache(), key)


def _path(folder: Path, key: str) -> Path:
    return folder / "costs" / f"{key}.json"
