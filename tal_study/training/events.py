"""What a trial yields as it goes. All are plain data, so they can cross from a worker to the driver."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Began:
    environment: dict[str, Any]
    tasks: list[dict[str, Any]]  # the records of those that its checkpoint had finished
    spared_epochs: int  # of the next task


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Epoch:
    task: int  # from 1
    phase: str
    epoch: int  # from 1
    lr: float
    losses: dict[str, float]
    seconds: float
    time: float
    by_arrival: dict[str, list[float]] = field(default_factory=dict)  # the loss's state, averaged per task's classes


@dataclass(frozen=True)
class Saved:
    """A checkpoint, or the sample of features. A large one may be passed on in pieces."""

    name: str
    content: bytes
    is_last_piece: bool = True


@dataclass(frozen=True)
class TaskResult:
    task: int  # from 1
    classes: int
    accuracy: dict[str, float]
    per_class: dict[str, list[float]]
    seconds: float
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def record(self) -> dict[str, Any]:
        """Its entry in tasks.json."""
        return {key: value for key, value in vars(self).items() if key != "details"} | self.details


@dataclass(frozen=True)
class Ended:
    status: Literal["done", "diverged", "failed", "stopped"]
    details: dict[str, Any]  # the rest of result.json
    traceback: str = ""
    # Where the settings are not to blame, another process may succeed.
    blame: Literal["trial", "card", "graph"] = "trial"


Event = Began | Note | Epoch | Saved | TaskResult | Ended
