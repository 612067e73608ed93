"""The checks and timings to run first on a GPU. They need only torch, torchvision, NumPy, Pillow and pyarrow."""

import math
import time
from copy import deepcopy
from typing import Any

import torch

from benchmarks import training
from benchmarks.harness import METHODS, Bench, heading, show
from tal_study.training.incremental import IncrementalRun
from tal_study.training.loop import Epoch
from tal_study.trials.planner import Planner, make_method
from tal_study.trials.schema import Schema

_LAST_START_S = 420  # a timing that would start later is left out, so that all ends within ten minutes
# GPU kernels do not repeat bit for bit. The rate is low, so that their rounding is not amplified.
_LOSS_TOLERANCE = 0.02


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
            # TagFex's transfer term is switched by a comparison, which rounding can flip.
            losses.append(sum(value for name, value in event.losses.items() if name != "transfer"))
        else:
            checkpoints.append(deepcopy(run.state_dict()))
    return losses


def _gap(first: list[float], second: list[float]) -> float:
    return max(abs(a - b) / abs(b) for a, b in zip(reversed(first), reversed(second), strict=False))


def check_method(given: dict[str, Any]) -> tuple[float, float, int, str]:
    """The default path against the eager one, and a resumed run against an unbroken one."""
    torch.set_num_threads(1)
    checkpoints: list[dict[str, Any]] = []
    eager = _losses(_new_run(given | {"compile": False, "cuda_graph": False}), [])
    fast = _losses(default := _new_run(given), checkpoints)
    resumed = _new_run(given)
    resumed.load_state_dict(checkpoints[1])
    acceleration = default.trainer.acceleration
    problems = "; ".join(acceleration.fallbacks)
    return _gap(fast, eager), _gap(_losses(resumed, []), fast), acceleration.captured_phases, problems


def _checks(bench: Bench) -> bool:
    heading("Checks", "Method", "Default against eager (%)", "Resumed (%)", "Captured phases", "Fallbacks", "Verdict")
    augment = "resized_crop,crop,flip,brightness,autoaugment_cifar10,cutout"
    settings = {"protocol": "cifar100-small", "data.root": bench.cifar(50), "data.classes": 15, "tasks": 3}
    settings |= {"epochs": 2, "lr": 0.002, "tal.lambda": 0.9, "augment": augment, "device": bench.device}
    cases = {method: settings | {"method": method} for method in (*METHODS, "replay")}
    cases["der, looking frozen outputs up"] = settings | {"method": "der", "augment": "flip", "epochs": 3}
    at_once, verdicts = len(cases) if bench.device == "cuda" else bench.jobs, []
    outcomes = bench.apart(check_method, [(given,) for given in cases.values()], at_once)
    for method, (eager, resumed, captured, problems) in zip(cases, outcomes, strict=True):
        close = all(math.isfinite(gap) and gap < _LOSS_TOLERANCE for gap in (eager, resumed))
        verdicts.append(close and not problems and (captured > 0 or bench.device == "cpu"))
        show(method, 100 * eager, 100 * resumed, captured, problems or "none", "pass" if verdicts[-1] else "FAIL")
    return all(verdicts)


def _sharing(bench: Bench) -> None:
    heading("iCaRL trials sharing the device", "Trials", "Step (ms)", "Steps per second in all")
    count = 400 if bench.device == "cuda" else 1
    for trials in (1, 2, 4) if bench.device == "cuda" else (1, 2):
        call = ({"protocol": "cifar100-10", "epochs": 4}, 2, count, bench.device, False, [])
        slowest = max(bench.apart(training.step_ms, [call] * trials, trials))
        show(trials, slowest, 1000 * trials / slowest)


def gpu(bench: Bench) -> None:
    started, on_gpu = time.monotonic(), bench.device == "cuda"
    passed = _checks(bench)
    small, large = (
        {"protocol": "cifar100-10", "batch_size": 128},
        {"protocol": "food101-10", "batch_size": 128 if on_gpu else 4},
    )
    timings = {
        "iCaRL at 32 pixels": lambda: training.compare_steps(bench, small, 40 if on_gpu else 1, [("icarl", 2)]),
        "iCaRL at 224 pixels": lambda: training.compare_steps(bench, large, 24 if on_gpu else 1, [("icarl", 2)]),
        "sharing": lambda: _sharing(bench),
        "TAL's cost": lambda: training.loss(bench),
        "DER at task 10": lambda: training.compare_steps(bench, small, 40 if on_gpu else 1, [("der", 10)]),
    }
    for name, timing in timings.items():
        if time.monotonic() - started < _LAST_START_S:
            timing()
        else:
            print(f"\nLeft out for lack of time: {name}")
    if not passed:
        raise SystemExit("A check failed.")
