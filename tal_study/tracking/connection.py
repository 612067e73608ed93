"""Open an MLflow store, with its telemetry off and its credentials kept out of every message."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from contextlib import closing
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from tal_study.storage.folder import StudyFolder
from tal_study.tracking.sqlite import drafting, sqlite_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# MLflow's own defaults block for four minutes when the server is down.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
_ARTIFACTS = "mlartifacts"


def redact(text: str, uri: str) -> str:
    """`text` without the user, password or query of `uri`, wherever and however they appear in it."""
    user_info = re.search(r"://(.*)@", uri)
    secrets = [*user_info[1].split(":", 1)[-1:], user_info[1]] if user_info else []
    secrets += [uri.partition("?")[2]]
    forms = {form for secret in secrets if secret for form in (secret, unquote(secret), quote(secret, safe=""))}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    return text


def embedded_uri(folder: StudyFolder) -> str:
    return sqlite_uri(folder.path / "mlflow.db")


def _client(uri: str) -> MlflowClient:
    # The link that it prints for each run would include the URI's password.
    os.environ.update(OFFLINE, MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
    for name, value in _IMPATIENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    # Its log lines can hold the URI. Errors still arrive as exceptions.
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return MlflowClient(uri)


def connect(folder: StudyFolder, uri: str | None, name: str | None) -> tuple[MlflowClient, Experiment, bool]:
    """The client, the study's experiment, and whether that has just been created."""
    artifacts = (folder.path / _ARTIFACTS).as_uri()
    if uri is None:
        _prepare_embedded(folder, artifacts)
    client = _client(uri or embedded_uri(folder))
    # A server is shared, and two people's studies are often called the same.
    name = (name or f"{folder.name}-{folder.meta['uid']}") if uri else folder.name
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        keeps_its_own = uri is not None and uri.startswith(("http", "databricks"))
        tags = {"mlflow.experimentKind": "custom_model_development"}  # opens on the runs table
        created = client.create_experiment(name, None if keeps_its_own else artifacts, tags)
        return client, client.get_experiment(created), True
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return client, experiment, False


def _prepare_embedded(folder: StudyFolder, artifacts: str) -> None:
    database = folder.path / "mlflow.db"
    if not database.exists():
        # A kill during the schema's migrations would leave a store that never opens again.
        with drafting(database) as uri:
            _client(uri).search_experiments()
        return
    # Artifact locations are absolute. Mending them after a move keeps the notes and tags that users have added.
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        stored = connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        for (old,) in stored:
            if old != artifacts and old.endswith(f"/{_ARTIFACTS}"):
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": artifacts},
                    )
