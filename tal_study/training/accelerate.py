"""Run a step compiled and as a CUDA graph, where each proves that it works, and plainly where not."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from tal_study.networks.execution import ROUNDING
from tal_study.settings.config import RunConfig
from tal_study.training.step import Step

Replay = Callable[[], None]
WARM_UP_STEPS = 3  # real steps, in which cuDNN picks its kernels and the compiler runs


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def capture_cuda_graph(work: Callable[[], None]) -> Replay:
    gc.collect()  # freeing an earlier phase's graph during this capture would break it
    graph = torch.cuda.CUDAGraph()
    # The outer context puts the current stream back even when ending a broken capture raises.
    stream = _capture_stream(torch.cuda.current_device())
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        work()
    return graph.replay


@dataclass
class Acceleration:
    """What a trial may still try, and why it gave up the rest."""

    compile: bool = False
    capture: Callable[[Callable[[], None]], Replay] | None = None
    fallbacks: list[str] = field(default_factory=list)
    captured_phases: int = 0

    @classmethod
    def default(cls, config: RunConfig, device: torch.device) -> "Acceleration":
        on_gpu = device.type == "cuda"
        return cls(
            compile=on_gpu if config.compile is None else config.compile,
            capture=capture_cuda_graph if on_gpu and config.cuda_graph else None,
        )


class Snapshot:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.names = step.names
        self.tensors = [tensor.clone() for tensor in step.state()]
        self.device = step.images.device
        self.random = torch.cuda.get_rng_state(self.device) if step.images.is_cuda else torch.get_rng_state()

    def restore(self) -> None:
        if not self.names:  # taken before the first step, which is what sizes the totals
            self.step.names, self.step.totals = [], self.tensors[-1]
        for tensor, saved in zip(self.step.state(), self.tensors, strict=True):
            tensor.copy_(saved)
        self.step.method.zero_grad()
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(self.random, self.device)
        else:
            torch.set_rng_state(self.random)


class AcceleratedStep:
    """Full batches take the fastest proven path. The short last batch has another shape and runs plainly."""

    def __init__(self, step: Step, acceleration: Acceleration) -> None:
        self.step, self.acceleration = step, acceleration
        self.full_steps = 0
        self.replay: Replay | None = None

    def __call__(self, rows: Tensor, draws: Tensor) -> None:
        if len(rows) != self.step.config.batch_size:
            self.step(rows, draws)
            return
        if self.replay is not None:
            self.rows.copy_(rows)
            self.draws.copy_(draws)
            self.replay()
        elif self.full_steps == 0 and self.acceleration.compile:
            self._try_compiled(rows, draws)
        elif self.full_steps == WARM_UP_STEPS and self.acceleration.capture:
            self._try_captured(rows, draws, self.acceleration.capture)
        else:
            self.step(rows, draws, self.acceleration.compile)
        self.full_steps += 1

    def _try_compiled(self, rows: Tensor, draws: Tensor) -> None:
        before = Snapshot(self.step)
        try:
            self.step(rows, draws, compiled=True)
            return
        except Exception as error:  # such as no C++ compiler or Triton; a fault of the step's own recurs below
            self.acceleration.compile = False
            self.acceleration.fallbacks.append(f"not compiled: {_brief(error)}")
        before.restore()
        self.step(rows, draws)

    def _try_captured(self, rows: Tensor, draws: Tensor, capture: Callable[[Callable[[], None]], Replay]) -> None:
        """Take this step twice from the same state, replayed and eagerly. The eager result always stands."""
        compiled = self.acceleration.compile
        before = Snapshot(self.step)
        self.rows, self.draws = rows.clone(), draws.clone()
        problem = None
        try:
            replay = capture(lambda: self.step(self.rows, self.draws, compiled))
            before.restore()
            replay()
            replayed = Snapshot(self.step)
        except Exception as error:
            problem = f"the capture failed: {_brief(error)}"
        before.restore()
        self.step(rows, draws, compiled)
        if problem is None and not self._agrees(before, replayed):
            problem = "its first replay differed from an eager step"
        if problem is None:
            self.replay = replay
            self.acceleration.captured_phases += 1
        else:
            self.acceleration.capture = None
            self.acceleration.fallbacks.append(f"no CUDA graph from phase '{self.step.phase.name}' on: {problem}")

    def _agrees(self, before: Snapshot, replayed: Snapshot) -> bool:
        tolerance = ROUNDING[self.step.config.precision]  # of the step's own change to a tensor
        verdicts = []
        for tensors in zip(before.tensors, replayed.tensors, self.step.state(), strict=True):
            start, replay, eager = (tensor.double() for tensor in tensors)
            allowed = tolerance * (eager - start).norm() + 1e-6 * start.norm() + 1e-7
            verdicts.append((replay - eager).norm() <= allowed)
        return bool(torch.stack(verdicts).all())


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
