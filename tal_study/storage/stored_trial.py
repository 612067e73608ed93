"""One trial's folder. docs/study-folder.md describes each file."""

from functools import cached_property
from pathlib import Path
from typing import Any

from tal_study.storage.trial_plan import TrialPlan
from tal_study.util.errors import InputError
from tal_study.util.files import is_locked, read_json, read_lines, read_spare

PLAN, RESULT, TASKS, EPOCHS = "trial.json", "result.json", "tasks.json", "epochs.jsonl"
CHECKPOINT, PROGRESS, FEATURES = "checkpoint.pt", "progress.pt", "features.npz"
ENVIRONMENT, LOG, LOCK, DROPPED = "environment.json", "log.txt", "lock", "dropped"
ENDED = ("done", "diverged")  # a failed trial has not ended: the next run tries it again


class StoredTrial:
    """Each file is read once, on first use; make a new instance to see later progress."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name

    def _damaged(self, name: str) -> InputError:
        remedy = f"Copy it again, or delete {self.path} to train the trial afresh."
        return InputError(f"{self.path / name} is damaged or missing. {remedy}")

    def _read(self, name: str, missing: Any) -> Any:
        try:
            return read_json(self.path / name, missing)
        except ValueError:
            raise self._damaged(name) from None

    @cached_property
    def plan(self) -> TrialPlan:
        try:
            return TrialPlan.from_json(self._read(PLAN, {}))
        except TypeError:
            raise self._damaged(PLAN) from None

    @cached_property
    def result(self) -> dict[str, Any]:
        return self._read(RESULT, {"status": "pending"})

    @cached_property
    def tasks(self) -> list[dict[str, Any]]:
        if self.status != "done":  # then the checkpoint has them too
            return read_spare(self.path / TASKS, [])
        if tasks := self._read(TASKS, []):
            return tasks
        raise self._damaged(TASKS)

    @property
    def attempts(self) -> list[dict[str, Any]]:
        return read_spare(self.path / ENVIRONMENT, [])

    @property
    def epochs(self) -> list[dict[str, Any]]:
        return read_lines(self.path / EPOCHS)

    @property
    def settings(self) -> dict[str, Any]:
        return self.plan.settings

    @property
    def status(self) -> str:
        return self.result["status"]

    @property
    def metrics(self) -> dict[str, float]:
        return self.result.get("metrics", {})

    @property
    def started(self) -> bool:
        return self.status != "pending" or (self.path / LOCK).exists()

    @property
    def dropped(self) -> bool:
        """It is unfinished, and the latest run no longer wanted it."""
        return self.status in ("pending", "failed") and (self.path / DROPPED).exists() and not self.running

    @property
    def running(self) -> bool:
        return self.status == "pending" and is_locked(self.path / LOCK)

    @property
    def name(self) -> str:
        return self.plan.name

    def progress(self) -> float:
        """The share of its work that is behind it, from 0 to 1."""
        if self.status in ENDED:
            return 1.0
        epochs, task_count = self.epochs, len(self.plan.task_sizes)
        if not epochs:
            return 0.0
        task = epochs[-1]["task"]
        current, previous = (sum(epoch["task"] == number for epoch in epochs) for number in (task, task - 1))
        # A task of two phases is as long as the one before it, from task 3 on.
        return (task - 1 + min(1, current / max(previous, self.settings["epochs"]))) / task_count
