"""Serve the MLflow UI on a study's embedded store."""

import os
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress
from http.client import HTTPConnection
from tempfile import TemporaryDirectory, TemporaryFile

from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import OFFLINE, connect, embedded_uri
from tal_study.tracking.optuna_export import export_optuna
from tal_study.tracking.sync import Tracker, writer_lock
from tal_study.util.errors import InputError
from tal_study.util.files import locked
from tal_study.util.processes import descendants, kill_all

_HOST, _USUAL_PORT = "127.0.0.1", 5000
_VIEW = "workflowType=machine_learning"  # or the UI shows its GenAI menus
_FOR_PROXIES = ("MLFLOW_SERVER_ALLOWED_HOSTS", "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS")


def serve(folder: StudyFolder, port: int, browser: bool) -> None:
    port = _free_port(port)
    experiment_id = _bring_up_to_date(folder)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", embedded_uri(folder)]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    with TemporaryDirectory() as scratch, TemporaryFile() as log:
        server = subprocess.Popen(command, env=server_environment(scratch), cwd=scratch, stdout=log, stderr=log)
        workers = set()
        try:
            while server.poll() is None and not answers(port):
                time.sleep(0.1)
            if server.poll() is None:
                workers = descendants(server.pid)  # they cannot be found once the server has died
                address = f"http://{_HOST}:{port}/#/experiments/{experiment_id}/runs?{_VIEW}"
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


def _bring_up_to_date(folder: StudyFolder) -> str:
    with suppress(BlockingIOError), locked(writer_lock(folder), wait=False):  # else a running study is doing it
        trials = folder.trials()
        Tracker(folder, None, None, print).finish(trials)
        export_optuna(folder, trials)
    return connect(folder, None, None)[1].experiment_id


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
