"""Keep an MLflow store in step with a study folder. It may fail at any time without stopping training."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from tal_study import __version__
from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import ENDED, StoredTrial
from tal_study.tracking.connection import Server, cause_of, chosen_server, redact
from tal_study.tracking.embedded_file import ADVICE, database_of, synced_folder
from tal_study.tracking.embedded_store import EmbeddedStore
from tal_study.tracking.report_run import REPORT, report_record
from tal_study.tracking.server_store import ServerStore
from tal_study.tracking.trial_runs import modified, revision_of
from tal_study.tracking.views import save_views
from tal_study.tracking.writer import RunWriter
from tal_study.util.background import repeating
from tal_study.util.errors import InputError
from tal_study.util.files import digest, locked, read_spare, write_json
from tal_study.util.wording import counted

if TYPE_CHECKING:
    from tal_study.tracking.study_runs import StudyRuns

_EVERY_S = 3
_RETRY_S = 15
_WAIT_ON_INTERRUPT_S = 2


def writer_lock(folder: StudyFolder, server: Server | None = None) -> Path:
    return synced_folder(folder) / ("server-lock" if server else "lock")


class Tracker:
    """The runs themselves say how far they are, so nothing here needs to outlive the process."""

    def __init__(self, folder: StudyFolder, server: Server | None, warn: Callable[[str], None]) -> None:
        self.folder, self.server, self.warn = folder, server, warn
        self.writer: RunWriter | None = None
        self.runs: StudyRuns | None = None
        self.trials: dict[str, StoredTrial] = {}  # as last read
        self.failed_at: float | None = None
        self.upload_failed_at: float | None = None
        self.is_explained = False  # the last failure's message said what to do
        self.busy = threading.Lock()
        self.stopping = False

    def finish(self, trials: list[StoredTrial]) -> None:
        """Send whatever is missing, and the report."""
        page = self.folder.path / "report" / "index.html"
        marker = synced_folder(self.folder) / ("server.json" if self.server else "embedded.json")
        with self._attempt():
            store = self._open()
            unfinished = [(trial.running, revision_of(trial)) for trial in trials if trial.status not in ENDED]
            state = digest([__version__, self.folder.stamp(trials), unfinished, modified(page), str(self.folder.path)])
            if read_spare(marker) != [state, self._identity(store)] or self.writer:
                # A new look at the runs finds those that were restored, or made twice, since the last one.
                writer = self.writer = RunWriter(store, self.folder.meta["uid"])
                marker.unlink(missing_ok=True)
                self._send_all(writer, trials)
                writer.write([report_record(page)] if page.exists() else [])
                writer.mark_removed(kept={*writer.written, REPORT})
                if self._upload(writer) and not writer.skipped:
                    write_json(marker, [state, self._identity(store)], durable=False)
        if self.failed_at is not None and not self.is_explained:
            self.warn("MLflow is behind the study folder. Run the same command again to bring it up to date.")

    @contextmanager
    def following(self, changing: Callable[[], Iterable[str]]) -> Iterator[None]:
        """Send all trials in the background, and from then on those whose ids `changing` gives."""

        def send() -> None:
            if _is_due(self.failed_at):
                with self._attempt():
                    writer = self._catch_up(changing())
                    if _is_due(self.upload_failed_at) and not self.stopping:
                        self._upload(writer)

        with repeating(send, _EVERY_S):
            yield

    def abandon(self) -> None:
        """After an interrupt, leave no run RUNNING, if that can be done promptly."""

        def mark() -> None:
            with self._attempt():
                if self.writer and self.runs:
                    trials = map(self.folder.trial, self.writer.running() & self.trials.keys())
                    self.writer.write(filter(None, [self.runs.record_of(trial, True) for trial in trials]))

        self.stopping = True
        marker = threading.Thread(target=mark, daemon=True)
        marker.start()
        marker.join(_WAIT_ON_INTERRUPT_S)

    def _open(self) -> ServerStore | EmbeddedStore:
        return ServerStore(self.folder, self.server) if self.server else EmbeddedStore(self.folder, self.warn)

    def _identity(self, store: ServerStore | EmbeddedStore) -> object:
        return store.identity if isinstance(store, ServerStore) else modified(database_of(self.folder))

    def _catch_up(self, changing: Iterable[str]) -> RunWriter:
        if self.writer is None or self.runs is None:
            self.writer = RunWriter(self._open(), self.folder.meta["uid"])
            self._send_all(self.writer, self.folder.trials())
            return self.writer
        known = self.trials
        fresh = {key: self.folder.trial(key) for key in changing if key not in known or known[key].status not in ENDED}
        if all(key in self.writer.written and trial.result == known[key].result for key, trial in fresh.items()):
            self.writer.write(filter(None, map(self.runs.record_of, fresh.values())))
        else:  # a cell's numbers may have changed, and with them other cells' gains
            self._send_all(self.writer, list((known | fresh).values()))
        return self.writer

    def _send_all(self, writer: RunWriter, trials: list[StoredTrial]) -> None:
        from tal_study.tracking.study_runs import StudyRuns  # it imports SciPy, which a dry run does without

        runs = self.runs = StudyRuns(self.folder, trials)
        self.trials = {trial.id: trial for trial in trials}
        writer.write(takewhile(lambda _: not self.stopping, runs.records()))
        title = self.folder.name if self.server and self.server.experiment else None
        save_views(writer.store, writer.study, runs, title)

    def _upload(self, writer: RunWriter) -> bool:
        error = writer.uploads.send(until=lambda: self.stopping)
        if error and self.upload_failed_at is None:
            runs, cause = counted(len(writer.uploads.waiting), "run"), cause_of(error, self._uri)
            self.warn(f"MLflow has all metrics, but not the artifacts of {runs} ({cause}). The next run tries again.")
        self.upload_failed_at = time.monotonic() if error else None
        return error is None

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        with self.busy:
            try:
                yield
                self.failed_at = None
            except Exception as error:
                is_explained = isinstance(error, InputError)
                if (self.failed_at is None or is_explained > self.is_explained) and not self.stopping:
                    self.warn(str(error) if is_explained else self._explain(error))
                self.failed_at, self.is_explained, self.writer = time.monotonic(), is_explained, None

    @property
    def _uri(self) -> str:
        return self.server.uri if self.server else ""

    def _explain(self, error: Exception) -> str:
        cause, where = cause_of(error, self._uri), redact(self._uri, self._uri)
        if self.server:
            return f"Cannot write to MLflow at {where} ({cause}). Results are safe in the folder."
        return f"Cannot write to mlflow.db ({cause}). {ADVICE}"


def _is_due(failed_at: float | None) -> bool:
    return failed_at is None or time.monotonic() - failed_at > _RETRY_S


@contextmanager
def tracking(
    folder: StudyFolder, uri: str | None, experiment: str | None, warn: Callable[[str], None]
) -> Iterator[Tracker]:
    """Be the folder's one writer to MLflow: the study's server, else the environment's, else the embedded store."""
    tracker = Tracker(folder, chosen_server(uri, experiment), warn)
    with locked(writer_lock(folder, tracker.server)):
        try:
            yield tracker
        except BaseException:
            tracker.abandon()
            raise
