"""A real tracking server that fails."""

from pathlib import Path

import pytest
from support.commands import COMMAND, mlflow_runs, started, trials_in, wait_until, write_study
from support.mlflow_server import MlflowServer, relay_to
from support.tracking import by_name, curve, made_up, sync
from support.training import SHORT

import tal_study
from tal_study.storage.folder import StudyFolder
from tal_study.tracking import sync as syncing
from tal_study.tracking.connection import chosen_server, redact
from tal_study.util.errors import InputError


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("server"))
    with server.running:
        server.start()
        yield server


def assert_whole(uri):
    """One run for each trial and cell, no other, and no point twice."""
    client, runs = mlflow_runs("out", uri)
    trials = {trial.id: trial for trial in trials_in("out")}
    assert sorted(run.data.tags["trial_id"] for run in runs) == sorted(trials)
    others = client.search_runs([runs[0].info.experiment_id], "run_name != 'summary'")
    assert len(others) == len(trials) + len({trial.plan.cell for trial in trials.values()})
    assert {run.info.status for run in others} == {"FINISHED"}
    for run in runs:
        trial = trials[run.data.tags["trial_id"]]
        assert curve(client, run, "loss/main") == [(n, e["losses"]["main"]) for n, e in enumerate(trial.epochs, 1)]
        assert curve(client, run, "task/nme_top1") == [(t["task"], t["accuracy"]["nme_top1"]) for t in trial.tasks]
        assert curve(client, run, "nme_a_mean") == [(0, trial.metrics["nme_a_mean"])]
        assert "result.json" in [entry.path for entry in client.list_artifacts(run.info.run_id)]


def test_a_hang_and_an_outage_within_one_study_are_caught_up_with_and_leak_no_password(server, monkeypatch):
    monkeypatch.setattr(syncing, "_EVERY_S", 0.1)
    monkeypatch.setattr(syncing, "_RETRY_S", 0.2)
    monkeypatch.setattr("tal_study.util.background._LONGEST_PAUSE_S", 0.2)
    ids, warnings = [], []

    def train(seed):
        ids.append(tal_study.train(SHORT | {"seed": seed}, "out", quiet=True).id)

    def wait_for_the_follower():
        wait_until(lambda: [run.info.status for run in by_name(server.uri).values()] == ["FINISHED"] * len(ids))
        wait_until(lambda: tracker.failed_at is None)

    train(0)
    folder, uri = StudyFolder.open("out"), server.uri.replace("//", "//me:hunter2@")
    assert sync(uri=uri) == []
    with syncing.tracking(folder, uri, None, warnings.append) as tracker:
        with tracker.following(lambda: list(ids)):
            train(1)
            wait_for_the_follower()
            with monkeypatch.context() as impatient, server.frozen():
                impatient.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
                train(2)
                wait_until(lambda: warnings)
            wait_for_the_follower()
            server.stop()
            train(3)
            wait_until(lambda: any("Cannot write" in warning for warning in warnings[1:]))
            server.start()
            wait_for_the_follower()
        tracker.finish(folder.trials())
    assert_whole(server.uri)
    assert "hunter2" not in str(warnings) and "behind" not in str(warnings)
    assert not Path("out/mlflow.db").exists()
    assert not [path for path in Path("out").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize("mark", [b"seed=0", b"loss/main", b'"FINISHED"'], ids=["create", "log", "end"])
def test_a_request_that_times_out_but_is_carried_out_even_late_leaves_nothing_twice(server, monkeypatch, mark):
    made_up(seeds=[0], controls=[], space={"tal.r": [1]})
    lost = []

    def loses(path, body):
        if mark in body:
            lost.append((path, body))
        return mark in body

    with relay_to(server, loses) as uri, monkeypatch.context() as impatient:
        impatient.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        # On a busy machine an earlier request may time out first.
        wait_until(lambda: "MLflow is behind" in sync(uri=uri)[-1] and lost)
    assert sync(uri=server.uri) == []
    assert_whole(server.uri)

    assert server.request("POST", *lost[0], {"Content-Type": "application/json"})[0] == 200
    made_up(seeds=[0, 1], controls=[], space={"tal.r": [1]})
    assert sync(uri=server.uri) == []
    assert_whole(server.uri)


@pytest.mark.slow
def test_a_study_on_ray_trains_on_while_the_server_hangs_and_stops(server):
    study = write_study(seeds=list(range(40)), epochs=4, mlflow={"uri": server.uri})

    def done():
        return sum(trial.status == "done" for trial in trials_in("out"))

    with started([*COMMAND, "run", study, "--out", "out"]) as driver:
        wait_until(lambda: done() and by_name(server.uri), seconds=300)
        with server.frozen():
            before = done()
            wait_until(lambda: done() > before + 2)
        server.stop()
        before = done()
        wait_until(lambda: done() > before + 2)
        server.start()
        printed, _ = driver.communicate(timeout=600)
    assert driver.returncode == 0 and "40 done" in printed, printed
    assert "MLflow is behind" not in printed or sync(uri=server.uri) == []
    assert_whole(server.uri)
    client, (summary,) = mlflow_runs("out", server.uri, "report")
    assert "report/index.html" in [entry.path for entry in client.list_artifacts(summary.info.run_id, "report")]


def test_databricks_needs_a_workspace_path(monkeypatch):
    for name in (None, "tal"):
        with pytest.raises(InputError, match=r"mlflow\.experiment: on Databricks"):
            chosen_server("databricks://lab", name)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/tal")
    assert chosen_server("databricks", None).experiment == "/Users/me/tal"
    assert chosen_server("databricks", "/Shared/tal").experiment == "/Shared/tal"


@pytest.mark.parametrize(
    "uri",
    ["postgresql://me:s3cr%40t@db/x", "https://s3cr@host", "https://me:s3cr@t@host/", "mysql://db/x?password=s3cr"],
)
def test_credentials_are_redacted_in_every_form(uri):
    assert "s3cr" not in redact(f"cannot reach {uri}, as {uri.replace('%40', '@')}", uri)
