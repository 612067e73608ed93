"""Write a trial's stream into its folder. Nothing else writes there once the trial is planned."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from tal_study.storage import stored_trial as layout
from tal_study.storage.stored_trial import StoredTrial
from tal_study.training.events import Began, Ended, Epoch, Event, Note, Saved, TaskResult
from tal_study.util.files import append_line, atomic_write, locked, write_json, write_lines


class Recorder:
    """Holds the trial's lock until it is closed. Without `wait`, raises BlockingIOError if another process does."""

    def __init__(self, path: Path, wait: bool = True, echo: Callable[[str], None] | None = None) -> None:
        self.path, self.echo, self.stored = path, echo, StoredTrial(path)
        self._tasks: list[dict[str, Any]] = []
        self._file: IO[bytes] | None = None  # of which some pieces have come
        self._writing = ExitStack()
        with ExitStack() as held:
            held.enter_context(locked(path / layout.LOCK, wait))
            self.has_ended = self.stored.status in layout.ENDED
            if not self.has_ended:
                for stale in (path / layout.RESULT, *path.glob(".*.partial")):
                    stale.unlink(missing_ok=True)
            self._held = held.pop_all()

    def close(self) -> None:
        with self._held:
            # Leaving `atomic_write` by an error is what discards half a file.
            self._writing.__exit__(InterruptedError, InterruptedError(), None)

    def checkpoints(self) -> list[Path]:
        return [path for path in (self.path / layout.CHECKPOINT, self.path / layout.PROGRESS) if path.exists()]

    def record(self, event: Event) -> None:
        match event:
            case Began():
                self._begin(event)
            case Note():
                self._log(event.text)
            case Epoch():
                append_line(self.path / layout.EPOCHS, vars(event))
            case Saved():
                self._file = self._file or self._writing.enter_context(atomic_write(self.path / event.name))
                self._file.write(event.content)
                if event.is_last_piece:
                    self._file = None
                    self._writing.close()
            case TaskResult():
                self._end_task(event)
            case Ended():
                self._end(event)

    def _begin(self, began: Began) -> None:
        self._tasks, epochs = list(began.tasks), self.stored.epochs
        write_json(self.path / layout.ENVIRONMENT, [*self.stored.attempts, began.environment], durable=False)
        write_json(self.path / layout.TASKS, self._tasks, durable=bool(self._tasks))
        kept = sum(epoch["task"] <= len(self._tasks) for epoch in epochs) + began.spared_epochs
        if (self.path / layout.EPOCHS).exists():
            write_lines(self.path / layout.EPOCHS, epochs[:kept])
        else:
            (self.path / layout.EPOCHS).touch()

    def _end_task(self, result: TaskResult) -> None:
        self._tasks.append(result.record)
        write_json(self.path / layout.TASKS, self._tasks)
        (self.path / layout.PROGRESS).unlink(missing_ok=True)
        plan = self.stored.plan
        top1 = (f"{key[:-5]} {value:.2f}" for key, value in result.accuracy.items() if key.endswith("top1"))
        where = f"task {result.task}/{len(plan.task_sizes)}, {result.classes} classes"
        self._log(f"{where}, {plan.settings['split']} top-1: {', '.join(top1)} ({result.seconds:.1f} s)")

    def _end(self, ended: Ended) -> None:
        if ended.traceback:
            self._log(ended.traceback, echo=False)
        self._log(f"{ended.status}: {ended.details.get('error', self.stored.id)}", echo=False)
        if ended.status in layout.ENDED:
            (self.path / layout.PROGRESS).unlink(missing_ok=True)
        write_json(self.path / layout.RESULT, {"status": ended.status, **ended.details})

    def _log(self, line: str, echo: bool = True) -> None:
        with (self.path / layout.LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S%z} {line}\n")
        if echo and self.echo:
            self.echo(line)


def record_failure(stored: StoredTrial, error: str) -> None:
    """For a trial whose stream broke off."""
    if stored.status == "pending" and not stored.running:
        write_json(stored.path / layout.RESULT, {"status": "failed", "error": error, "ended": time.time()})
