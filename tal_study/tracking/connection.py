"""Where a study logs, with MLflow's telemetry off and the credentials kept out of every message."""

import logging
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from tal_study.util.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
ARTIFACTS = "mlartifacts"
# MLflow's own defaults block for four minutes when the server is down.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


@dataclass(frozen=True)
class Server:
    uri: str
    experiment: str | None  # None for one of the folder's own


def chosen_server(uri: str | None, experiment: str | None) -> Server | None:
    """The study's server, else the environment's. None stands for the embedded store."""
    if not (uri := uri or os.environ.get("MLFLOW_TRACKING_URI")):
        return None
    experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or None
    if uri.startswith("databricks") and not (experiment or "").startswith("/"):
        raise InputError(
            "mlflow.experiment: on Databricks an experiment is a workspace path, such as /Users/you@lab.org/tal. "
            "Set this key, or MLFLOW_EXPERIMENT_NAME."
        )
    return Server(uri, experiment)


def redact(text: str, uri: str) -> str:
    """`text` without the user, password or query of `uri`, wherever and however they appear in it."""
    user_info = re.search(r"://(.*)@", uri)
    secrets = [*user_info[1].split(":", 1)[-1:], user_info[1]] if user_info else []
    secrets += [uri.partition("?")[2]]
    forms = {form for secret in secrets if secret for form in (secret, unquote(secret), quote(secret, safe=""))}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    return text


def cause_of(error: Exception, uri: str = "") -> str:
    return redact(f"{type(error).__name__}: {error}", uri).partition("\n")[0][:300]


def import_mlflow() -> None:
    """Comes before any import from it."""
    # The link that it prints for each run would include the URI's password.
    os.environ.update(OFFLINE, MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
    for name, value in _IMPATIENT.items():
        os.environ.setdefault(name, value)
    import mlflow  # noqa: F401

    # Its log lines can hold the URI. Errors still arrive as exceptions.
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def client_for(uri: str) -> MlflowClient:
    import_mlflow()
    from mlflow import MlflowClient

    return MlflowClient(uri)
