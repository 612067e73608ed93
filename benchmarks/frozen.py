"""A frozen backbone: training on its features, extracting them, and predicting. All in CPU seconds on one thread."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import tal_study
from benchmarks.harness import Bench, heading, show
from tal_study import Method, Phase, Task
from tal_study.settings.config import RunConfig
from tal_study.training.incremental import IncrementalRun
from tal_study.training.loop import learning_rate
from tal_study.trials.planner import Planner, make_method
from tal_study.trials.pretrained import extraction_of
from tal_study.trials.schema import Schema
from tal_study.util import machine

_CPU = torch.device("cpu")


@dataclass
class UsualTrainer:
    """Stands where `Trainer` does, with our loss. Batches come from a DataLoader, or are indexed by hand."""

    method: Any
    config: RunConfig
    uses_loader: bool

    def fit(self, task: Task, phase: Phase, features: Tensor, labels: Tensor) -> None:
        config, head, criterion = self.config, self.method.head, self.method.criterion.train()
        optimiser = torch.optim.SGD(head.parameters(), config.lr, config.momentum, weight_decay=config.weight_decay)
        for epoch in range(config.epochs):
            optimiser.param_groups[0]["lr"], total = learning_rate(config, task, phase, epoch), 0.0
            for batch, targets in self._batches(features[:, 0], labels):
                loss = criterion(head(batch), targets)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.item()

    def _batches(self, features: Tensor, labels: Tensor) -> Iterator[Any]:
        if self.uses_loader:
            return iter(DataLoader(TensorDataset(features, labels), self.config.batch_size, shuffle=True))
        return ((features[rows], labels[rows]) for rows in torch.randperm(len(labels)).split(self.config.batch_size))


def _cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _planned(bench: Bench, per_class: int, **settings: Any) -> tuple[Any, Any, Callable[[], Method]]:
    """With random weights, which take as long as any."""
    import timm

    torch.set_num_threads(1)
    machine.keep_freed_memory()
    timm.models.save_for_hf(timm.create_model("resnet18"), bench.scratch / "resnet18", safe_serialization=True)
    planner = Planner(Schema())
    given = {
        "protocol": "cifar100-frozen",
        "data.root": bench.cifar(per_class),
        "timm.model": bench.scratch / "resnet18",
    }
    trial = planner.trial(planner.schema.parse_all((given | settings).items()))
    return trial, planner.stream(trial.settings | trial.placement), lambda: make_method(planner.schema, trial.settings)


def heads(bench: Bench) -> None:
    """The four loops take turns, task by task, so that the machine's mood is the same for all."""
    trial, stream, method = _planned(bench, 5, epochs=6)
    made_up = np.random.default_rng(0).random((6800, 512), np.float32)
    stream.views = [SimpleNamespace(read=made_up.__getitem__)]
    names = ["Ours", "Ours without the tape", "DataLoader and torch.optim", "Indexing by hand and torch.optim"]
    runs = [IncrementalRun(trial.config, method, stream, _CPU) for _ in names]
    trainers: list[Any] = [runs[0].trainer, replace(runs[1].trainer, config=replace(trial.config, cuda_graph=False))]
    trainers += [UsualTrainer(run.method, trial.config, run is runs[2]) for run in runs[2:]]
    seconds, steps = np.zeros(len(names)), 0
    for known in range(0, 100, 10):
        task = Task(known // 10, known, known + 10, (20,) * known + (500,) * 10)
        labels = torch.arange(task.total).repeat_interleave(torch.tensor(task.counts))
        features = torch.from_numpy(made_up[: len(labels), None])
        steps += trial.config.epochs * -(-len(labels) // trial.config.batch_size)
        for index, (run, trainer) in enumerate(zip(runs, trainers, strict=True)):
            fit = partial(trainer.fit, task, next(run.begin(task)), features, labels)
            seconds[index] += _cpu_seconds(lambda fit=fit: list(fit() or ()))
    heading("The ten tasks of cifar100-frozen with TAL", "Loop", "µs a step", "Times ours")
    for name, spent in zip(names, seconds, strict=True):
        show(name, round(1e6 * spent / steps), spent / seconds[0])


def extraction(bench: Bench) -> None:
    import timm

    trial, stream, method = _planned(bench, 5, **{"data.classes": 50})
    extracting: Any = extraction_of(trial.settings, trial.config, type(method()), stream)
    backbone = extracting.make_backbone()
    backbone(torch.zeros(1, 3, 128, 128))  # loading is in neither figure
    extracting.make_backbone = lambda: backbone
    bare, batches = timm.create_model("resnet18", num_classes=0).eval(), [torch.randn(30, 3, 128, 128)] * 5
    with torch.no_grad():
        theirs = _cpu_seconds(lambda: list(map(bare, batches)))
        ours = _cpu_seconds(lambda: extracting.views(_CPU)) / len(extracting.rows)
        theirs = (theirs + _cpu_seconds(lambda: list(map(bare, batches)))) / 300
    heading("ResNet-18 at 128 pixels, ms an image", "Into the cache", "timm's bare forward pass", "Ratio")
    show(1000 * ours, 1000 * theirs, ours / theirs)


def predict(bench: Bench) -> None:
    heading("predict", "Trial", "Images", "CPU seconds to the first label", "MiB after 1,000", "MiB at the end")
    Image.new("RGB", (32, 32)).save(bench.scratch / "one.png")
    frozen = _planned(bench, 5, **{"data.classes": 2, "tasks": 1, "epochs": 1})[0]
    digits = {"protocol": "digits", "data.classes": 2, "tasks": 1, "epochs": 1}
    for settings, count in ((frozen.settings | frozen.placement, 20), (digits, 100_000)):
        trained, folder = tal_study.train(settings, bench.scratch / "trained", quiet=True), bench.scratch / str(count)
        folder.mkdir()
        for index in range(count):
            (folder / f"{index}.png").symlink_to(bench.scratch / "one.png")
        show(settings["protocol"], count, *_watch(trained.path, folder, count))


def _watch(trial: Path, folder: Path, count: int) -> list[float | str]:
    command = [sys.executable, "-m", "tal_study", "predict", trial, folder, "--device", "cpu"]
    found: list[float | str] = []
    with psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        for number, _ in enumerate(process.stdout):
            if number == 1:
                found.append(sum(process.cpu_times()[:2]))
            elif number in (1000, count - 5000):  # the pipe holds fewer lines than that, so it still runs
                found.append(process.memory_info().rss / 2**20)
    return [*found, "", ""][:3]
