"""Run `tal-study` as users do, and look at what it leaves."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from support.training import FAULTY, SHORT
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import Server, client_for
from tal_study.tracking.embedded_store import EmbeddedStore
from tal_study.tracking.server_store import ServerStore
from tal_study.tracking.sqlite import sqlite_uri

REPOSITORY = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "tal_study"]


def write_study(folder=Path(), name="study", **entries):
    shutil.copy(FAULTY, folder)
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(SHORT | entries), encoding="utf-8")
    return path


def tal_study(*words, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def started(command, **options):
    """A process in a session of its own, which is ended with all its descendants."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill([psutil.Process(process.pid), *descendants(process)])


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            living += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return living


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def trials_in(folder):
    return StudyFolder.open(folder).trials() if Path(folder, "study.json").exists() else []


def accuracies(folder):
    return {trial.id: [task["accuracy"] for task in trial.tasks] for trial in trials_in(folder)}


def times_trained(trial):
    """How often the log says that each task was finished."""
    log = (trial.path / "log.txt").read_text()
    return [log.count(f" task {task['task']}/") for task in trial.tasks]


def mlflow_runs(folder, uri=None, kind="trial"):
    """MLflow's own client, and the runs of one kind that it finds."""
    folder = StudyFolder.open(folder)
    store = ServerStore(folder, Server(uri, None)) if uri else EmbeddedStore(folder, pytest.fail)
    client = client_for(uri or sqlite_uri(store.database))
    return client, client.search_runs([store.experiment_id], f"tags.kind = '{kind}'")


def with_private_tmpfs(folder, size, script):
    """A command that runs `script` where `folder` is a small file system that no other process sees."""
    Path(folder).mkdir(exist_ok=True)
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && eval "$1"', str(folder)]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a private file system here")
    return [*mount, script]
