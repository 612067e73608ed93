"""Bring one MLflow run up to date with its trial. Doing it twice changes nothing."""

from __future__ import annotations

import re
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tal_study.settings.fields import text_of
from tal_study.storage import stored_trial as layout
from tal_study.storage.stored_trial import StoredTrial

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_STATUS = {"running": "RUNNING", "interrupted": "KILLED", "done": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}
_ARTIFACTS = (layout.PLAN, layout.RESULT, layout.TASKS, layout.ENVIRONMENT, layout.LOG)
_EPOCHS_LOGGED = "epochs_trained"
_MAX_TEXT = 5000


class RunWriter:
    def __init__(self, client: MlflowClient, experiment_id: str, study_uid: str, is_empty: bool) -> None:
        self.client, self.experiment_id, self.study_uid = client, experiment_id, study_uid
        self.is_empty = is_empty  # then no run can exist that this writer has not made
        self.run_ids: dict[str, str] = {}

    def _run(self, key: str, name: str, started: float) -> Run:
        from mlflow.entities import ViewType

        if key in self.run_ids:
            return self.client.get_run(self.run_ids[key])
        tags = {"trial_id": key, "study": self.study_uid}
        query = " and ".join(f"tags.{tag} = '{value}'" for tag, value in tags.items())
        found = [] if self.is_empty else self.client.search_runs([self.experiment_id], query, ViewType.ALL, 1)
        run = found[0] if found else self.client.create_run(self.experiment_id, _ms(started), tags, name)
        self.run_ids[key] = run.info.run_id
        return run

    def write_trial(self, trial: StoredTrial, state: str) -> None:
        from mlflow.entities import Metric, Param, RunTag

        attempts = trial.attempts
        run = self._run(trial.id, trial.name, attempts[0]["started"] if attempts else time.time())
        if run.info.lifecycle_stage == "deleted":  # by the user, in the UI
            return
        run_id = run.info.run_id
        tags = {"status": state, "cell": trial.plan.cell, "recipe": trial.plan.recipe}
        if "error" in trial.result or "error" in run.data.tags:
            tags["error"] = trial.result.get("error", "")[:_MAX_TEXT]
        self.client.log_batch(
            run_id,
            [Metric(_plain(key), value, _ms(at), step) for key, value, at, step in _metrics(trial, run.data.metrics)],
            [Param(key, value) for key, value in _parameters(trial).items() if key not in run.data.params],
            [RunTag(key, value) for key, value in tags.items()],
        )
        if state == "running":
            if run.info.status != _STATUS[state]:
                self.client.update_run(run_id, _STATUS[state])
            return
        with TemporaryDirectory() as gathered:  # each call looks the run up again
            for path in (trial.path / name for name in _ARTIFACTS):
                if path.exists():
                    shutil.copy(path, gathered)
            self.client.log_artifacts(run_id, gathered)
        self.client.set_terminated(run_id, _STATUS[state], _ms(trial.result.get("ended", time.time())))

    def write_report(self, report: Path) -> None:
        run = self._run("summary", "summary", time.time())
        if run.info.lifecycle_stage != "deleted":
            self.client.log_artifacts(run.info.run_id, str(report), "report")
            self.client.set_terminated(run.info.run_id)


def _ms(seconds: float) -> int:
    return int(seconds * 1000)


def _plain(key: str) -> str:
    return re.sub(r"[^\w/ -]", "_", key)


def _parameters(trial: StoredTrial) -> dict[str, str]:
    settings = {"protocol": trial.plan.protocol, **trial.settings}
    return {key.removeprefix("tal."): text_of(value)[:_MAX_TEXT] for key, value in settings.items()}


def _metrics(trial: StoredTrial, logged: dict[str, float]) -> list[tuple[str, float, float, int]]:
    """(key, value, time, step). MLflow drops a row that repeats in all four, so the stored times are used."""
    rows: list[tuple[str, Any, float, int]] = []
    # Epochs that are trained again after a kill have new times, so those are counted instead.
    epochs, known = trial.epochs, int(logged.get(_EPOCHS_LOGGED, 0))
    for step, epoch in enumerate(epochs[known:], known + 1):
        values = {f"loss/{name}": value for name, value in epoch["losses"].items()} | {"lr": epoch["lr"]}
        rows += [(key, value, epoch["time"], step) for key, value in values.items()]
    for task in trial.tasks:
        rows += [(f"task/{key}", value, task["time"], task["task"]) for key, value in task["accuracy"].items()]
    if trial.status == "done":
        costs = {key: trial.result[key] for key in ("seconds", "peak_host_mb", "peak_gpu_mb") if key in trial.result}
        rows += [(key, value, trial.result["ended"], 0) for key, value in (trial.metrics | costs).items()]
    if len(epochs) > known:
        rows.append((_EPOCHS_LOGGED, len(epochs), epochs[-1]["time"], len(epochs)))
    return rows
