"""The JSON documents of a results folder."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, computed_field

from optimizerbench.records import EngineName
from optimizerbench.results.store.files import FUNCTIONS, TRAINING

Digest = Annotated[str, Field(pattern="^[0-9a-f]+$")]


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Described(_Document):
    """An optimizer or a task, as it was when it was last run."""

    id: Digest
    """Changes with anything about it that could change a cell."""
    code: str
    origin: str
    version: str
    details: dict[str, Any]
    """An optimizer's fixed keywords and search space; a task's dimension, box and offset."""

    @property
    def is_training(self) -> bool:
        """Whether it is a training task."""
        return self.details.get("kind") == "training"


class Edition(_Document):
    """A user's code together with what it read. Its runs are stored under a key of its own."""

    fingerprint: str
    released: str = ""
    """The digest that format 1 gave the code's text."""
    inputs: dict[str, str] = {}
    """A digest of each file, variable, library and data set that any of its runs has read."""
    refuted: bool = False
    """A stored run came out differently, so none is used again."""


class Manifest(_Document):
    """What the folder currently stands for. Cells of other code or protocols lie unread."""

    suite: dict[str, Any]
    protocol: Digest
    device: str
    versions: dict[str, str]
    tasks: dict[str, Described]
    optimizers: dict[str, Described]
    editions: dict[str, Edition] = {}
    """By key, also those of earlier code and inputs."""
    other_torch: dict[str, str] = {}
    """By the key of a cell's runs: the torch that made them, if not the one in `versions`."""

    def release(self, library: str) -> str:
        """Builds of one release, for CPU or CUDA, count as one."""
        return self.versions.get(library, "").partition("+")[0]

    def torch_of(self, key: str) -> str:
        return self.other_torch.get(key, self.release("torch"))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def format(self) -> int:
        """A reader of format 1 would rank a training task by its training loss, so must refuse."""
        return TRAINING if any(task.is_training for task in self.tasks.values()) else FUNCTIONS


class Trial(_Document):
    """One setting's scores on the tuning seeds of one search."""

    setting: dict[str, Any]
    rank: float
    mean_log_loss: float


class Search(_Document):
    """One repeat of the tuning. It has no trials where there was only one setting."""

    winner: dict[str, Any]
    trials: tuple[Trial, ...] = ()
    checks: int = 0
    """So many of the last trials tested the winner's stability, on other seeds."""
    left_out: int = 0
    """So many of its trials were not published."""


class CellRecord(_Document):
    """How one optimizer was tuned and evaluated on one task. Written when that has ended."""

    task: str
    optimizer: str
    runs: Digest
    """The folder under runs/ that holds its histories."""
    revision: int = 0
    """That of its runs. A record of another revision is not resumed."""
    skipped: str = ""
    stopped: str = ""
    """Why the latest command could not finish it. `seeds` then counts an earlier command's."""
    seeds: int = 0
    engine: EngineName | None = None
    why_eager: str = ""
    searches: tuple[Search, ...] = ()

    @property
    def settings_tried(self) -> int:
        """The number of settings that each search chose from."""
        return max((len(s.trials) + s.left_out or 1 for s in self.searches), default=0)
