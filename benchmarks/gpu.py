"""The checks and timings to run first on a GPU. They need only torch, torchvision, NumPy, Pillow and pyarrow."""

from collections.abc import Callable
from copy import deepcopy
from itertools import islice
from multiprocessing import get_context
from threading import Barrier
from typing import Any

import torch
from torch import Tensor

from benchmarks import training
from benchmarks.harness import METHODS, Bench, heading, show
from tal_study.training.accelerate import WARM_UP_STEPS, AcceleratedStep, Acceleration, Snapshot
from tal_study.training.agreement import disagreement, nudged
from tal_study.training.events import Epoch
from tal_study.training.incremental import IncrementalRun
from tal_study.training.step import Step
from tal_study.trials.planner import Planner, make_method
from tal_study.trials.schema import Schema

_LONGEST_WAIT_S = 900  # for the slowest compilation
# Some GPU kernels do not repeat bit for bit. The rate is low, so that their rounding is not amplified.
_LOSS_TOLERANCE = {"fp32": 0.02, "bf16": 0.05}
CASES: dict[str, dict[str, Any]] = {
    **{method: {"method": method} for method in (*METHODS, "replay")},
    # The transfer term is switched by a comparison, which rounding can flip. It is still computed.
    "tagfex": {"method": "tagfex", "tagfex.transfer_weight": 0},
    "der, looking frozen outputs up": {"method": "der", "augment": "flip", "epochs": 3},
    "icarl in bf16": {"method": "icarl", "precision": "bf16"},
    "icarl on ResNet-18": {"method": "icarl", "backbone": "resnet18"},
}


def _new_run(given: dict[str, Any]) -> IncrementalRun:
    planner = Planner(Schema())
    trial = planner.trial(planner.schema.parse_all(given.items()))
    stream = planner.stream(trial.settings | trial.placement)
    device = torch.device(given["device"])
    return IncrementalRun(trial.config, lambda: make_method(planner.schema, trial.settings), stream, device)


def _losses(run: IncrementalRun, checkpoints: list[dict[str, Any]]) -> list[float]:
    losses = []
    for event in run:
        if isinstance(event, Epoch):
            losses.append(sum(event.losses.values()))
        else:
            checkpoints.append(deepcopy(run.state_dict()))
    return losses


def _gap(first: list[float], second: list[float]) -> float:
    return max(abs(a - b) / abs(b) for a, b in zip(reversed(first), reversed(second), strict=False))


def _gradients(step: Step, take_step: Callable[[], None]) -> list[Tensor]:
    """From momenta of zero, a step leaves its gradients in them. The state is then put back."""
    before = Snapshot(step)
    for momentum in step.optimiser.state():
        momentum.zero_()
    take_step()
    gradients = [momentum.clone() for momentum in step.optimiser.state()]
    before.restore()
    return gradients


def _phase_excess(step: Step, acceleration: Acceleration) -> float:
    """On a batch that comes after the trial's own checks, so that a graph must also take up new inputs."""
    accelerated, size, pipeline = AcceleratedStep(step, acceleration), step.config.batch_size, step.pipeline
    step.optimiser.lr.fill_(step.config.lr)
    generator = torch.Generator().manual_seed(0)  # a draw from the global one between steps would forbid the graph
    for index in range(WARM_UP_STEPS + 2):
        rows = torch.randint(len(step.images), (size,), generator=generator).to(step.images.device)
        draws = torch.rand(size, step.phase.views, sum(pipeline.widths), generator=generator).to(step.images.device)
        if index <= WARM_UP_STEPS:
            accelerated(rows, draws)
    fast, eager = _gradients(step, lambda: accelerated(rows, draws)), _gradients(step, lambda: step(rows, draws))
    scale, pipeline.scale = pipeline.scale, nudged(pipeline.scale, step.config.precision)
    repeat = _gradients(step, lambda: step(rows, draws))
    pipeline.scale = scale
    step.release()
    return disagreement(fast, eager, repeat, step.config.precision)


def gradient_excess(run: IncrementalRun) -> float:
    """The default path's gradients against eager ones in the phases of task 2. Up to 1 is rounding."""
    for _ in run.begin(run.stream.task(0)):
        pass
    task, trainer = run.stream.task(1), run.trainer
    images, labels = run.load(task)
    steps = (trainer.fit(task, phase, images, labels).step for phase in run.begin(task))
    return max(_phase_excess(step, trainer.acceleration) for step in steps)


def check_method(given: dict[str, Any]) -> tuple[float, float, int, str]:
    """The default path against the eager one, and a resumed run against an unbroken one."""
    torch.set_num_threads(1)
    # Otherwise two unbroken runs of ResNet-18 differ by more than the tolerance.
    torch.backends.cudnn.deterministic = True
    checkpoints: list[dict[str, Any]] = []
    excess = gradient_excess(compared := _new_run(given))
    fast = _losses(default := _new_run(given), checkpoints)
    resumed = _new_run(given)
    resumed.load_state_dict(checkpoints[1])
    checked = compared.trainer.acceleration
    problems = "; ".join(dict.fromkeys(checked.fallbacks + default.trainer.acceleration.fallbacks))
    return excess, _gap(_losses(resumed, []), fast), checked.captured_phases, problems


def _checks(bench: Bench) -> bool:
    columns = "Gradients' gap / allowed", "Resumed (%)", "Captured phases", "Fallbacks", "Verdict"
    heading("Checks", "Case", *columns)
    augment = "resized_crop,crop,flip,brightness,autoaugment_cifar10,cutout"
    settings = {"protocol": "cifar100-small", "data.root": bench.cifar(50), "data.classes": 15, "tasks": 3}
    settings |= {"epochs": 2, "lr": 0.002, "tal.lambda": 0.9, "augment": augment, "device": bench.device}
    at_once, verdicts = len(CASES) if bench.device == "cuda" else bench.jobs, []
    outcomes = bench.apart(check_method, [(settings | case,) for case in CASES.values()], at_once)
    for (name, case), (excess, resumed, captured, problems) in zip(CASES.items(), outcomes, strict=True):
        close = excess <= 1 and resumed < _LOSS_TOLERANCE[case.get("precision", "fp32")]
        verdicts.append(close and not problems and (captured > 0 or bench.device == "cpu"))
        show(name, excess, 100 * resumed, captured, problems or "none", "pass" if verdicts[-1] else "FAIL")
    return all(verdicts)


def _step_ms_in_turn(barrier: Barrier, turn: int, turns: int, *call: Any) -> float:
    waits = iter(range(turns + 1))

    def wait(count: int) -> None:
        for _ in islice(waits, count):
            barrier.wait()

    try:
        return training.step_ms(*call, warmed_up=lambda: wait(turn + 1))
    finally:
        wait(turns + 1)


def _timings(bench: Bench) -> None:
    """All processes compile at once, and then take turns, so that each row has the device to itself."""
    on_gpu = bench.device == "cuda"
    small, steps = {"protocol": "cifar100-10", "epochs": 5}, 40 if on_gpu else 1
    large = {"protocol": "food101-10", "batch_size": 128 if on_gpu else 4}
    photos = bench.photos(steps * large["batch_size"])
    # Settings, task, steps an epoch, whether the loop is the conventional one, files, and processes.
    rows = {
        "iCaRL, baseline": (small, 2, steps, True, [], 1),
        "iCaRL": (small, 2, steps, False, [], 1),
        "iCaRL with ce": (small | {"loss": "ce"}, 2, steps, False, [], 1),
        "iCaRL, three trials sharing": (small, 2, 4 * steps, False, [], 3),
        "DER at task 10, baseline": (small | {"method": "der"}, 10, steps, True, [], 1),
        "DER at task 10": (small | {"method": "der"}, 10, steps, False, [], 1),
        "iCaRL at 224 pixels, baseline": (large, 2, steps, True, photos, 1),
        "iCaRL at 224 pixels": (large, 2, steps, False, [], 1),
    }
    calls = [
        (turn, len(rows), given, task, count, bench.device, conventional, files)
        for turn, (given, task, count, conventional, files, processes) in enumerate(rows.values())
        for _ in range(processes)
    ]
    with get_context("spawn").Manager() as manager:
        barrier = manager.Barrier(len(calls), timeout=_LONGEST_WAIT_S)
        times = iter(list(bench.apart(_step_ms_in_turn, [(barrier, *call) for call in calls], len(calls))))
    heading("Steps with TAL", "Case", "Step (ms)", "Steps per second in all")
    for name, (*_, processes) in rows.items():
        slowest = max(islice(times, processes))
        show(name, slowest, 1000 * processes / slowest)


def gpu(bench: Bench) -> None:
    passed = _checks(bench)
    _timings(bench)
    if not passed:
        raise SystemExit("A check failed.")
