"""Nothing that a user does in the UI is lost, or forks the experiment. These are the calls that the UI makes."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support.commands import REPOSITORY, mlflow_runs, trials_in
from support.tracking import NOTE, accuracy, by_name, curve, empty_store, forget_what_was_sent, made_up, sync
from support.training import SHORT

import tal_study
from tal_study.tracking.connection import client_for
from tal_study.tracking.sqlite import sqlite_uri

EVERYTHING = 3  # MLflow's ViewType.ALL


def experiment_names(client):
    return {experiment.name for experiment in client.search_experiments(EVERYTHING)} - {"Default"}


def failing(settings):
    return "failed" if settings["loss"] == "ce" else accuracy(settings)


def test_notes_tags_and_names_outlast_every_update(uri):
    made_up(failing)
    sync(uri=uri)
    client, _ = mlflow_runs("out", uri)
    edited = [by_name(uri)["icarl ce seed=0"].info, by_name(uri, "cell")["icarl ce"].info]
    client.rename_experiment(edited[0].experiment_id, "for the paper")
    client.delete_tag(edited[0].run_id, "trial_id")
    for run in edited:
        client.update_run(run.run_id, name="baseline")
        client.delete_tag(run.run_id, "study")
        for key in (NOTE, "status", "mine"):
            client.set_tag(run.run_id, key, "check this")

    forget_what_was_sent()
    made_up(space={"lr": [0.05, 0.2]})  # the failed trials end, and every name gains the rate
    assert sync(uri=uri) == []
    assert experiment_names(client) == {"for the paper"}
    assert (len(by_name(uri)), len(by_name(uri, "cell"))) == (10, 5)
    assert "icarl ce lr=0.05 seed=1" in by_name(uri)
    for run in (client.get_run(run.run_id) for run in edited):
        assert (run.info.run_name, run.info.status) == ("baseline", "FINISHED") and "nme_a_mean" in run.data.metrics
        assert [run.data.tags.get(key) for key in (NOTE, "status", "mine", "trial_id")] == ["check this"] * 3 + [None]


def test_a_run_deleted_while_its_trial_ends_stays_deleted_and_is_whole_once_restored(uri):
    made_up(failing)
    sync(uri=uri)
    client, _ = mlflow_runs("out", uri)
    deleted = [by_name(uri)["icarl ce seed=0"].info.run_id, by_name(uri, "cell")["icarl ce"].info.run_id]
    for run_id in deleted:
        client.delete_run(run_id)
    made_up()
    assert sync(uri=uri) == []
    assert (len(by_name(uri)), len(by_name(uri, "cell"))) == (5, 2)
    for run_id in deleted:
        client.restore_run(run_id)
    assert sync(uri=uri) == []
    runs = [client.get_run(run_id) for run_id in deleted]
    assert [(run.info.status, run.data.metrics["nme_a_mean"]) for run in runs] == [("FINISHED", 50), ("FINISHED", 50.5)]
    assert "tasks.json" in [entry.path for entry in client.list_artifacts(deleted[0])]


def test_a_deleted_embedded_experiment_returns_without_the_runs_deleted_before_it(embedded):
    made_up()
    sync()
    client, (unwanted, *others) = mlflow_runs("out")
    client.delete_run(unwanted.info.run_id)
    client.delete_experiment(unwanted.info.experiment_id)
    (message,) = sync()
    assert "was deleted. It is restored" in message
    assert {run.info.run_id for run in by_name().values()} == {run.info.run_id for run in others}


def test_an_experiment_deleted_on_a_server_stays_deleted():
    uri = empty_store("lab.db")
    made_up()
    sync(uri=uri)
    client, (run, *_) = mlflow_runs("out", uri)
    client.rename_experiment(run.info.experiment_id, "old")
    client.delete_experiment(run.info.experiment_id)
    made_up(seeds=[0, 1, 2])
    (message,) = sync(uri=uri)
    assert "'old' was deleted" in message and f"restore -x {run.info.experiment_id}" in message
    assert experiment_names(client) == {"old"} and client.get_run(run.info.run_id).info.lifecycle_stage == "deleted"
    client.restore_experiment(run.info.experiment_id)
    assert sync(uri=uri) == [] and len(by_name(uri)) == 9


def test_a_trial_trained_afresh_gets_a_new_run_with_the_old_ones_notes(uri):
    first = tal_study.train(SHORT, "out", quiet=True)
    sync(uri=uri)
    client, (old,) = mlflow_runs("out", uri)
    client.set_tag(old.info.run_id, NOTE, "odd curve")
    shutil.rmtree(first.path)
    second = tal_study.train(SHORT, "out", quiet=True)
    assert sync(uri=uri) == []
    (new,) = by_name(uri).values()
    assert new.info.run_id != old.info.run_id and new.data.tags[NOTE] == "odd curve"
    assert [step for step, _ in curve(client, new, "task/nme_top1")] == [1, 2, 3]
    assert client.get_metric_history(new.info.run_id, "loss/main")[0].timestamp == int(second.epochs[0]["time"] * 1000)
    assert client.get_run(old.info.run_id).info.lifecycle_stage == "deleted"

    client.restore_run(old.info.run_id)
    forget_what_was_sent()
    assert sync(uri=uri) == []
    assert [run.info.run_id for run in by_name(uri, "superseded").values()] == [old.info.run_id]
    assert [run.info.run_id for run in by_name(uri).values()] == [new.info.run_id]


def test_views_follow_the_study_until_a_user_changes_them(uri):
    made_up()
    sync(uri=uri)
    client, (run, *_) = mlflow_runs("out", uri)

    def views():
        tags = client.get_experiment(run.info.experiment_id).tags
        return {key.rpartition("-")[2]: (key, text) for key, text in tags.items() if "sharedViewState" in key}

    before = views()
    assert set(before) == {"cells", "nested", "trials"} and "CONTOUR" not in before["cells"][1]
    client.set_experiment_tag(run.info.experiment_id, before["nested"][0], "the user's")
    client.delete_experiment_tag(run.info.experiment_id, before["trials"][0])
    made_up(seeds=[0], space={"method": ["icarl", "der"], "tal.lambda": [0.9, 0.99], "tal.r": [1, 2]})
    assert sync(uri=uri) == []
    after = views()
    assert after.pop("nested")[1] == "the user's" and "trials" not in after
    opening = json.loads(json.loads(after.pop("cells")[1])["state"])
    assert opening["selectedColumns"][2:6] == [f"params.`{key}`" for key in ("method", "loss", "lambda", "r")]
    # Two methods share each point, so only a view of one method can have a contour.
    assert {chart["type"] for chart in opening["compareRunCharts"]} == {"BAR"}
    assert ["CONTOUR" in text for _, text in after.values()] == [True, True]


def test_studies_share_the_experiment_that_the_environment_names(monkeypatch):
    uri = empty_store("lab.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/tal")
    for out in ("one", "other", "one"):
        made_up(out=out, seeds=[0])
        assert sync(out, uri) == []
        forget_what_was_sent(out)
    client = client_for(uri)
    assert experiment_names(client) == {"/Users/me/tal"}
    assert len(client.search_runs(["1"], "tags.kind = 'trial'")) == 6


@pytest.mark.parametrize("through_client", [False, True])
def test_the_runs_of_release_0_2_are_taken_over_with_their_edits(through_client):
    old = Path(shutil.copytree(REPOSITORY / "tests" / "stored_by_0_2", "out")).resolve()
    (old / "mlflow.db").write_bytes(gzip.decompress((old / "mlflow.db.gz").read_bytes()))
    client = client_for(sqlite_uri(old / "mlflow.db"))
    before = {run.data.tags["trial_id"]: run for run in client.search_runs(["1"], "run_name != 'summary'")}
    renamed, *_ = before.values()
    client.update_run(renamed.info.run_id, name="mine")
    client.rename_experiment("1", "renamed")
    mlflow_runs("out")  # mends the artifacts' paths
    assert (sync(uri=sqlite_uri(old / "mlflow.db"), experiment="renamed") if through_client else sync()) == []

    after = {run.data.tags["trial_id"]: run for run in by_name().values()}
    assert {key: run.info.run_id for key, run in after.items()} == {k: run.info.run_id for k, run in before.items()}
    assert experiment_names(client) == {"renamed"} and "mine" in by_name() and len(by_name(kind="candidate")) == 4
    for trial in trials_in(old):
        assert after[trial.id].data.tags.get(NOTE) == before[trial.id].data.tags.get(NOTE)
        assert len(curve(client, after[trial.id], "loss/main")) == len(trial.epochs)
