"""What a trial's run holds."""

import copy
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tal_study.settings.fields import text_of
from tal_study.storage import stored_trial as layout
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.trial_plan import TrialPlan
from tal_study.tracking.records import NAME, Content, Files, Point, Record, milliseconds

RUN_STATUS = {
    "running": "RUNNING",
    "interrupted": "KILLED",
    "stopped": "KILLED",
    "done": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_ARTIFACTS = (layout.PLAN, layout.RESULT, layout.TASKS, layout.ENVIRONMENT, layout.LOG)
_COSTS = ("seconds", "peak_host_mb", "peak_gpu_mb")
_MAX_TEXT = 5000
_UNUSUAL = re.compile(r"[^\w/ -]")  # MLflow refuses most of these in a key


def trial_record(trial: StoredTrial, name: str, is_abandoned: bool) -> Record | None:
    """None until it has begun to train."""
    state = trial.status
    if state == "pending":
        if not trial.attempts:
            return None
        if trial.running and not is_abandoned:
            state = "running"
        elif (trial := StoredTrial(trial.path)).status == "pending":
            state = "interrupted"
        else:  # it ended between the two looks
            state = trial.status
    plan = trial.plan
    tags = {NAME: name, "kind": "trial", "trial_id": trial.id, "status": state}
    tags |= {"cell": plan.cell, "recipe": plan.recipe}
    if "error" in trial.result:
        tags["error"] = trial.result["error"][:_MAX_TEXT]
    return Record(
        key=trial.id,
        status=RUN_STATUS[state],
        tags=tags,
        revision=[state, revision_of(trial)],
        content=partial(_content, trial, state),
        files=None if state == "running" else partial(_files, trial.path),
        parent=cell_key(plan.cell),
        plain_name=trial.name,
    )


def cell_key(cell_id: str) -> str:
    return f"cell {cell_id}"


def revision_of(trial: StoredTrial) -> object:
    """Changes whenever the trial gets further."""
    return trial.result.get("ended") or [modified(trial.path / name) for name in (layout.EPOCHS, layout.TASKS)]


def modified(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


def parameter_name(key: str) -> str:
    return key.removeprefix("tal.")


def parameters(plan: TrialPlan) -> dict[str, str]:
    settings = {"protocol": plan.protocol, **plan.settings}
    return {parameter_name(key): text_of(value)[:_MAX_TEXT] for key, value in settings.items()}


def _content(trial: StoredTrial, state: str) -> Content:
    attempts, ended = trial.attempts, milliseconds(trial.result.get("ended", time.time()))
    origin = milliseconds(attempts[0]["started"]) if attempts else None
    # The copy reads the tasks, and is then let go: those of a whole study would fill the memory.
    points = _points(copy.copy(trial))
    return Content(origin or ended, None if state == "running" else ended, parameters(trial.plan), points, origin)


def _points(trial: StoredTrial) -> Iterator[Point]:
    epochs = trial.epochs
    for step, epoch in enumerate(epochs, 1):
        at = milliseconds(epoch["time"])
        for name, value in epoch["losses"].items():
            yield Point(f"loss/{_UNUSUAL.sub('_', name)}", value, at, step)
        yield Point("lr", epoch["lr"], at, step)
    if epochs:
        yield Point("epochs_trained", len(epochs), milliseconds(epochs[-1]["time"]), len(epochs))
    for task in trial.tasks:
        for name, value in task["accuracy"].items():
            yield Point(f"task/{_UNUSUAL.sub('_', name)}", value, milliseconds(task["time"]), task["task"])
    if trial.status == "done":
        for name, value in (trial.metrics | {key: trial.result[key] for key in _COSTS if key in trial.result}).items():
            yield Point(name, value, milliseconds(trial.result["ended"]), 0)


def _files(folder: Path) -> Files:
    for name in _ARTIFACTS:
        with suppress(FileNotFoundError):
            yield name, (folder / name).read_bytes()
