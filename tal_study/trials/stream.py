"""A trial as a stream: settings, data and any checkpoint go in; results and checkpoints come out. It knows no study."""

import io
import json
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tal_study.data.cache import reopen
from tal_study.data.stream import TaskStream
from tal_study.storage.metrics import summarise
from tal_study.storage.stored_trial import CHECKPOINT, FEATURES, PROGRESS
from tal_study.training.events import Began, Ended, Epoch, Event, Note, Saved, TaskResult
from tal_study.training.incremental import IncrementalRun
from tal_study.training.state import read_state
from tal_study.trials.device import is_card_fault, peak_memory, take_device
from tal_study.trials.planner import Trial, make_method
from tal_study.trials.pretrained import extraction_of
from tal_study.trials.schema import Schema
from tal_study.util.errors import CaptureBroke, Diverged

_MEMORY_REMEDY = (
    "Give the trial more memory (a whole or a larger GPU), or set cuda_graph=false, and rerun to go on from this task; "
    "or lower batch_size or image_size, which makes it another trial."
)


def open_tasks(trial: Trial, schema: Schema, device: torch.device) -> TaskStream:
    stream = TaskStream(reopen(trial.config, trial.plan.fingerprint), trial.config)
    method: Any = schema.plugin("method", trial.settings["method"]).cls
    if extraction := extraction_of(trial.settings, trial.config, method, stream):
        stream.views = extraction.views(device)
    return stream


class TrialStream:
    """`saved` holds the latest content of each `Saved` event of earlier attempts. The last event is `Ended`."""

    def __init__(self, trial: Trial, schema: Schema, device: torch.device, saved: Mapping[str, bytes]) -> None:
        self.trial, self.schema, self.device, self.saved = trial, schema, device, dict(saved)
        self.tasks: list[dict[str, Any]] = []

    def __iter__(self) -> Iterator[Event]:
        try:
            yield from self._train()
            ended = Ended("stopped", {}) if self._is_far_enough else Ended("done", {"metrics": summarise(self.tasks)})
        except Diverged as error:
            ended = Ended("diverged", {"error": str(error), "task": error.task, "epoch": error.epoch})
        except (Exception, SystemExit) as error:  # a plug-in's sys.exit() is no result
            ended = self._failure(error)
        costs = {"seconds": sum(task["seconds"] for task in self.tasks), "ended": time.time(), **self._peaks()}
        if self.tasks and "lowest_q" in self.tasks[-1]["per_class"]:
            costs["q_below_zero"] = min(self.tasks[-1]["per_class"]["lowest_q"]) < 0
        yield replace(ended, details=ended.details | costs)

    @property
    def _is_far_enough(self) -> bool:
        return self.trial.until is not None and self.trial.until <= len(self.tasks) < len(self.trial.plan.task_sizes)

    def _train(self) -> Iterator[Event]:
        trial, environment = self.trial, take_device(self.device)
        run = IncrementalRun(
            trial.config,
            lambda: make_method(self.schema, trial.settings),
            open_tasks(trial, self.schema, self.device),
            self.device,
        )
        yield from self._resume(run, environment)
        if self._is_far_enough:
            return
        fallbacks, noted, saved_at = run.trainer.acceleration.fallbacks, 0, time.monotonic()
        for event in run:
            yield from map(Note, fallbacks[noted:])
            noted = len(fallbacks)
            if isinstance(event, Epoch):
                yield event
                if time.monotonic() - saved_at < 60 * trial.config.checkpoint_minutes:
                    continue
                yield _progress(run.progress())
            else:
                yield from self._commit(run, event)
                if self._is_far_enough:
                    return
            saved_at = time.monotonic()
        features = io.BytesIO()
        np.savez_compressed(features, **run.sample_features())  # type: ignore[arg-type]
        yield Saved(FEATURES, features.getvalue())

    def _resume(self, run: IncrementalRun, environment: dict[str, Any]) -> Iterator[Event]:
        states = {name: read_state(self.saved.pop(name)) for name in (CHECKPOINT, PROGRESS) if name in self.saved}
        yield from (Note(f"{name} is damaged, so its work is done again") for name in states if not states[name])
        if state := states.get(CHECKPOINT):
            run.load_state_dict(state)
            self.tasks = json.loads(state["tasks"])
            yield Note(f"going on after task {len(self.tasks)}")
        if spared := run.load_progress(progress) if (progress := states.get(PROGRESS)) else 0:
            yield Note(f"keeping {spared} epochs of task {len(self.tasks) + 1}")
        yield Began(environment, list(self.tasks), spared)

    def _commit(self, run: IncrementalRun, result: TaskResult) -> Iterator[Event]:
        """The checkpoint carries the records, so one file makes both the task and its scores final."""
        speed = run.trainer.acceleration
        how = {"compiled": speed.compile, "cuda_graph": speed.capture is not None, "fallbacks": list(speed.fallbacks)}
        result = replace(result, details=result.details | how | {"time": time.time(), **self._peaks()})
        self.tasks.append(result.record)
        yield _saved(CHECKPOINT, run.state_dict() | {"tasks": json.dumps(self.tasks)})
        yield result

    def _peaks(self) -> dict[str, float]:
        """Over this attempt and the finished tasks of earlier ones."""
        peaks = peak_memory(self.device)
        return {key: max([peak, *(task.get(key, 0) for task in self.tasks)]) for key, peak in peaks.items()}

    def _failure(self, error: BaseException) -> Ended:
        task, trace = len(self.tasks) + 1, traceback.format_exc()
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            return Ended("failed", {"error": f"out of memory in task {task}. {_MEMORY_REMEDY}"}, trace)
        details = {"error": f"in task {task}, {type(error).__name__}: {error}"}
        if isinstance(error, CaptureBroke):
            return Ended("failed", details, trace, "graph")
        return Ended("failed", details, trace, "card" if is_card_fault(error) else "trial")


def _progress(state: dict[str, Any]) -> Saved | Note:
    if unsaved := next((phase["unsaved"] for phase in state["phases"] if phase["unsaved"]), None):
        return Note(f"no checkpoint inside this task, since {unsaved} changes in it and is not kept in a buffer")
    return _saved(PROGRESS, state)


def _saved(name: str, state: dict[str, Any]) -> Saved:
    content = io.BytesIO()
    torch.save(state, content)
    return Saved(name, content.getvalue())
