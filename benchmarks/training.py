"""Steps, the loss and whole trials, beside the conventional loop."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch

import tal_study
from benchmarks.conventional import ConventionalTrainer, make_conventional
from benchmarks.harness import METHODS, Bench, heading, show, timed
from tal_study import Task
from tal_study.losses.controls import CE
from tal_study.losses.tal_criterion import TAL
from tal_study.settings.config import RunConfig
from tal_study.settings.fields import build
from tal_study.training.accelerate import Acceleration
from tal_study.training.augment import Pipeline
from tal_study.training.incremental import IncrementalRun
from tal_study.training.loop import Trainer
from tal_study.trials.planner import Planner, make_method
from tal_study.trials.schema import Schema
from tal_study.util import machine

Settings = dict[str, Any]


def _set_up(device: str, conventional: bool) -> None:
    torch.set_num_threads(1)
    if not conventional:
        machine.keep_freed_memory()
        torch.backends.cudnn.benchmark = device == "cuda"


def step_ms(
    given: Settings,
    task_number: int,
    steps: int,
    device: str,
    conventional: bool,
    files: list[Path],
    warmed_up: Callable[[], None] = lambda: None,
) -> float:
    """The best of the epochs after the first, per step, summed over the task's phases."""
    _set_up(device, conventional)
    schema = Schema()
    settings = schema.complete(schema.parse_all({"epochs": 3, "lr": 1e-3, **given}.items()))
    config, method = build(RunConfig, settings), make_method(schema, settings)
    trainer: Any = Trainer(method, config, Pipeline(config), Acceleration.default(config, torch.device(device)))
    if conventional:
        method = make_conventional(method, config)
        trainer = ConventionalTrainer(method, config, files)
    count, side, total = steps * config.batch_size, config.stored_size, 0.0
    images = torch.randint(256, (count, side, side, 3), dtype=torch.uint8, device=device)
    labels = torch.randint(10 * task_number, (count,), device=device)
    for index in range(task_number):
        task = Task(index, 10 * index, 10 * index + 10, (20,) * (10 * index) + (500,) * 10)
        method.to(device).criterion.begin_task(task)
        for phase in method.phases(task):
            if index + 1 == task_number:
                epochs = iter(trainer.fit(task, phase, images, labels))
                next(epochs)
                warmed_up()
                total += min(epoch.seconds for epoch in epochs)
    return 1000 * total / steps


def compare_steps(bench: Bench, settings: Settings, steps: int, cases: Sequence[tuple[str, int]]) -> None:
    files = bench.photos(steps * settings["batch_size"]) if "cifar" not in settings["protocol"] else []
    calls = [
        (settings | {"method": method}, task, steps, bench.device, conventional, files)
        for method, task in cases
        for conventional in (True, False)
    ]
    title = ", ".join(f"{key}={value}" for key, value in settings.items())
    heading(f"One step with TAL: {title}", "Method", "Task", "Baseline (ms)", "Ours (ms)", "Ratio")
    times = bench.apart(step_ms, calls)
    for case, baseline, ours in zip(cases, times, times, strict=True):
        show(*case, baseline, ours, baseline / ours)


EVERY_CASE = [(method, task) for method in METHODS for task in (2, 10)]


def steps(bench: Bench) -> None:
    compare_steps(
        bench, {"protocol": "cifar100-10", "batch_size": 128}, 40 if bench.device == "cuda" else 3, EVERY_CASE
    )


def photos(bench: Bench) -> None:
    batch_size, count = (128, 24) if bench.device == "cuda" else (8, 1)
    for protocol in ("food101-10", "imagenet100-10"):
        compare_steps(bench, {"protocol": protocol, "batch_size": batch_size}, count, EVERY_CASE)


def bf16(bench: Bench) -> None:
    settings = {"protocol": "cifar100-10", "batch_size": 128, "precision": "bf16"}
    compare_steps(bench, settings, 40 if bench.device == "cuda" else 3, [("icarl", 2), ("der", 2), ("der", 10)])


def loss(bench: Bench) -> None:
    """On a CPU the loss is timed alone, since its cost is far below the noise of a whole step."""
    settings = {"protocol": "cifar100-10", "loss": "ce"}
    count = 200 if bench.device == "cuda" else 3
    ce, tal = bench.apart(
        step_ms, [(settings | {"loss": n}, 10, count, bench.device, False, []) for n in ("ce", "tal")]
    )
    extra = tal - ce if bench.device == "cuda" else _loss_ms(TAL()) - _loss_ms(CE())
    heading("TAL's cost over ce, iCaRL at task 10", "Step (ms)", "Extra (µs)", "Share (%)")
    show(ce, 1000 * extra, 100 * extra / ce)


def _loss_ms(criterion: Any) -> float:
    torch.set_num_threads(1)
    criterion.begin_task(Task(0, 0, 100, (1,) * 100))
    logits, labels = torch.randn(128, 100, requires_grad=True), torch.randint(100, (128,))
    return 1000 * median(timed(lambda: criterion(logits, labels).backward()) for _ in range(2000))


def trial_cost(given: Settings, out: Path, conventional: bool) -> tuple[float, float]:
    """Seconds and peak host MiB. The baseline trains conventionally, but herds and scores with our code."""
    _set_up(given["device"], conventional)
    planner = Planner(Schema())
    trial = planner.trial(planner.schema.parse_all(given.items()))
    if not conventional:
        stored = tal_study.train(given, out, quiet=True)
        if stored.status != "done":
            raise RuntimeError(stored.result["error"])
        return stored.result["seconds"], stored.result["peak_host_mb"]
    machine.reset_peak_memory()
    method = make_conventional(make_method(planner.schema, trial.settings), trial.config)
    stream = planner.stream(trial.settings | trial.placement)
    run: Any = IncrementalRun(trial.config, lambda: method, stream, torch.device(given["device"]))
    run.trainer = ConventionalTrainer(method, trial.config)
    return timed(lambda: list(run)), machine.peak_memory_mb()


def trial(bench: Bench) -> None:
    settings = {"protocol": "cifar100-small", "data.root": bench.cifar(), "device": bench.device}
    heading("A whole cifar100-small trial of iCaRL with TAL", "Baseline (s)", "Ours (s)", "Ratio")
    calls = [(settings, bench.scratch / "trials", conventional) for conventional in (True, False)]
    (baseline, _), (ours, _) = bench.apart(trial_cost, calls)
    show(baseline, ours, baseline / ours)


def memory(bench: Bench) -> None:
    heading("Peak host memory of a cifar100-10 iCaRL trial, one epoch a task", "Training images", "Seconds", "MiB")
    settings = {"protocol": "cifar100-10", "epochs": 1, "lr": 0.01, "device": bench.device}
    calls = [(settings | {"data.root": bench.cifar(count)}, bench.scratch / "memory", False) for count in (50, 500)]
    for count, cost in zip((5000, 50_000), bench.apart(trial_cost, calls), strict=True):
        show(count, *cost)
