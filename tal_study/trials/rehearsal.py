"""What a trial will cost on this machine's CPU, from a few timed steps of its first, second and last task."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from tal_study.data.stream import Task
from tal_study.methods.method import Phase, TaskImages
from tal_study.networks.execution import executing
from tal_study.training.incremental import IncrementalRun
from tal_study.training.state import random_state, restore_random
from tal_study.trials.planner import Trial, make_method
from tal_study.trials.schema import Schema
from tal_study.trials.stream import open_tasks
from tal_study.util import machine

_CPU = torch.device("cpu")
_PIXELS_PER_STEP = 64 * 32 * 32  # a larger batch is timed in part
_BYTES_PER_EPOCH, _OTHER_BYTES = 400, 100_000


@dataclass(frozen=True)
class Cost:
    seconds: float
    stored_bytes: float


def rehearse(trial: Trial, schema: Schema, threads: int, tasks_timed: int | None = None) -> Cost:
    """With `tasks_timed`, as if the trial had only that many."""
    with _leaving_no_trace(threads):
        config, stream = replace(trial.config, compile=False), open_tasks(trial, schema, _CPU)
        run = IncrementalRun(config, lambda: make_method(schema, trial.settings), stream, _CPU)
        tasks = list(map(stream.task, range(len(stream.sizes))))[:tasks_timed]
        timed = sorted({0, min(1, len(tasks) - 1), len(tasks) - 1})
        per_image = []  # training, and scoring
        for task in tasks:
            phases = run.begin(task)
            trained = sum(_phase_seconds(run, task, phase) if task.index in timed else 0 for phase in phases)
            if task.index in timed:
                per_image.append((trained / sum(task.counts), _scoring_seconds(run)))
    # A network that grows costs the same amount more in each task.
    training, scoring = (np.interp(range(len(tasks)), timed, rates) for rates in zip(*per_image, strict=True))
    shown = np.array([sum(task.counts) for task in tasks])
    scored = shown + [sum(map(len, stream.scored_rows[: task.total])) for task in tasks]
    weights = sum(tensor.nbytes for tensor in run.method.state_dict().values() if isinstance(tensor, torch.Tensor))
    logs = _BYTES_PER_EPOCH * config.epochs * len(tasks) + _OTHER_BYTES
    return Cost(float(training @ shown + scoring @ scored) / threads, weights + logs)


@contextmanager
def _leaving_no_trace(threads: int) -> Iterator[None]:
    before, generators = torch.get_num_threads(), random_state(_CPU)
    machine.keep_freed_memory()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        restore_random(generators, _CPU)


def _sample(run: IncrementalRun) -> torch.Tensor:
    config, stream = run.config, run.stream
    side = config.input_size or config.image_size
    # A step on cached features is so short that only many of them can be timed.
    count = 20 * config.batch_size if stream.views else min(config.batch_size, max(4, _PIXELS_PER_STEP // side**2))
    return torch.from_numpy(stream.read(np.resize(stream.train_rows[0], count)))


def _phase_seconds(run: IncrementalRun, task: Task, phase: Phase) -> float:
    """CPU time, which other programs disturb less than they do the clock."""
    labels = torch.arange(task.total).repeat_interleave(torch.tensor(task.counts))
    if phase.images:
        labels = labels[phase.images(TaskImages(labels, lambda label, count: (labels == label).nonzero()[:count, 0]))]
    images = _sample(run)
    # A rate near zero cannot diverge on one batch.
    fitting = run.trainer.fit(task, replace(phase, lr=1e-12), images, labels[-1].repeat(len(images)))
    epochs = iter(fitting)
    list(islice(epochs, 1))  # warms up
    started = time.process_time()
    if not list(islice(epochs, 1)):
        fitting.finished_epochs = 0
        next(iter(fitting))
    seconds = time.process_time() - started
    fitting.step.release()
    return seconds / len(images) * len(labels) * (phase.epochs or run.config.epochs)


@torch.no_grad()
def _scoring_seconds(run: IncrementalRun) -> float:
    images = run.trainer.pipeline(_sample(run))
    started = time.process_time()
    with executing(run.config.precision):
        run.method.eval()(images)
    return (time.process_time() - started) / len(images)
