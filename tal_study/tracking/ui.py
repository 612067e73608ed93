"""Serve the MLflow UI on a study's embedded store."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from tal_study.storage.folder import StudyFolder
from tal_study.tracking import ui_app
from tal_study.tracking.connection import OFFLINE, cause_of
from tal_study.tracking.embedded_file import ADVICE, database_of
from tal_study.tracking.embedded_store import EmbeddedStore
from tal_study.tracking.optuna_export import export_optuna
from tal_study.tracking.sqlite import sqlite_uri
from tal_study.tracking.sync import Tracker, writer_lock
from tal_study.tracking.views import opening_view
from tal_study.util.errors import InputError
from tal_study.util.files import locked
from tal_study.util.processes import descendants, kill_all

_HOST, _USUAL_PORT = "127.0.0.1", 5000
_MENUS = "workflowType=machine_learning"  # or the UI shows its GenAI menus
_FOR_PROXIES = ("MLFLOW_SERVER_ALLOWED_HOSTS", "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS")


def serve(folder: StudyFolder, port: int, browser: bool) -> None:
    port = _free_port(port)
    opening = _bring_up_to_date(folder)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", sqlite_uri(database_of(folder))]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    with TemporaryDirectory() as scratch, TemporaryFile() as log:
        command += ui_app.register(Path(scratch))
        path = os.pathsep.join(filter(None, [scratch, os.environ.get("PYTHONPATH")]))
        environment = server_environment(scratch) | {"PYTHONPATH": path, ui_app.OPENING: json.dumps(opening)}
        server = subprocess.Popen(command, env=environment, cwd=scratch, stdout=log, stderr=log)
        workers = set()
        try:
            while server.poll() is None and not answers(port):
                time.sleep(0.1)
            if server.poll() is None:
                workers = descendants(server.pid)  # they cannot be found once the server has died
                address = f"http://{_HOST}:{port}/{opening['address']}"
                print(f"MLflow UI: {address}\nCtrl-C stops it.", flush=True)
                if browser:
                    webbrowser.open(address)
                server.wait()
        finally:
            kill_all(workers | descendants(server.pid))
            server.kill()
            server.wait()
        log.seek(0)
        raise OSError(f"the MLflow server stopped:\n{log.read().decode(errors='replace')[-1500:]}")


def server_environment(empty_folder: str) -> dict[str, str]:
    """At start-up the server cleans up after other servers: in Docker, if on PATH, and among temporary files."""
    own = dict.fromkeys(("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY"), "false")
    own |= dict.fromkeys(("PATH", "TMPDIR"), empty_folder)
    # It also takes options from the environment. Those meant for another server could change its stores or its host.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_") or name in _FOR_PROXIES
    }
    return inherited | OFFLINE | own


def _bring_up_to_date(folder: StudyFolder) -> dict[str, str]:
    """Returns what the browser should open on."""
    try:
        store = EmbeddedStore(folder, print)
    except sqlite3.Error as error:
        raise InputError(f"cannot open {database_of(folder)} ({cause_of(error)}). {ADVICE}") from None
    with suppress(BlockingIOError), locked(writer_lock(folder), wait=False):  # else a running study is doing it
        trials = folder.trials()
        Tracker(folder, None, print).finish(trials)
        export_optuna(folder, trials)
    key, view = opening_view(store, folder.meta["uid"])
    address = f"#/experiments/{store.experiment_id}/runs?{_MENUS}" + (f"&viewStateShareKey={key}" if key else "")
    return {"address": address, "study": folder.meta["uid"], "experiment": store.experiment_id, "view": view}


def _free_port(wanted: int) -> int:
    for port in (wanted,) if wanted else (_USUAL_PORT, 0):
        with socket.socket() as probe, suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_HOST, port))
            return probe.getsockname()[1]
    raise InputError(f"--port: {wanted} is not free; choose another, or leave it out")


def answers(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
