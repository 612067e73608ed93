"""One trial's folder. docs/study-folder.md describes each file."""

from functools import cached_property
from pathlib import Path
from typing import Any

from tal_study.errors import InputError
from tal_study.files import is_locked, read_json, read_lines
from tal_study.settings.fields import text_of

PLAN, RESULT, TASKS, EPOCHS = "trial.json", "result.json", "tasks.json", "epochs.jsonl"
ENVIRONMENT, LOG, CHECKPOINT, FEATURES, LOCK = (
    "environment.json",
    "log.txt",
    "checkpoint.pt",
    "features.npz",
    "lock",
)
PROGRESS = "progress.pt"
ENDED = ("done", "diverged")  # a failed trial has not ended: the next run tries it again


class StoredTrial:
    """Each file is read once, on first use; make a new instance to see later progress."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name

    def _read(self, name: str, missing: Any) -> Any:
        try:
            return read_json(self.path / name, missing)
        except ValueError:
            raise InputError(
                f"{self.path / name} is damaged. Copy it again, or delete {self.path} to train the trial afresh."
            ) from None

    @cached_property
    def plan(self) -> dict[str, Any]:
        return self._read(PLAN, {})

    @cached_property
    def result(self) -> dict[str, Any]:
        return self._read(RESULT, {"status": "pending"})

    @cached_property
    def tasks(self) -> list[dict[str, Any]]:
        return self._read(TASKS, [])

    @property
    def epochs(self) -> list[dict[str, Any]]:
        return read_lines(self.path / EPOCHS)

    @property
    def settings(self) -> dict[str, Any]:
        return self.plan["settings"]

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
    def running(self) -> bool:
        return self.status == "pending" and is_locked(self.path / LOCK)

    @property
    def name(self) -> str:
        return trial_name(self.plan)

    def progress(self) -> float:
        """The share of its work that is behind it, from 0 to 1."""
        if self.status in ENDED:
            return 1.0
        epochs, task_count = self.epochs, len(self.plan["task_sizes"])
        if not epochs:
            return 0.0
        task = epochs[-1]["task"]
        current, previous = (sum(epoch["task"] == number for epoch in epochs) for number in (task, task - 1))
        # A task of two phases is as long as the one before it, from task 3 on.
        return (task - 1 + min(1, current / max(previous, self.settings["epochs"]))) / task_count


def loss_name(plan: dict[str, Any]) -> str:
    settings = plan["settings"]
    if settings["loss"] == "tal":
        update = " released" if settings["tal.update"] == "released" else ""
        return f"tal λ={text_of(settings['tal.lambda'])} r={text_of(settings['tal.r'])}{update}"
    return " ".join([settings["loss"], *(f"{key}={text_of(settings[key])}" for key in plan["loss_keys"])])


def trial_name(plan: dict[str, Any]) -> str:
    settings = plan["settings"]
    split = " validation" if settings["split"] == "validation" else ""
    return f"{settings['method']} {loss_name(plan)} seed={settings['seed']}{split}"
