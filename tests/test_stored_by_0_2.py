"""`stored_by_0_2/` was made by release 0.2.0: a search, a finished trial, a cut-off one and a note in MLflow."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
from support.commands import mlflow_runs, times_trained, trials_in

import tal_study

STORED = Path(__file__).with_name("stored_by_0_2")
SETTINGS = {"protocol": "digits", "data.classes": 4, "tasks": 2, "epochs": 1}
SEARCH = """
seeds: [0]
controls: [ce]
search:
  kind: tpe
  candidates: 3
  confirm_seeds: 2
  objective: nme_a_mean_gain
  space:
    tal.lambda: {low: 0.9, high: 0.9999}
    tal.r: {low: 0.2, high: 5}
"""


def test_it_opens_whole_retrains_nothing_and_resumes():
    old = Path(shutil.copytree(STORED, "old"))
    (old / "mlflow.db").write_bytes(gzip.decompress((old / "mlflow.db.gz").read_bytes()))
    loaded = tal_study.load(old)
    for name in ("results", "trials"):
        stored = pd.read_parquet(STORED / f"{name}.parquet")
        pd.testing.assert_frame_equal(getattr(loaded, name)[stored.columns], stored)

    tal_study.train(SETTINGS | {"tal.lambda": 0.9, "method": "der"}, old, quiet=True)
    assert tal_study.train(SETTINGS | {"tal.lambda": 0.9, "method": "foster"}, old, quiet=True).status == "done"
    Path("search.yaml").write_text(SEARCH)
    assert tal_study.run("search.yaml", SETTINGS, old, quiet=True).status.done == 8
    assert [times_trained(trial) for trial in trials_in(old)] == [[1, 1]] * 10

    runs = [run for run in mlflow_runs(old)[1] if "trial_id" in run.data.tags]
    assert [run.info.status for run in runs] == ["FINISHED"] * 10
    notes = {run.data.params["method"]: run.data.tags.get("mlflow.note.content") for run in runs}
    assert notes["der"] == "Worth a second look."
