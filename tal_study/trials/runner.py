"""Train one trial into its folder, going on from its last checkpoint."""

import json
import os
import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from tal_study import __version__
from tal_study.data.cache import reopen
from tal_study.data.stream import TaskStream
from tal_study.storage import stored_trial as layout
from tal_study.storage.folder import StudyFolder
from tal_study.storage.metrics import summarise
from tal_study.training.incremental import IncrementalRun
from tal_study.training.loop import Epoch
from tal_study.trials.planner import Trial, make_method
from tal_study.trials.schema import Schema
from tal_study.util import machine
from tal_study.util.errors import Diverged, InputError
from tal_study.util.files import append_line, atomic_write, locked, read_json, write_json, write_lines

_MEMORY_REMEDY = (
    "Give the trial more memory (a whole or a larger GPU) and rerun to go on from this task; or lower "
    "batch_size or image_size, which makes it another trial."
)


def choose_device(name: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device: {name} is asked for, but PyTorch sees {torch.cuda.device_count()} GPUs here")
    return device


def record_failure(folder: StudyFolder, trial_id: str, error: str) -> None:
    """For a trial whose worker could not record its own."""
    stored = folder.trial(trial_id)
    if stored.status == "pending" and not stored.running:
        write_json(stored.path / layout.RESULT, {"status": "failed", "error": error, "ended": time.time()})


class TrialRunner:
    def __init__(self, trial: Trial, schema: Schema, folder: StudyFolder, echo: Callable[[str], None] | None) -> None:
        self.trial, self.schema, self.folder, self.echo = trial, schema, folder, echo
        self.path = folder.trial(trial.id).path
        self.tasks: list[dict[str, Any]] = []
        self.on_gpu = False

    def run(self, device: str) -> None:
        """Leaves a result in the folder, whatever happens in training. Raises only if it cannot."""
        # A worker that outlived its driver may still hold the lock, and may finish the trial.
        with locked(self.path / layout.LOCK):
            if self.folder.trial(self.trial.id).status in layout.ENDED:
                return
            for stale in (self.path / layout.RESULT, *self.path.glob(".*.partial")):
                stale.unlink(missing_ok=True)
            try:
                self._train(choose_device(device))
                result: dict[str, Any] = {"status": "done", "metrics": summarise(self.tasks)}
            except Diverged as error:
                result = {"status": "diverged", "error": str(error), "task": error.task, "epoch": error.epoch}
            except Exception as error:
                self._log(traceback.format_exc(), echo=False)
                result = {"status": "failed", **self._explain(error)}
            result |= {
                "seconds": sum(task["seconds"] for task in self.tasks),
                "ended": time.time(),
                **self._peaks(),
            }
            if self.tasks and "lowest_q" in self.tasks[-1]["per_class"]:
                result["q_below_zero"] = min(self.tasks[-1]["per_class"]["lowest_q"]) < 0
            self._log(f"{result['status']}: {result.get('error', self.trial.id)}", echo=False)
            write_json(self.path / layout.RESULT, result)

    def _train(self, device: torch.device) -> None:
        config = self.trial.config
        self._set_up(device)
        stream = TaskStream(reopen(config, self.trial.plan.fingerprint), config)
        run = IncrementalRun(config, lambda: make_method(self.schema, self.trial.settings), stream, device)
        self._resume(run)
        acceleration, reported = run.trainer.acceleration, 0
        saved = time.monotonic()
        for event in run:
            for reason in acceleration.fallbacks[reported:]:
                self._log(reason)
                reported += 1
            if isinstance(event, Epoch):
                by_arrival = {key: values for key, values in run.criterion_by_arrival().items() if key != "lowest_q"}
                append_line(self.path / layout.EPOCHS, asdict(event) | {"time": time.time(), "by_arrival": by_arrival})
                if time.monotonic() - saved >= 60 * config.checkpoint_minutes:
                    with atomic_write(self.path / layout.PROGRESS) as file:
                        torch.save(run.progress(), file)
                    saved = time.monotonic()
                continue
            speed = {"compiled": acceleration.compile, "cuda_graph": acceleration.capture is not None}
            self._commit(run, event.record | speed | {"fallbacks": list(acceleration.fallbacks)})
            saved = time.monotonic()
        with atomic_write(self.path / layout.FEATURES) as file:
            np.savez_compressed(file, **run.sample_features())  # type: ignore[arg-type]

    def _set_up(self, device: torch.device) -> None:
        machine.keep_freed_memory()
        machine.reset_peak_memory()
        self.on_gpu = device.type == "cuda"
        if self.on_gpu:
            torch.cuda.set_device(device.index or 0)
            torch.cuda.reset_peak_memory_stats()
            torch.backends.cudnn.benchmark = True
        attempt = {
            "started": time.time(),
            "device": torch.cuda.get_device_name() if self.on_gpu else f"cpu ({platform.machine()})",
            "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "threads": torch.get_num_threads(),
            "host": platform.node(),
            "pid": os.getpid(),
            "versions": {"tal_study": __version__, "python": platform.python_version()}
            | {name: version(name) for name in ("torch", "numpy", "pillow")},
        }
        write_json(self.path / layout.ENVIRONMENT, [*read_json(self.path / layout.ENVIRONMENT, []), attempt])

    def _resume(self, run: IncrementalRun) -> None:
        if (self.path / layout.CHECKPOINT).exists():
            state = torch.load(self.path / layout.CHECKPOINT, map_location="cpu", weights_only=True)
            run.load_state_dict(state)
            self.tasks = json.loads(state["tasks"])
            self._log(f"going on after task {len(self.tasks)}")
        spared = 0
        if (self.path / layout.PROGRESS).exists():
            spared = run.load_progress(torch.load(self.path / layout.PROGRESS, map_location="cpu", weights_only=True))
            self._log(f"keeping {spared} epochs of task {len(self.tasks) + 1}")
        write_json(self.path / layout.TASKS, self.tasks)
        epochs = self.folder.trial(self.trial.id).epochs
        kept = sum(epoch["task"] <= len(self.tasks) for epoch in epochs) + spared
        write_lines(self.path / layout.EPOCHS, epochs[:kept])

    def _commit(self, run: IncrementalRun, record: dict[str, Any]) -> None:
        """The checkpoint carries the records, so one rename makes both the task and its scores final."""
        tasks = [*self.tasks, record | {"time": time.time(), **self._peaks()}]
        with atomic_write(self.path / layout.CHECKPOINT) as file:
            torch.save(run.state_dict() | {"tasks": json.dumps(tasks)}, file)
        self.tasks = tasks
        (self.path / layout.PROGRESS).unlink(missing_ok=True)
        write_json(self.path / layout.TASKS, tasks)
        top1 = (f"{key[:-5]} {value:.2f}" for key, value in record["accuracy"].items() if key.endswith("top1"))
        where = f"task {record['task']}/{len(run.stream.sizes)}, {record['classes']} classes"
        self._log(f"{where}, {run.config.split} top-1: {', '.join(top1)} ({record['seconds']:.1f} s)")

    def _peaks(self) -> dict[str, float]:
        """In MiB, over this attempt and the finished tasks of earlier ones."""
        peaks = {"peak_host_mb": machine.peak_memory_mb()}
        if self.on_gpu:
            peaks["peak_gpu_mb"] = torch.cuda.max_memory_reserved() / 2**20
        return {key: max([peak, *(task.get(key, 0) for task in self.tasks)]) for key, peak in peaks.items()}

    def _explain(self, error: BaseException) -> dict[str, Any]:
        task = len(self.tasks) + 1
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            return {"error": f"out of memory in task {task}. {_MEMORY_REMEDY}"}
        # torch.save wraps a failed write in an error of its own.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        return {"error": f"in task {task}, {type(cause).__name__}: {cause}", "errno": getattr(cause, "errno", None)}

    def _log(self, line: str, echo: bool = True) -> None:
        with (self.path / layout.LOG).open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S%z} {line}\n")
        if echo and self.echo:
            self.echo(line)
