import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import mlflow_runs, started, tal_study, wait_until, write_study
from support.training import SHORT

import tal_study as package
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import redact
from tal_study.tracking.sync import tracking
from tal_study.tracking.ui import answers, server_environment


def sync(path, uri=None):
    folder, warnings = StudyFolder.open(path), []
    with tracking(folder, uri, None, warnings.append) as tracker:
        tracker.finish(folder.trials())
    return warnings


@pytest.fixture
def trial():
    return package.train(SHORT | {"tal.r": 2}, "out", quiet=True)


def test_a_run_has_a_name_parameters_curves_and_artifacts_and_a_second_sync_adds_nothing(trial):
    assert sync("out") == []
    shutil.rmtree("out/.synced")
    assert sync("out") == []
    client, (run,) = mlflow_runs("out")
    assert run.info.run_name == "icarl tal λ=0.995 r=2 seed=0"
    assert {
        "lambda": "0.995",
        "r": "2",
        "method": "icarl",
        "loss": "tal",
        "seed": "0",
    }.items() <= run.data.params.items()
    assert trial.metrics.items() <= run.data.metrics.items()
    for key, values in {
        "task/nme_top1": [task["accuracy"]["nme_top1"] for task in trial.tasks],
        "loss/main": [epoch["losses"]["main"] for epoch in trial.epochs],
    }.items():
        history = client.get_metric_history(run.info.run_id, key)
        assert sorted((metric.step, metric.value) for metric in history) == list(enumerate(values, 1))
    assert {"trial.json", "result.json", "log.txt"} <= {entry.path for entry in client.list_artifacts(run.info.run_id)}


def test_a_moved_folder_keeps_its_artifacts_and_the_users_notes(trial):
    sync("out")
    client, (run,) = mlflow_runs("out")
    client.set_tag(run.info.run_id, "note", "mine")
    moved = Path("out").rename("at home? 100% #2")
    assert sync(moved) == []
    client, (run,) = mlflow_runs(moved)
    assert run.data.tags["note"] == "mine"
    assert Path(client.download_artifacts(run.info.run_id, "log.txt", ".")).read_text().count("task") == 3
    assert not Path("out").exists()


def test_a_deleted_store_is_rebuilt_and_a_deleted_run_stays_deleted(trial):
    sync("out")
    copy = shutil.copytree("out", "copy", ignore=shutil.ignore_patterns("mlflow.db"))
    assert sync(copy) == []
    client, (run,) = mlflow_runs(copy)
    client.delete_run(run.info.run_id)
    shutil.rmtree("copy/.synced")
    assert sync(copy) == []
    assert mlflow_runs(copy)[1] == []


def test_training_goes_on_while_the_server_is_down_and_it_catches_up_without_leaking_the_password(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        uri = f"http://me:hunter2@127.0.0.1:{port}"
        command = ("run", write_study(mlflow={"uri": uri}), "--out", "out")
        printed = tal_study(*command)
    assert "1 done" in printed and "MLflow is behind" in printed

    server = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///server.db"]
    server += ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    with started(server, env=server_environment(str(tmp_path)), stdout=subprocess.DEVNULL):
        wait_until(lambda: answers(port))
        printed += tal_study(*command, "seeds=[0,1]")
        client, (run, other) = mlflow_runs("out", uri)
        assert run.info.status == other.info.status == "FINISHED"
        (summary,) = client.search_runs([run.info.experiment_id], "run_name = 'summary'")
        assert "report/index.html" in [entry.path for entry in client.list_artifacts(summary.info.run_id, "report")]
    assert not Path("out/mlflow.db").exists()
    assert "hunter2" not in printed
    assert not [path for path in Path("out").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    "uri",
    ["postgresql://me:s3cr%40t@db/x", "https://s3cr@host", "https://me:s3cr@t@host/", "mysql://db/x?password=s3cr"],
)
def test_credentials_are_redacted_in_every_form(uri):
    assert "s3cr" not in redact(f"cannot reach {uri}, as {uri.replace('%40', '@')}", uri)
