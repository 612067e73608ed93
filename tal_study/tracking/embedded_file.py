"""`mlflow.db` as a file: make it, or bring it to the installed MLflow's schema and to the folder's present place."""

import gzip
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from importlib import metadata, resources
from pathlib import Path

from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import ARTIFACTS, cause_of, client_for, import_mlflow
from tal_study.tracking.sqlite import drafting
from tal_study.util.errors import InputError
from tal_study.util.files import atomic_write, read_spare, write_json

ADVICE = (
    "Results are safe in the folder, but mlflow.db is the only copy of notes, tags and views made in the UI. "
    "If this lasts, move it aside, and `run` or `ui` builds a new one."
)
# Deleting an experiment stamps all of its runs anew, which hides those that a user had deleted before.
_KEEP_DELETED_TIME = """
CREATE TRIGGER IF NOT EXISTS tal_study_keep_deleted_time AFTER UPDATE OF deleted_time ON runs
WHEN old.lifecycle_stage = 'deleted' AND new.lifecycle_stage = 'deleted'
BEGIN UPDATE runs SET deleted_time = old.deleted_time WHERE run_uuid = old.run_uuid; END
"""


def database_of(folder: StudyFolder) -> Path:
    return folder.path / "mlflow.db"


def synced_folder(folder: StudyFolder) -> Path:
    """It holds locks, and notes that spare work."""
    (folder.path / ".synced").mkdir(exist_ok=True)
    return folder.path / ".synced"


def opened(database: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{database.as_uri()}?mode=rw", timeout=30, uri=True)


def prepare(folder: StudyFolder) -> str | None:
    """Returns what the user should be told, if anything."""
    database, checked, news = database_of(folder), synced_folder(folder) / "schema.json", None
    if not database.exists() or not database.stat().st_size:
        _create(database)
    elif read_spare(checked) != _versions(database):  # spares importing MLflow
        news = _migrate(database)
    if read_spare(checked) != (versions := _versions(database)):
        write_json(checked, versions, durable=False)
    with closing(opened(database)) as connection, connection:
        connection.execute(_KEEP_DELETED_TIME)
        _mend_locations(connection, (folder.path / ARTIFACTS).as_uri())
    return news


def _create(database: Path) -> None:
    """MLflow takes seconds to make an empty store, so the cache keeps one. Its gzip checksum shows any damage."""
    from tal_study.data.cache import cache_home

    spare = cache_home() / f"mlflow-{metadata.version('mlflow')}.db.gz"
    with suppress(OSError, EOFError, zlib.error):
        if empty := gzip.decompress(spare.read_bytes()):
            with atomic_write(database) as stream:
                stream.write(empty)
            return
    # A kill during the schema's migrations would leave a store that never opens again.
    with drafting(database) as uri:
        client_for(uri).search_experiments()
    with suppress(OSError):
        spare.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(spare, durable=False) as stream:
            stream.write(gzip.compress(database.read_bytes(), compresslevel=1))


def _versions(database: Path) -> list[str]:
    """The schema's, and MLflow's."""
    with closing(opened(database)) as connection:
        (revision,) = connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    return [revision, metadata.version("mlflow")]


def _migrate(database: Path) -> str | None:
    import_mlflow()
    from alembic.script import ScriptDirectory
    from mlflow.db import upgrade

    revision, installed = _versions(database)
    newest, *older = ScriptDirectory(str(resources.files("mlflow.store") / "db_migrations")).walk_revisions()
    if revision == newest.revision:
        return None
    if revision not in {script.revision for script in older}:
        raise InputError(f"{database} was written by a later MLflow than {installed}. Upgrade MLflow. {ADVICE}")
    backup = database.with_name(f"mlflow-{revision}.db")
    try:
        with drafting(database, start_from=database) as uri:
            upgrade.callback(uri)
            with database.open("rb") as source, atomic_write(backup) as copy:
                shutil.copyfileobj(source, copy)
    except Exception as error:
        raise InputError(f"MLflow {installed} cannot migrate {database} ({cause_of(error)}). {ADVICE}") from None
    return f"mlflow.db now has the schema of MLflow {installed}. {backup.name} is the file as it was."


def _mend_locations(connection: sqlite3.Connection, artifacts: str) -> None:
    """They are absolute, and the folder may have moved."""
    for (old,) in connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
        if old != artifacts and old.endswith(f"/{ARTIFACTS}"):
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": artifacts},
                )
