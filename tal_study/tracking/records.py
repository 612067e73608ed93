"""What a run should hold, what it does hold, and what a store of runs can do."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

NAME, PARENT = "mlflow.runName", "mlflow.parentRunId"
# The UI neither shows nor edits a tag that begins with "mlflow.", so users cannot break these.
HIDDEN = "mlflow.talStudy."
STUDY, KEY, MEMO, UPLOADED = (HIDDEN + name for name in ("study", "key", "memo", "uploaded"))
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # opens on the runs table
_BATCH_S = 1

Files = Iterable[tuple[str, bytes]]  # each artifact's path and content


class Point(NamedTuple):
    """Steps from 1 make a curve. Step 0 is a summary, which a later value replaces. Times are in milliseconds."""

    key: str
    value: float
    time: int
    step: int


@dataclass(frozen=True)
class Content:
    started: int
    ended: int | None
    params: Mapping[str, str] = field(default_factory=dict)
    points: Iterable[Point] = ()
    origin: int | None = None  # a run holds one training of its trial: the one that began then


@dataclass(frozen=True)
class Record:
    """A run as the folder has it. What is slow to read is read only if the run turns out to be behind."""

    key: str
    status: str
    tags: dict[str, str]
    revision: object  # JSON that changes whenever the content or the files do
    content: Callable[[], Content]
    files: Callable[[], Files] | None = None
    parent: str | None = None  # another record's key
    plain_name: str = ""  # what release 0.2 called it


@dataclass(frozen=True)
class Listed:
    """A run as a store lists it."""

    id: str
    status: str
    deleted: bool
    tags: dict[str, str]


@dataclass(frozen=True)
class Run(Listed):
    started: int
    params: frozenset[str] = frozenset()
    latest: dict[str, Point] = field(default_factory=dict)


class Store(Protocol):
    """One experiment."""

    experiment_id: str
    writes_deleted_runs: bool

    def together(self) -> AbstractContextManager[object]:
        """Every other call is made inside this. A store may keep all of such calls, or none."""

    def list(self, study: str) -> Iterable[Listed]:
        """At least the runs of that folder, deleted ones too."""

    def get(self, run_id: str) -> Run: ...

    def create(self, started: int, tags: dict[str, str]) -> Run: ...

    def log(self, run_id: str, points: Iterable[Point], params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        """The tags arrive last, and all at once."""

    def set_status(self, run_id: str, status: str, ended: int | None) -> None: ...

    def delete(self, run_id: str) -> None: ...

    def upload(self, run_id: str, files: Files) -> None: ...

    def experiment_tags(self) -> dict[str, str]: ...

    def tag_experiment(self, key: str, value: str) -> None: ...


def in_batches[T](store: Store, items: Iterable[T], handle: Callable[[T], None]) -> None:
    """A commit for each item would be slow, and one for all would shut the UI out of the database."""
    remaining = iter(items)
    for first in remaining:
        deadline = time.monotonic() + _BATCH_S
        with store.together():
            handle(first)
            for item in remaining:
                handle(item)
                if time.monotonic() > deadline:
                    break


def write_files(folder: Path, files: Files) -> None:
    for name, content in files:
        if not (path := folder / name).parent.is_dir():
            path.parent.mkdir(parents=True)
        path.write_bytes(content)


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
