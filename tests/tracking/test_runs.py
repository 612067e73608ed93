"""What the runs hold."""

import json
import math
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import mlflow_runs, trials_in, wait_until
from support.tracking import accuracy, by_name, curve, empty_store, forget_what_was_sent, made_up, sync
from support.training import SHORT

import tal_study
from tal_study.reporting.results import Results
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.memo import Memo
from tal_study.tracking.sync import tracking
from tal_study.util.files import locked


def test_a_run_has_a_name_parameters_curves_and_artifacts_and_a_second_sync_adds_nothing(uri):
    trial = tal_study.train(SHORT | {"tal.lambda": 0.995, "tal.r": 2}, "out", quiet=True)
    assert sync(uri=uri) == []
    forget_what_was_sent()
    assert sync(uri=uri) == []
    client, (run,) = mlflow_runs("out", uri)
    assert (run.info.run_name, run.info.status) == ("icarl tal λ=0.995 r=2 seed=0", "FINISHED")
    assert {"lambda": "0.995", "r": "2", "method": "icarl", "seed": "0"}.items() <= run.data.params.items()
    assert trial.metrics.items() <= run.data.metrics.items()
    for key, values in {
        "task/nme_top1": [task["accuracy"]["nme_top1"] for task in trial.tasks],
        "loss/main": [epoch["losses"]["main"] for epoch in trial.epochs],
    }.items():
        assert curve(client, run, key) == list(enumerate(values, 1))
    assert {"trial.json", "result.json", "log.txt"} <= {entry.path for entry in client.list_artifacts(run.info.run_id)}


def test_sql_stores_the_same_rows_as_mlflows_client(embedded):
    lab = empty_store("lab.db")
    folder = made_up(lambda settings: "failed" if settings.get("tal.r") == 2 else accuracy(settings))
    done = next(trial for trial in folder.trials() if trial.status == "done")
    odd = done.epochs[0] | {"losses": {"a (b)": math.nan, "up": math.inf, "down": -math.inf}}
    (done.path / "epochs.jsonl").write_text(json.dumps(odd) + "\n")
    assert sync() == sync(uri=lab) == []

    def rows(database, table):
        with closing(sqlite3.connect(database)) as connection:
            names = dict(connection.execute("SELECT run_uuid, name FROM runs"))
            text = "\n".join(map(repr, connection.execute(f"SELECT * FROM {table}")))
        text = re.sub("|".join(names), lambda match: names[match[0]], text)
        return sorted(line for line in text.splitlines() if "talStudy.memo" not in line)  # it holds the parent's id

    for table in ("runs", "params", "tags", "metrics", "latest_metrics"):
        assert rows("out/mlflow.db", table) == rows("lab.db", table) != []


def assert_cells_agree_with_the_report(uri):
    runs = {run.data.tags["cell"]: run.data.metrics for run in by_name(uri, "cell").values()}
    rows = Results.of([StudyFolder.open("out")]).frame()  # as in lambda_r.csv
    assert set(runs) == set(rows["cell"])
    for row in rows.to_dict("records"):
        for column in ("mean", "std", "gain", "gain_low", "gain_high"):
            logged = runs[row["cell"]].get(f"{row['metric']}_{column}".removesuffix("_mean" * (column == "mean")))
            assert (math.nan if logged is None else logged) == pytest.approx(row[column], nan_ok=True, abs=0)


def test_a_cell_has_the_reports_numbers_and_its_seeds_beneath_it_as_the_study_changes(uri):
    made_up()
    sync(uri=uri)
    assert_cells_agree_with_the_report(uri)
    made_up(seeds=[0, 1, 2])
    assert sync(uri=uri) == []
    assert_cells_agree_with_the_report(uri)
    cells = by_name(uri, "cell")
    assert set(cells) == {"icarl ce", "icarl tal λ=0.995 r=1", "icarl tal λ=0.995 r=2"}
    assert [name for name, run in cells.items() if run.data.tags.get("best")] == ["icarl tal λ=0.995 r=2"]
    ce = cells["icarl ce"].data  # 50, 51 and 52, and Student's t for two degrees of freedom
    assert [ce.metrics[f"nme_a_mean{end}"] for end in ("_low", "", "_high")] == pytest.approx(
        [51 + side * 4.302653 / math.sqrt(3) for side in (-1, 0, 1)]
    )
    assert ce.tags["seeds"] == "3 of 3" and "trial_id" not in ce.tags and "seed" not in ce.params
    for name, run in by_name(uri).items():
        assert run.data.tags["mlflow.parentRunId"] == cells[name.partition(" seed")[0]].info.run_id

    StudyFolder.open("out").update(reference="tal")
    for trial in trials_in("out"):
        if trial.settings["seed"] or trial.settings.get("tal.r") == 2:
            shutil.rmtree(trial.path)
    assert sync(uri=uri) == []
    assert_cells_agree_with_the_report(uri)  # no interval is left, and the gain has changed sides
    assert by_name(uri, "cell")["icarl ce"].data.metrics["nme_a_mean_gain"] < 0
    assert (len(by_name(uri)), len(by_name(uri, "removed"))) == (2, 8)


def test_names_gain_the_settings_that_come_to_vary(embedded):
    made_up(seeds=[0], controls=[], space={"tal.r": [1]})
    sync()
    assert set(by_name()) == {"icarl tal λ=0.995 r=1 seed=0"}
    made_up(seeds=[0], controls=[], space={"lr": [0.05, 0.2], "icarl.kd_weight": [1, 3]})
    sync()
    varied = [f"lr={lr} icarl.kd_weight={weight}" for lr in (0.05, 0.2) for weight in (1, 3)]
    assert set(by_name()) == {f"icarl tal λ=0.995 r=1 {settings} seed=0" for settings in varied}


def test_each_state_has_its_status_and_a_trial_that_goes_on_keeps_its_run(uri):
    folder = made_up(lambda s: ["failed", "failed", "diverged"][s["seed"]], seeds=[0, 1, 2], space={"tal.r": [1]})
    for trial in (trial for trial in folder.trials() if trial.settings["seed"] == 0):  # a grid stops none itself
        (trial.path / "result.json").write_text(json.dumps(trial.result | {"status": "stopped"}))
    sync(uri=uri)
    before = by_name(uri)
    states = {(run.data.tags["status"], run.info.status) for run in before.values()}
    assert states == {("stopped", "KILLED"), ("failed", "FAILED"), ("diverged", "FAILED")}
    for trial in folder.trials():
        (trial.path / "result.json").unlink()
    made_up(seeds=[0, 1, 2], space={"tal.r": [1]})
    assert sync(uri=uri) == []
    for name, run in by_name(uri).items():
        assert (run.info.run_id, run.info.status) == (before[name].info.run_id, "FINISHED")
        assert (run.data.tags["status"], run.data.tags["error"]) == ("done", "")


def test_a_running_trial_shows_its_curve_so_far_and_an_interrupt_leaves_it_killed(uri):
    folder = made_up(seeds=[0], controls=[], space={"tal.r": [1]})
    (trial,) = folder.trials()
    (trial.path / "result.json").unlink()
    with locked(trial.path / "lock"), pytest.raises(KeyboardInterrupt), tracking(folder, uri, None, print) as tracker:
        with tracker.following(lambda: [trial.id]):
            wait_until(lambda: tracker.writer and tracker.writer.running())
        client, (run,) = mlflow_runs("out", uri)
        assert run.info.status == "RUNNING" and len(curve(client, run, "task/nme_top1")) == 3
        raise KeyboardInterrupt
    wait_until(lambda: client.get_run(run.info.run_id).info.status == "KILLED", seconds=20)
    assert client.get_run(run.info.run_id).data.tags["status"] == "interrupted"
    assert [run.info.status for run in by_name(uri, "cell").values()] == ["SCHEDULED"]


def test_the_uploaded_report_names_its_files_and_links_to_none(embedded):
    made_up(seeds=[0], space={"tal.r": [1]})
    page = tal_study.report("out", quiet=True)
    assert 'href="lambda_r.csv"' in page.read_text()
    sync()
    client, (run,) = mlflow_runs("out", kind="report")
    Path("fetched").mkdir()
    uploaded = Path(client.download_artifacts(run.info.run_id, "report", "fetched"))
    text = (uploaded / "index.html").read_text()
    assert [target for target in re.findall(r'<a [^>]*href="([^"]*)"', text) if target[0] != "#"] == []
    named = re.findall(r"<code>([\w-]+\.(?:csv|md|tex|png|pdf))</code>", text)
    assert "lambda_r.csv" in named and all((uploaded / name).is_file() for name in named)


def test_artifacts_that_cannot_be_written_hold_nothing_else_up(uri):
    made_up()
    Path("out/mlartifacts").write_text("a file where the folder should be")
    (warning,) = sync(uri=uri)
    assert "not the artifacts of 6 runs" in warning and "mlflow.db" not in warning
    assert [(run.info.status, "nme_a_mean" in run.data.metrics) for run in by_name(uri).values()] == [
        ("FINISHED", True)
    ] * 6
    Path("out/mlartifacts").unlink()
    client, (blocked, *others) = mlflow_runs("out", uri)
    Path("out/mlartifacts").mkdir()
    Path("out/mlartifacts", blocked.info.run_id).touch()
    assert "not the artifacts of 1 run " in sync(uri=uri)[0]
    assert all(client.list_artifacts(run.info.run_id) for run in others)
    Path("out/mlartifacts", blocked.info.run_id).unlink()
    assert sync(uri=uri) == [] and client.list_artifacts(blocked.info.run_id)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("ab"), st.integers(0, 3) | st.none())))
def test_a_tag_holds_our_last_value_until_a_user_touches_it(edits):
    tags, users = {}, {}
    for by_user, key, number in edits:
        if not by_user:
            memo = Memo.of(tags)
            tags |= memo.merge(tags, {key: f"ours {number}"}) | memo.tag()
            assert tags.get(key) == users.get(key, f"ours {number}")
        elif number is not None:
            tags[key] = users[key] = f"theirs {number}"
        elif key in tags and key not in users:
            del tags[key]
            users[key] = None
