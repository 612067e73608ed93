"""`format_1/` was stored by release 0.1.0, and every later release must open it whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.commands import mlflow_runs, times_trained, trials_in

import tal_study
from tal_study import InputError
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.sync import tracking

STORED = Path(__file__).with_name("format_1")
# A search of two candidates with its confirmation, beside a diverged trial and one that was killed in task 2.
SETTINGS = {"protocol": "digits", "data.classes": 4, "tasks": 2, "epochs": 1}
SEARCH = SETTINGS | {"method": "icarl", "seeds": [0], "search.candidates": 2, "search.confirm_seeds": 2}


@pytest.fixture
def old():
    return Path(shutil.copytree(STORED, "old"))


def test_its_tables_report_and_runs_are_rebuilt_whole(old):
    loaded = tal_study.load(old)
    for name in ("results", "trials"):
        stored = pd.read_parquet(STORED / f"{name}.parquet")
        pd.testing.assert_frame_equal(getattr(loaded, name)[stored.columns], stored)
    status = tal_study.status(old)
    assert (status.done, status.diverged, status.waiting) == (7, 1, 1)
    assert "retested on fresh seeds" in tal_study.report(old, quiet=True).read_text()
    folder = StudyFolder.open(old)
    with tracking(folder, None, None, pytest.fail) as tracker:
        tracker.finish(folder.trials())
    assert len(mlflow_runs(old)[1]) == 9


def test_its_search_is_recognised_and_its_checkpoint_resumes(old):
    plan = tal_study.plan("search", SEARCH | {"search.kind": "tpe"}, old)
    assert (plan.new, plan.done, plan.to_come) == (0, 7, 0)
    resumed = tal_study.train(SETTINGS | {"seed": 7, "tal.lambda": 0.995}, old, quiet=True)
    assert (resumed.status, times_trained(resumed), len(trials_in(old))) == ("done", [1, 1], 9)


def test_a_trial_written_now_has_every_stored_file_and_field(old):
    stored = StudyFolder.open(old).trial(tal_study.train(SETTINGS | {"seed": 1000, "loss": "ce"}, "new", quiet=True).id)
    new = StudyFolder.open("new").trial(stored.id)
    assert {path.name for path in stored.path.iterdir()} <= {path.name for path in new.path.iterdir()}
    plan = json.loads((stored.path / "trial.json").read_text())
    assert plan.pop("settings").items() <= new.settings.items()
    assert plan.items() <= new.plan.to_json().items()
    for before, now in (
        (stored.result, new.result),
        (stored.tasks[0], new.tasks[0]),
        (stored.epochs[0], new.epochs[0]),
    ):
        assert before.keys() <= now.keys()


def test_a_later_format_is_refused_and_left_untouched(old):
    (old / "study.json").write_text(json.dumps({"format": 99}))
    before = {path: path.stat().st_mtime_ns for path in old.rglob("*")}
    for command in (tal_study.status, tal_study.report, lambda out: tal_study.run("quickstart", out=out)):
        with pytest.raises(InputError, match="has format 99"):
            command(old)
    assert {path: path.stat().st_mtime_ns for path in old.rglob("*")} == before


def test_a_folder_of_other_files_is_not_overwritten():
    Path("mine/report").mkdir(parents=True)
    with pytest.raises(InputError, match="would overwrite"):
        tal_study.train(SETTINGS, "mine")
