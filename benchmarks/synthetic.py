"""Study folders with made-up scores, for timing and testing everything that follows training."""

import json
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from tal_study.storage import stored_trial as layout
from tal_study.storage.metrics import summarise
from tal_study.storage.trial_plan import TrialPlan
from tal_study.tuning.driver import Driver

# From a trial's settings to its accuracy in percent, or to "diverged", "failed" or "pending". Only a search stops one.
Outcome = Callable[[dict[str, Any]], float | str]
_IMAGES_PER_CLASS = 10_000
_HEAD_LAG, _ADJUSTMENT = 5, 2  # points below NME, and points that logit adjustment wins back


def fabricate(study: Path | str, overrides: Any, out: Path, outcome: Outcome) -> Driver:
    """Plan the study as `run` does, and store a made-up result in place of training each trial."""
    driver = Driver(study, overrides, out, None)
    driver.schedule.start(slots=2)
    driver.folder.create(driver.study.name)
    driver.record_plan()
    while driver.queue.waiting:
        batch = [driver.queue.take() for _ in range(len(driver.queue.waiting))]
        for trial in batch:
            store(driver.folder.trial(trial.id).path, trial.plan, outcome(trial.settings), trial.until)
        for trial in batch:
            driver.queue.settle(trial.id)
    return driver


def store(path: Path, plan: TrialPlan, outcome: float | str, until: int | None = None) -> None:
    if outcome == "pending":
        return
    files: dict[str, Any] = {layout.RESULT: {"status": outcome, "error": "made up", "seconds": 1.0, "ended": 1.8e9}}
    if not isinstance(outcome, str):
        totals = list(accumulate(plan.task_sizes))
        tasks = [_task(plan, number, total, outcome) for number, total in enumerate(totals, 1)]
        result = {"status": "done", "metrics": summarise(tasks), "seconds": float(len(tasks)), "ended": 1.8e9}
        if until and until < len(tasks):
            tasks, result = tasks[:until], {"status": "stopped", "seconds": float(until), "ended": 1.8e9}
        attempt = {"started": 1.8e9 - len(tasks), "device": "cpu (made up)", "threads": 1}
        files = {layout.TASKS: tasks, layout.ENVIRONMENT: [attempt], layout.RESULT: result}
        (path / layout.EPOCHS).write_text("".join(json.dumps(_epoch(task["task"])) + "\n" for task in tasks))
    for name, content in files.items():
        (path / name).write_text(json.dumps(content))


def _task(plan: TrialPlan, number: int, classes: int, accuracy: float) -> dict[str, Any]:
    has_memory = plan.settings["memory.per_class"] or plan.settings["memory.total"]
    scores = {"head": accuracy - _HEAD_LAG, **({"nme": accuracy} if has_memory else {})}
    per_class: dict[str, list[Any]] = {"images": [_IMAGES_PER_CLASS] * classes}
    for name, score in scores.items():
        per_class[f"{name}_correct"] = np.full(classes, round(score / 100 * _IMAGES_PER_CLASS)).tolist()
        per_class[f"{name}_predicted"] = per_class["images"]
    if plan.tal_keys:
        per_class |= dict.fromkeys(("q", "weight"), [1.0] * classes)
    adjusted = {"adjusted_top1": scores["head"] + _ADJUSTMENT} if plan.settings["loss"] == "ce" else {}
    confusion = {name: _confusion(per_class[f"{name}_correct"]) for name in scores}
    return {
        "task": number,
        "classes": classes,
        "accuracy": {f"{name}_top{k}": score for name, score in scores.items() for k in (1, 5)} | adjusted,
        **({"confusion": confusion} if number == len(plan.task_sizes) else {}),
        "per_class": per_class,
        **{"train_seconds": 1.0, "seconds": 1.0, "time": 1.8e9},
    }


def _confusion(correct: list[int]) -> dict[str, list[int]]:
    """Each class is mistaken for the next."""
    true = list(range(len(correct)))
    wrong = [_IMAGES_PER_CLASS - count for count in correct]
    return {"true": true * 2, "predicted": [*true, *true[1:], 0], "count": correct + wrong}


def _epoch(task: int) -> dict[str, Any]:
    state = {"q": [1.0] * task, "weight": [1.0] * task}
    timing = {"seconds": 1.0, "time": 1.8e9}
    return {
        "task": task,
        "phase": "train",
        "epoch": 1,
        "lr": 0.1,
        "losses": {"main": 1.0},
        "by_arrival": state,
    } | timing
