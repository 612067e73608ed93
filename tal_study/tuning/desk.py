"""The driver's side of every worker: it hands out checkpoints and cached files, and records what comes back."""

import errno
import os
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tal_study.data.cache import cache_home
from tal_study.data.shelf import Entry
from tal_study.storage.folder import StudyFolder
from tal_study.training.events import Ended, Event, Note, Saved
from tal_study.trials.planner import Trial
from tal_study.trials.recorder import Recorder
from tal_study.tuning.relay import PIECE

_FAULTS_THAT_BAR_A_CARD = 2


@dataclass(frozen=True)
class Parcel:
    """A cache entry, as a node must hold it."""

    path: str  # below the cache's home
    checksums: dict[str, int]


@dataclass
class Attempt:
    """One worker's go at a trial."""

    trial: Trial
    parcels: list[Parcel]
    place: str = ""  # the worker's host and card
    recorder: Recorder | None = None
    has_saved: bool = False
    ended: Ended | None = None


@dataclass
class Desk:
    """Workers call it through a relay, naming their attempt. One that has been given up is refused."""

    folder: StudyFolder
    attempts: dict[str, Attempt] = field(default_factory=dict)
    barred: dict[str, str] = field(default_factory=dict)  # places, with why they get no more work
    parked: set[str] = field(default_factory=set)  # workers that hold a barred place, so that Ray cannot allot it
    error: Exception | None = None  # that every later trial would meet too
    _entries: dict[str, Entry] = field(default_factory=dict)
    _faults: Counter[str] = field(default_factory=Counter)
    lock: Any = field(default_factory=threading.RLock)  # the relay's thread and Tune's both come here

    def offer(self, entries: list[Entry]) -> list[Parcel]:
        by_path = {str(entry.folder.relative_to(cache_home())): entry for entry in entries}
        self._entries |= by_path
        return [Parcel(path, entry.checksums) for path, entry in by_path.items()]

    def expect(self, name: str, trial: Trial, entries: list[Entry]) -> None:
        self.attempts[name] = Attempt(trial, self.offer(entries))

    def withdraw(self, name: str) -> Attempt | None:
        with self.lock:
            attempt = self.attempts.pop(name, None)
            if attempt and attempt.recorder:
                attempt.recorder.close()
            return attempt

    def close(self) -> None:
        for name in list(self.attempts):
            self.withdraw(name)

    def sign_in(self, name: str, place: str, problem: str | None) -> tuple[Trial, list[Parcel]] | None:
        """None tells the worker to hold its place and do nothing."""
        with self.lock:
            if problem:
                self.barred.setdefault(place, problem)
            if place in self.barred:
                self.parked.add(name)
                return None
            attempt = self.attempts[name]
            attempt.place = place
            return attempt.trial, attempt.parcels

    def begin(self, name: str) -> list[str] | None:
        """The names of the trial's checkpoints, or None if it has ended. Raises BlockingIOError while it is locked."""
        with self.lock:
            attempt = self.attempts[name]
            recorder = attempt.recorder = Recorder(self.folder.trial(attempt.trial.id).path, wait=False)
            return None if recorder.has_ended else [path.name for path in recorder.checkpoints()]

    def checkpoint_piece(self, name: str, file: str, offset: int) -> bytes:
        with (self.folder.trial(self.attempts[name].trial.id).path / file).open("rb") as stream:
            return os.pread(stream.fileno(), PIECE, offset)

    def parcel_piece(self, path: str, file: str, offset: int) -> bytes:
        return os.pread(self._entries[path].file(file).fileno(), PIECE, offset)

    def record(self, name: str, events: list[Event]) -> None:
        with self.lock:
            try:
                for event in events:
                    self._record(self.attempts[name], event)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self.error = OSError(error.errno, error.strerror, str(self.folder.path))
                raise

    def _record(self, attempt: Attempt, event: Event) -> None:
        assert attempt.recorder is not None
        if isinstance(event, Ended):
            attempt.ended = event
            if event.status == "done":
                self._faults[attempt.place] = 0
            elif event.blame == "card":
                self._faults[attempt.place] += 1
                if self._faults[attempt.place] >= _FAULTS_THAT_BAR_A_CARD:
                    self.barred.setdefault(attempt.place, event.details["error"])
            if event.blame != "trial":  # it gets another attempt, so this is no result
                event = Note(f"broken off on {attempt.place}: {event.traceback}")
        attempt.recorder.record(event)
        attempt.has_saved |= isinstance(event, Saved) and event.is_last_piece
