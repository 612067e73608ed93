"""Keep an MLflow store in step with a study folder. It may fail at any time without stopping training."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import ENDED, EPOCHS, StoredTrial
from tal_study.tracking.connection import connect, redact
from tal_study.tracking.runs import RunWriter
from tal_study.util.background import repeating
from tal_study.util.files import digest, locked, read_spare, write_json

_EVERY_S = 3
_RETRY_S = 15
_SAVE_EVERY_S = 10
_WAIT_ON_INTERRUPT_S = 2


def writer_lock(folder: StudyFolder) -> Path:
    (folder.path / ".synced").mkdir(exist_ok=True)
    return folder.path / ".synced" / "lock"


def _version(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


class Tracker:
    """The ledger remembers in which state each trial was last sent. Losing it costs time, and nothing else."""

    def __init__(self, folder: StudyFolder, uri: str | None, experiment: str | None, warn: Callable[[str], None]):
        self.folder, self.uri, self.experiment, self.warn = folder, uri, experiment, warn
        self.writer: RunWriter | None = None
        self.sent: dict[str, str] = {}
        self.failed_at: float | None = None
        self.busy = threading.Lock()
        self.stopping = False

    def finish(self, trials: list[StoredTrial]) -> None:
        """Send whatever is missing, and the report."""
        page = self.folder.path / "report" / "index.html"
        marker = writer_lock(self.folder).with_name("embedded.json")
        # Importing MLflow takes longer than all else in a run that has nothing to do.
        if self.uri is None and read_spare(marker) == self._embedded_stamp(trials, page):
            return
        with self._attempt():
            writer = self._send(trials)
            if page.exists() and self.sent.get("summary") != str(_version(page)):
                writer.write_report(page.parent)
                self.sent["summary"] = str(_version(page))
            if self.uri is None and not any(state.startswith("running") for state in self.sent.values()):
                write_json(marker, self._embedded_stamp(trials, page))
        if self.failed_at is not None:
            self.warn("MLflow is behind the study folder. Run the same command again to bring it up to date.")

    def _embedded_stamp(self, trials: list[StoredTrial], page: Path) -> str:
        states = [(trial.id, trial.result.get("ended") or _version(trial.path / EPOCHS)) for trial in trials]
        return digest([states, _version(page), _version(self.folder.path / "mlflow.db"), str(self.folder.path)])

    @contextmanager
    def following(self, changing: Callable[[], Iterable[str]]) -> Iterator[None]:
        """Send all trials in the background, and from then on those whose ids `changing` gives."""
        caught_up = False

        def send() -> None:
            nonlocal caught_up
            if self.failed_at is None or time.monotonic() - self.failed_at > _RETRY_S:
                with self._attempt():
                    unfinished = (key for key in changing() if not self.sent.get(key, "").startswith(ENDED))
                    self._send(map(self.folder.trial, unfinished) if caught_up else self.folder.trials())
                    caught_up = True

        with repeating(send, _EVERY_S):
            yield

    def abandon(self) -> None:
        """After an interrupt, leave no run RUNNING, if that can be done promptly."""

        def mark() -> None:
            with self._attempt():
                if self.writer:
                    for key in [key for key, state in self.sent.items() if state.startswith("running")]:
                        self._send_one(self.writer, self.folder.trial(key))

        self.stopping = True
        marker = threading.Thread(target=mark, daemon=True)
        marker.start()
        marker.join(_WAIT_ON_INTERRUPT_S)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        with self.busy:
            try:
                yield
                self.failed_at = None
            except Exception as error:
                if self.failed_at is None and not self.stopping:
                    self.warn(self._explain(error))
                self.failed_at = time.monotonic()
                self._save_ledger()
                self.writer = None  # a request that timed out may have made its run after all
            self._save_ledger()

    def _explain(self, error: Exception) -> str:
        cause = redact(f"{type(error).__name__}: {error}", self.uri or "").partition("\n")[0][:300]
        if self.uri:
            return f"Cannot write to MLflow at {redact(self.uri, self.uri)} ({cause}). Results are safe in the folder."
        return f"Cannot write to mlflow.db ({cause}). It is derived: if this lasts, delete it and it is rebuilt."

    def _connect(self) -> RunWriter:
        if self.writer is None:
            client, experiment, is_new = connect(self.folder, self.uri, self.experiment)
            identity = digest([experiment.name, experiment.experiment_id, experiment.creation_time])
            self.ledger = writer_lock(self.folder).with_name(f"mlflow-{identity}.json")
            self.sent = read_spare(self.ledger, {})
            self.saved, self.saved_at = dict(self.sent), time.monotonic()
            self.writer = RunWriter(client, experiment.experiment_id, self.folder.meta["uid"], is_new)
        return self.writer

    def _send(self, trials: Iterable[StoredTrial]) -> RunWriter:
        writer = self._connect()
        for trial in trials:
            if self.stopping:
                break
            if trial.started:
                self._send_one(writer, trial)
            if time.monotonic() - self.saved_at > _SAVE_EVERY_S:
                self._save_ledger()
        return writer

    def _send_one(self, writer: RunWriter, trial: StoredTrial) -> None:
        state, detail = trial.status, trial.result.get("ended")
        if state == "pending":
            state = "running" if trial.running and not self.stopping else "interrupted"
            if state == "interrupted" and self.folder.trial(trial.id).status != "pending":
                return self._send_one(writer, self.folder.trial(trial.id))  # it ended between the two looks
            detail = _version(trial.path / EPOCHS)
        if self.sent.get(trial.id) != f"{state} {detail}":
            writer.write_trial(trial, state)
            self.sent[trial.id] = f"{state} {detail}"

    def _save_ledger(self) -> None:
        if self.writer and self.sent != self.saved:
            with suppress(OSError):
                write_json(self.ledger, self.sent, durable=False)
            self.saved = dict(self.sent)
        self.saved_at = time.monotonic()


@contextmanager
def tracking(
    folder: StudyFolder, uri: str | None, experiment: str | None, warn: Callable[[str], None]
) -> Iterator[Tracker]:
    """Be the folder's one writer to MLflow: the study's server, else the environment's, else the embedded store."""
    tracker = Tracker(folder, uri or os.environ.get("MLFLOW_TRACKING_URI") or None, experiment, warn)
    with locked(writer_lock(folder)):
        try:
            yield tracker
        except BaseException:
            tracker.abandon()
            raise
