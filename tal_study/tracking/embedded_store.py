"""The study's experiment in `mlflow.db`, written in SQL: MLflow's client takes many commits for each run."""

import math
import secrets
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import ARTIFACTS
from tal_study.tracking.embedded_file import database_of, opened, prepare, synced_folder
from tal_study.tracking.records import EXPERIMENT_TAGS, NAME, Files, Listed, Point, Run, milliseconds, write_files
from tal_study.util.files import locked

_METRIC = "(key, value, timestamp, step, is_nan, run_uuid) VALUES (?, ?, ?, ?, ?, ?)"


class EmbeddedStore:
    writes_deleted_runs = True  # so that a run is right as soon as it is restored

    def __init__(self, folder: StudyFolder, tell: Callable[[str], None]) -> None:
        self.database, self.artifacts, self.tell = database_of(folder), folder.path / ARTIFACTS, tell
        self.location, self.experiment_id = self.artifacts.as_uri(), ""
        with locked(synced_folder(folder) / "mlflow-opening"):  # `ui` may start beside a study
            if news := prepare(folder):
                tell(news)
            with self.together():
                self._open_experiment(folder)
                self._restore_experiment()

    def _open_experiment(self, folder: StudyFolder) -> None:
        """It is the one that keeps its artifacts in the folder, whatever it is called by now."""
        query = "SELECT max(experiment_id) FROM experiments WHERE artifact_location = ?"
        if (found := self.sql.execute(query, [self.location]).fetchone()[0]) is not None:
            self.experiment_id = str(found)
            return
        taken = self.sql.execute("SELECT 1 FROM experiments WHERE name = ?", [folder.name]).fetchone()
        name = f"{folder.name}-{folder.meta['uid']}" if taken else folder.name
        created = self.sql.execute(
            "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, last_update_time) "
            "VALUES (:name, :location, 'active', :now, :now)",
            {"name": name, "location": self.location, "now": milliseconds(time.time())},
        )
        self.experiment_id = str(created.lastrowid)
        for key, value in EXPERIMENT_TAGS.items():
            self.tag_experiment(key, value)

    def _restore_experiment(self) -> None:
        query = "SELECT last_update_time FROM experiments WHERE experiment_id = ? AND lifecycle_stage = 'deleted'"
        for (deleted_at,) in self.sql.execute(query, [self.experiment_id]).fetchall():
            revive = "SET lifecycle_stage = 'active'"
            self.sql.execute(f"UPDATE experiments {revive} WHERE experiment_id = ?", [self.experiment_id])
            self.sql.execute(
                f"UPDATE runs {revive}, deleted_time = NULL WHERE experiment_id = ? AND deleted_time >= ?",
                [self.experiment_id, deleted_at],
            )
            self.tell("The experiment in mlflow.db was deleted. It is restored, but not runs deleted one by one.")

    @contextmanager
    def together(self) -> Iterator[None]:
        with closing(opened(self.database)) as self.sql, self.sql:
            self.sql.execute("PRAGMA cache_size = -65536")
            self.sql.execute("BEGIN IMMEDIATE")
            self._restore_experiment()
            yield

    def list(self, study: str) -> Iterable[Listed]:
        query = "SELECT run_uuid, status, lifecycle_stage = 'deleted' FROM runs WHERE experiment_id = ?"
        for run_id, status, deleted in self.sql.execute(query, [self.experiment_id]).fetchall():
            yield Listed(run_id, status, bool(deleted), self._tags(run_id))

    def _tags(self, run_id: str) -> dict[str, str]:
        return dict(self._rows("key, value", "tags", run_id))

    def _rows(self, columns: str, table: str, run_id: str) -> sqlite3.Cursor:
        return self.sql.execute(f"SELECT {columns} FROM {table} WHERE run_uuid = ?", [run_id])

    def get(self, run_id: str) -> Run:
        ((status, stage, started),) = self._rows("status, lifecycle_stage, start_time", "runs", run_id)
        params = frozenset(key for (key,) in self._rows("key", "params", run_id))
        rows = self._rows("key, value, timestamp, step, is_nan", "latest_metrics", run_id)
        latest = {key: Point(key, math.nan if is_nan else value, at, step) for key, value, at, step, is_nan in rows}
        return Run(run_id, status, stage == "deleted", self._tags(run_id), started, params, latest)

    def create(self, started: int, tags: dict[str, str]) -> Run:
        run_id = f"{time.time_ns():016x}{secrets.token_hex(8)}"  # in rising order, they touch few pages of an index
        self.sql.execute(
            "INSERT INTO runs (run_uuid, start_time, artifact_uri, experiment_id, status, lifecycle_stage, user_id, "
            "source_type, source_name, entry_point_name, source_version) "
            "VALUES (?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')",
            [run_id, started, f"{self.location}/{run_id}/artifacts", self.experiment_id],
        )
        self.log(run_id, (), {}, tags)
        return Run(run_id, "RUNNING", False, tags, started)

    def log(self, run_id: str, points: Iterable[Point], params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        rows = [(key, _storable(value), at, step, math.isnan(value), run_id) for key, value, at, step in points]
        self.sql.executemany(f"INSERT OR IGNORE INTO metrics {_METRIC}", rows)
        self.sql.executemany(f"REPLACE INTO latest_metrics {_METRIC}", {row[0]: row for row in rows}.values())
        for table, entries in (("params", params), ("tags", tags)):
            statement = f"REPLACE INTO {table} (key, value, run_uuid) VALUES (?, ?, ?)"
            self.sql.executemany(statement, [(key, text, run_id) for key, text in entries.items()])
        if NAME in tags:
            self.sql.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [tags[NAME], run_id])

    def set_status(self, run_id: str, status: str, ended: int | None) -> None:
        self.sql.execute("UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?", [status, ended, run_id])

    def delete(self, run_id: str) -> None:
        statement = "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?"
        self.sql.execute(statement, [milliseconds(time.time()), run_id])

    def upload(self, run_id: str, files: Files) -> None:
        write_files(self.artifacts / run_id / "artifacts", files)

    def experiment_tags(self) -> dict[str, str]:
        query = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
        return dict(self.sql.execute(query, [self.experiment_id]))

    def tag_experiment(self, key: str, value: str) -> None:
        statement = "REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)"
        self.sql.execute(statement, [key, value, self.experiment_id])


def _storable(value: float) -> float:
    """As MLflow stores NaN and the infinities."""
    if math.isfinite(value):
        return value
    return 0.0 if math.isnan(value) else math.copysign(sys.float_info.max, value)
