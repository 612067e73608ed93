"""Small made-up studies, and MLflow's stores as its own client sees them."""

import functools
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.synthetic import fabricate
from support.commands import mlflow_runs, write_study
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import client_for
from tal_study.tracking.sqlite import sqlite_uri
from tal_study.tracking.sync import tracking

NOTE = "mlflow.note.content"


def accuracy(settings):
    """Best at r = 2 and the highest λ on average, but the last seed favours r = 1."""
    if settings["loss"] != "tal":
        return 50 + settings["seed"]
    r, seed = settings["tal.r"], settings["seed"]
    return 50 + seed + 3 * r + 10 * settings["tal.lambda"] + (4 if (seed, r) == (2, 1) else 0)


def made_up(outcome=accuracy, out="out", space=None, **entries):
    space = {"tal.lambda": [0.995]} | (space or {"tal.r": [1, 2]})
    entries = {"seeds": [0, 1], "controls": ["ce"], "search": {"space": space}} | entries
    return fabricate(write_study(**entries), {}, Path(out), outcome).folder


@functools.cache
def _empty_store():
    with TemporaryDirectory() as scratch:
        client_for(sqlite_uri(Path(scratch, "empty.db"))).search_experiments()
        return Path(scratch, "empty.db").read_bytes()


def empty_store(path):
    """MLflow takes seconds to make one."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(_empty_store())
    return sqlite_uri(Path(path).resolve())


def sync(path="out", uri=None, experiment=None):
    """Returns the warnings."""
    folder, warnings = StudyFolder.open(path), []
    with tracking(folder, uri, experiment, warnings.append) as tracker:
        tracker.finish(folder.trials())
    return warnings


def forget_what_was_sent(path="out"):
    shutil.rmtree(Path(path, ".synced"))


def by_name(uri=None, kind="trial", path="out"):
    runs = mlflow_runs(path, uri, kind)[1]
    assert max(Counter(run.info.run_name for run in runs).values(), default=1) == 1
    return {run.info.run_name: run for run in runs}


def curve(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))
