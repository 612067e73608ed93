"""A whole class-incremental training, task by task."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tal_study.data.held_out import HeldOutStream, holding_out
from tal_study.data.stream import Task, TaskStream
from tal_study.methods.method import Method, Phase, TaskImages
from tal_study.networks.execution import executing
from tal_study.settings.config import RunConfig
from tal_study.training.accelerate import Acceleration
from tal_study.training.augment import CachedPipeline, Pipeline
from tal_study.training.evaluate import Evaluator, rows_and_labels
from tal_study.training.events import Epoch, TaskResult
from tal_study.training.loop import PhaseRun, Trainer, derive_seed
from tal_study.training.memory import herd
from tal_study.training.state import regrow, seed_everything
from tal_study.util.errors import Diverged

_LOAD_CHUNK = 256


class IncrementalRun:
    def __init__(
        self, config: RunConfig, make_method: Callable[[], Method], stream: TaskStream, device: torch.device
    ) -> None:
        self.config, self.device = config, device
        seed_everything(derive_seed(config.seed))
        self.method = make_method()
        self.stream = stream = holding_out(stream, self.method.held_out_share(self.method.options))
        pipeline = (CachedPipeline if stream.views else Pipeline)(config).to(device)
        self.trainer = Trainer(self.method, config, pipeline, Acceleration.default(config, device))
        # Small images fit many to a batch; large ones must fit wherever training did.
        is_small = (config.input_size or config.image_size) <= 32
        batch_size = max(config.batch_size, 1024 if stream.views else 128 if is_small else 1)
        self.evaluator = Evaluator(self.method, pipeline, stream, batch_size, device)
        self.exemplars: list[np.ndarray] = []
        self.means: Tensor | None = None  # of the exemplars' features
        self.finished_tasks = 0
        self._ended_phases: list[dict[str, Any]] = []  # of the task in hand
        self._phase: PhaseRun | None = None
        self._counts: tuple[int, ...] = ()  # images per class in the latest phase
        self._resumed: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        exemplars = [torch.from_numpy(rows.copy()) for rows in self.exemplars]
        return {
            "finished_tasks": self.finished_tasks,
            "method": self.method.state_dict(),
            "exemplars": exemplars,
            # With these, the model can be used without the data.
            "means": None if self.means is None else self.means.cpu(),
            "counts": [self.stream.task(index).counts for index in range(self.finished_tasks)],
            "ranges": self.stream.dataset.ranges,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.finished_tasks = state["finished_tasks"]
        regrow(self.method, list(map(self.stream.task, range(self.finished_tasks))), self.begin, state["method"])
        self.means = state.get("means")
        self.exemplars = [rows.numpy() for rows in state["exemplars"]]

    def progress(self) -> dict[str, Any]:
        """At an `Epoch`: what the task in hand has added to the last `state_dict`."""
        assert self._phase is not None
        return {
            "finished_tasks": self.finished_tasks,
            "phases": [*self._ended_phases, self._phase.state_dict()],
            "seconds": time.perf_counter() - self._started,
        }

    def load_progress(self, progress: dict[str, Any]) -> int:
        """Returns how many epochs of the next task it spares: none, if it is left over from another task."""
        self._resumed = progress if progress["finished_tasks"] == self.finished_tasks else {}
        return sum(phase["finished_epochs"] for phase in self._resumed.get("phases", ()))

    def begin(self, task: Task) -> Iterator[Phase]:
        self.method.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Seeded apart, so that a loss that draws random numbers cannot change the initial weights.
        seed_everything(derive_seed(self.config.seed, task.index, "criterion"))
        self.method.criterion.begin_task(task)
        seed_everything(derive_seed(self.config.seed, task.index))
        return self.method.phases(task)

    def __iter__(self) -> Iterator[Epoch | TaskResult]:
        """Train the remaining tasks. At each `TaskResult`, `state_dict` is a checkpoint."""
        while self.finished_tasks < len(self.stream.sizes):
            started = self._started = time.perf_counter() - self._resumed.get("seconds", 0)
            task = self.stream.task(self.finished_tasks)
            yield from self._train(task)
            trained = time.perf_counter()
            scores = self._evaluate(task)
            accuracy = scores.pop("accuracy")
            per_class = scores.pop("per_class") | {name: v.tolist() for name, v in self._criterion_state().items()}
            self.finished_tasks += 1
            details = scores | {"train_seconds": trained - started}
            yield TaskResult(task.index + 1, task.total, accuracy, per_class, time.perf_counter() - started, details)

    def _train(self, task: Task) -> Iterator[Epoch]:
        images, labels = self.load(task)
        self._counts = task.counts
        stored, self._resumed = self._resumed.get("phases", []), {}
        # Ended phases are replayed from their last states, since the code between phases reads those weights.
        for phase in self.begin(task):
            phase_images, phase_labels = self._chosen(task, phase, images, labels)
            self._count(task, phase_labels)
            self._phase = self.trainer.fit(task, phase, phase_images, phase_labels)
            if stored:
                self._phase.load_state_dict(stored.pop(0))
            for epoch in self._phase:
                yield replace(epoch, by_arrival=self._criterion_by_arrival())
            self._ended_phases.append(self._phase.state_dict())
            self._phase = None
        self._ended_phases.clear()

    def _count(self, task: Task, labels: Tensor) -> None:
        """A loss that weighs classes by their counts must have those of the images that it is about to see."""
        counts = tuple(labels.bincount(minlength=task.total).tolist())
        if counts != self._counts:
            self._counts = counts
            self.method.criterion.begin_task(replace(task, counts=counts))

    def _chosen(self, task: Task, phase: Phase, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if phase.held_out:
            if not isinstance(self.stream, HeldOutStream):
                raise ValueError(f"phase '{phase.name}' wants held-out images, but the method's held_out_share is 0")
            return self._read(*rows_and_labels(self.stream.held_out_rows(task)))
        if phase.images is None:
            return images, labels
        rows, on_host = self._rows(task)

        def herded(label: int, count: int) -> Tensor:
            own = (on_host == label).nonzero()[:, 0]
            with self._scoring(task):
                return own[herd(self.evaluator.features(rows[own.numpy()]), count)]

        positions = phase.images(TaskImages(on_host, herded)).to(self.device)
        return images[positions], labels[positions]

    def _rows(self, task: Task) -> tuple[np.ndarray, Tensor]:
        old = self.exemplars or [np.zeros(0, np.int64)] * task.known
        return rows_and_labels([*old, *self.stream.train_rows[task.known : task.total]])

    def load(self, task: Task) -> tuple[Tensor, Tensor]:
        """The task's images and the memory, on the device."""
        return self._read(*self._rows(task))

    def _read(self, rows: np.ndarray, labels: Tensor) -> tuple[Tensor, Tensor]:
        first = torch.from_numpy(self.stream.read(rows[:1]))
        images = first.new_empty(len(rows), *first.shape[1:], device=self.device)
        for start in range(0, len(rows), _LOAD_CHUNK):
            chunk = slice(start, start + _LOAD_CHUNK)
            images[chunk] = torch.from_numpy(self.stream.read(rows[chunk]))
        return images, labels.to(self.device)

    @contextmanager
    def _scoring(self, task: Task) -> Iterator[None]:
        self.method.to(self.device).eval()
        try:
            with torch.no_grad(), executing(self.config.precision):
                yield
        except FloatingPointError:
            raise Diverged(task.index + 1, self.config.epochs) from None

    def _evaluate(self, task: Task) -> dict[str, Any]:
        with self._scoring(task):
            if self.method.uses_memory:
                self.exemplars, self.means = self.evaluator.update_memory(self.exemplars, task)
            return self.evaluator.score(task, self.means, self._log_prior())

    def _log_prior(self) -> Tensor | None:
        """What plain cross-entropy has left in the logits. It is undefined if a class had no image."""
        if self.config.loss != "ce" or not self.method.uses_memory or min(self._counts, default=0) == 0:
            return None
        counts = torch.tensor(self._counts, device=self.device)
        return (counts / counts.max()).log()  # exactly 0 for a balanced set

    def sample_features(self) -> dict[str, np.ndarray]:
        with self._scoring(self.stream.task(self.finished_tasks - 1)):
            return self.evaluator.sample_features()

    def _criterion_state(self) -> dict[str, Tensor]:
        return {name: values.detach().cpu() for name, values in self.method.criterion.per_class().items()}

    def _criterion_by_arrival(self) -> dict[str, list[float]]:
        """The criterion's per-class state, averaged over the classes that arrived in each task so far."""
        bounds = list(pairwise(accumulate(self.stream.sizes[: self.finished_tasks + 1], initial=0)))
        state = self._criterion_state()
        state.pop("lowest_q", None)
        return {name: [float(values[low:high].mean()) for low, high in bounds] for name, values in state.items()}
