"""A study folder: its format version, its lock and its trials."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from tal_study.storage.search_record import SearchRecord
from tal_study.storage.stored_trial import DROPPED, ENDED, PLAN, StoredTrial
from tal_study.storage.trial_plan import TrialPlan
from tal_study.util.errors import InputError
from tal_study.util.files import digest, is_locked, locked, read_json, read_spare, write_json

FORMAT = 1
_META = "study.json"
_OUR_NAMES = ("trials", "report", "searches", "results.parquet", "trials.parquet", "mlflow.db", "optuna.db")
_LOCK_TRIES = 5


class StudyFolder:
    def __init__(self, path: Path | str) -> None:
        """Check that `path` is a study folder that this release can use, or can become one. Writes nothing."""
        self.path = Path(path).expanduser().resolve()
        self._trials = self.path / "trials"
        if self.path.is_file():
            raise InputError(f"{path} is a file, not a study folder")
        taken = [name for name in _OUR_NAMES if (self.path / name).exists()]
        try:
            self.meta: dict[str, Any] = read_json(self.path / _META, {})
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {self.path / _META}: {error}") from None
        if (self.path / _META).exists():
            if not isinstance(self.meta, dict) or not isinstance(self.meta.get("format"), int):
                raise InputError(f"{self.path / _META} was not written by tal-study")
            if self.meta["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {self.meta['format']}, and this tal-study reads up to {FORMAT}. Upgrade it."
                )
        elif taken:
            raise InputError(f"{path} has no {_META}, but holds {taken[0]}, which a study would overwrite")

    @classmethod
    def open(cls, path: Path | str) -> "StudyFolder":
        folder = cls(path)
        if not folder.meta:
            raise InputError(f"{path} is not a study folder: it has no {_META}")
        return folder

    def create(self, name: str) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.meta and not (self.path / _META).exists():
                self.update(format=FORMAT, name=name, uid=uuid4().hex[:8])
            self.meta = read_json(self.path / _META)  # another process may have got there first
            self._trials.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None

    def update(self, **entries: Any) -> None:
        self.meta |= entries
        write_json(self.path / _META, self.meta)

    @property
    def name(self) -> str:
        return self.meta["name"]

    @property
    def has_driver(self) -> bool:
        return is_locked(self.path / "lock")

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the one process that plans trials and writes the MLflow and Optuna stores."""
        with ExitStack() as stack:
            for _ in range(_LOCK_TRIES):
                try:
                    stack.enter_context(locked(self.path / "lock", wait=False))
                    break
                except BlockingIOError:  # `status` holds the lock for an instant
                    time.sleep(0.05)
            else:
                raise InputError(f"another tal-study is running in {self.path}; wait for it, or use another --out")
            yield

    def trial(self, trial_id: str) -> StoredTrial:
        return StoredTrial(self._trials / trial_id)

    def trials(self, read: Callable[[str], StoredTrial] | None = None) -> list[StoredTrial]:
        """`read` may supply trials that the caller has read already."""
        # A folder is made just before its plan is written.
        trials = map(read or self.trial, self._trial_ids())
        return [trial for trial in trials if trial.started or (trial.path / PLAN).exists()]

    def _trial_ids(self) -> list[str]:
        if not self._trials.is_dir():
            return []
        return sorted(entry.name for entry in os.scandir(self._trials) if entry.is_dir() and entry.name[0] != ".")

    def add(self, plan: TrialPlan) -> None:
        path = self._trials / plan.id
        if not read_spare(path / PLAN):
            path.mkdir(exist_ok=True)
            write_json(path / PLAN, plan.to_json())
        (path / DROPPED).unlink(missing_ok=True)

    def drop_others(self, keep: Collection[str]) -> None:
        """Of the trials that this run does not plan, forget those that never began, and mark the unfinished."""
        for trial in (self.trial(name) for name in self._trial_ids() if name not in keep):
            if [entry.name for entry in trial.path.iterdir()] == [PLAN]:
                shutil.rmtree(trial.path)
            elif trial.status not in ENDED and not trial.running:
                (trial.path / DROPPED).touch()

    def record_data(self, fingerprint: str, description: dict[str, Any]) -> None:
        if not self.described_data(fingerprint):
            (self.path / "datasets").mkdir(exist_ok=True)
            write_json(self.path / "datasets" / f"{fingerprint}.json", description)

    def described_data(self, fingerprint: str) -> dict[str, Any]:
        return read_spare(self.path / "datasets" / f"{fingerprint}.json", {})

    def search_path(self, key: str) -> Path:
        return self.path / "searches" / f"{key}.json"

    def search(self, key: str) -> SearchRecord:
        try:
            return SearchRecord.from_json(read_json(self.search_path(key), {}))
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.search_path(key)} is damaged or missing. Copy it again, or delete it and rerun the search."
            ) from None

    def searches(self) -> dict[str, SearchRecord]:
        keys = {path.stem for path in (self.path / "searches").glob("[!.]*.json")} | {self.meta.get("search")}
        return {key: self.search(key) for key in sorted(filter(None, keys))}

    def current_search(self) -> SearchRecord | None:
        """The search that the latest run was, if it was not a grid."""
        return self.search(self.meta["search"]) if self.meta.get("search") else None

    def stamp(self, trials: list[StoredTrial]) -> str:
        """Changes whenever something derived from the folder would."""
        states = [(trial.id, trial.status, trial.result.get("ended") or len(trial.tasks)) for trial in trials]
        return digest([states, self.meta, [search.to_json() for search in self.searches().values()]])


def merged_trials(folders: list[StudyFolder]) -> list[StoredTrial]:
    """A trial that several folders hold counts once, from the first folder where it got furthest."""
    merged: dict[str, StoredTrial] = {}
    for trial in (trial for folder in folders for trial in folder.trials()):
        if trial.id not in merged or _reach(trial) > _reach(merged[trial.id]):
            merged[trial.id] = trial
    return list(merged.values())


def merged_searches(folders: Sequence[StudyFolder]) -> list[SearchRecord]:
    """Of each search, the copy that got furthest, with the winners that any copy confirmed."""
    copies: dict[str, list[SearchRecord]] = {}
    for folder in folders:
        for key, record in folder.searches().items():
            copies.setdefault(key, []).append(record)
    confirmed = {key: sorted({c for record in own for c in record.confirmed_cells}) for key, own in copies.items()}
    return [replace(max(own, key=_search_reach), confirmed_cells=confirmed[key]) for key, own in copies.items()]


def _search_reach(search: SearchRecord) -> tuple[int, ...]:
    ended = [candidate for candidate in search.candidates if candidate.has_ended]
    return len(ended), len(search.candidates), sum(len(c.trials) for c in ended), len(search.winners)


def _reach(trial: StoredTrial) -> tuple[int, int]:
    return ("pending", "failed", "stopped", "diverged", "done").index(trial.status), len(trial.tasks)
