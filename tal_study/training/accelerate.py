"""Run a step compiled and as a CUDA graph, where each proves that it works, and plainly where not."""

import gc
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from tal_study.networks.execution import overlapping, vetting
from tal_study.settings.config import RunConfig
from tal_study.training import cuda_graph
from tal_study.training.agreement import disagreement
from tal_study.training.compile_check import compile_problem
from tal_study.training.python_state import PythonState, undeclared_plugins
from tal_study.training.state import random_state, restore_random
from tal_study.training.step import Step
from tal_study.util.errors import CaptureBroke

WARM_UP_STEPS = 3  # real steps, in which cuDNN picks its kernels and the compiler runs


@dataclass
class Acceleration:
    """What a trial may still try, and why it gave up the rest."""

    compile: bool = False
    capture: cuda_graph.Capture | None = None
    streams: bool = True
    fallbacks: list[str] = field(default_factory=list)
    captured_phases: int = 0

    @classmethod
    def default(cls, config: RunConfig, device: torch.device) -> "Acceleration":
        on_gpu = device.type == "cuda"
        return cls(
            compile=on_gpu if config.compile is None else config.compile,
            capture=cuda_graph.capture_cuda_graph if on_gpu and config.cuda_graph else None,
        )

    def stop_compiling(self, reason: str) -> None:
        self.compile = False
        self.fallbacks.append(f"not compiled: {reason}")

    def stop_capturing(self, reason: str) -> None:
        self.capture = None
        self.fallbacks.append(f"no CUDA graph: {reason}")


class Snapshot:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.names = step.names
        self.tensors = [tensor.clone() for tensor in step.state()]
        self.random = random_state(step.images.device)

    @torch.no_grad()
    def restore(self) -> None:
        if not self.names:  # taken before the first step, which is what sizes the totals
            self.step.names, self.step.totals = [], self.tensors[-1]
        for tensor, saved in zip(self.step.state(), self.tensors, strict=True):
            tensor.copy_(saved)
        self.step.method.zero_grad()
        restore_random(self.random, self.step.images.device)


class AcceleratedStep:
    """Full batches take the fastest proven path. The short last batch has another shape and runs plainly."""

    def __init__(self, step: Step, acceleration: Acceleration) -> None:
        self.step, self.acceleration, self.device = step, acceleration, step.images.device
        self.full_steps = 0
        self.replay: cuda_graph.Work | None = None
        if acceleration.capture and (plugins := undeclared_plugins(step.method)):
            acceleration.stop_capturing(f"`graph_safe = True` is not declared by {', '.join(plugins)}")

    def __call__(self, rows: Tensor, draws: Tensor) -> None:
        is_full = len(rows) == self.step.config.batch_size
        if self.replay and is_full:
            self.rows.copy_(rows)
            self.draws.copy_(draws)
            self.replay()
        elif self.replay or (is_full and self.acceleration.capture and self.full_steps <= WARM_UP_STEPS):
            self._beside_graph(rows, draws)
        else:
            self._launch(rows, draws)
        self.full_steps += is_full

    def _launch(self, rows: Tensor, draws: Tensor) -> None:
        """A step without a graph."""
        compiled = self.acceleration.compile and len(rows) == self.step.config.batch_size
        with overlapping(self.acceleration.streams):
            if compiled and self.full_steps == 0:
                self._try_compiled(rows, draws)
            else:
                self.step(rows, draws, compiled)

    def _try_compiled(self, rows: Tensor, draws: Tensor) -> None:
        before = Snapshot(self.step)
        try:
            with vetting(self._may_compile):
                return self.step(rows, draws, compiled=True)
        except Exception as error:  # such as a second derivative; a fault of the step's own recurs below
            self.acceleration.stop_compiling(_brief(error))
        before.restore()
        self.step(rows, draws)

    def _may_compile(self, stages: nn.Module, maps: Tensor) -> bool:
        if self.acceleration.compile:
            try:
                problem = compile_problem(stages, maps, self.step.config.precision)
            except Exception as error:  # such as no C++ compiler or Triton
                problem = _brief(error)
            if problem:
                self.acceleration.stop_compiling(problem)
        return self.acceleration.compile

    def _beside_graph(self, rows: Tensor, draws: Tensor) -> None:
        """A graph and each stream keep memory of their own, so a step that runs out is taken again without them."""
        before = None
        try:
            before = Snapshot(self.step)
            if self.replay:
                return self._launch(rows, draws)
            with cuda_graph.on_capture_stream(self.device):
                if self.full_steps == WARM_UP_STEPS:
                    return self._try_captured(rows, draws, before)
                if self.full_steps == 1:  # the first step may fill caches
                    self.python_state = PythonState(self.step)
                return self._launch(rows, draws)
        except torch.OutOfMemoryError:
            self.replay, self.acceleration.streams = None, False
            self.acceleration.stop_capturing(f"out of memory in phase '{self.step.phase.name}'")
        torch.get_device_module(self.device).synchronize(self.device)
        if before:
            before.restore()
        del before
        gc.collect()
        torch.cuda.empty_cache()
        self._launch(rows, draws)

    def _try_captured(self, rows: Tensor, draws: Tensor, before: Snapshot) -> None:
        """Eager steps come first, while the graph holds no memory. An eager result always stands."""
        self.rows, self.draws = rows.clone(), draws.clone()
        if changed := self.python_state.first_change(PythonState(self.step)):
            self._skip_phase(f"a step changes {changed}, which a graph would freeze")
            return self._step_again()
        repeat = self._rehearse(before)
        before.restore()
        self._step_again()
        if repeat is None:
            return
        eager = Snapshot(self.step)
        replay = self._capture_and_replay(before)
        excess = disagreement(
            self.step.state(), eager.tensors, repeat.tensors, self.step.config.precision, before.tensors
        )
        eager.restore()
        if excess > 1:
            return self._skip_phase("its first replay differed from an eager step")
        self.replay = replay
        self.acceleration.captured_phases += 1

    def _step_again(self) -> None:
        self._launch(self.rows, self.draws)

    def _rehearse(self, before: Snapshot) -> Snapshot | None:
        """The state after an eager step, unless the step does what would break a capture."""
        try:
            with cuda_graph.RefusingHostReads():
                self.step(self.rows, self.draws)
            before.restore()
            with cuda_graph.refusing_to_wait(self.device):
                self._step_again()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a fault of the step's own recurs in the real one
            self._skip_phase(_brief(error))
            return None
        return Snapshot(self.step)

    def _capture_and_replay(self, before: Snapshot) -> cuda_graph.Work:
        assert self.acceleration.capture is not None
        try:
            replay = self.acceleration.capture(self._step_again)
            before.restore()
            replay()
        except torch.OutOfMemoryError:
            raise  # the capture was ended in order: failing to end it would have raised another error
        except Exception as error:
            cause = _brief(error.__context__ or error)
            raise CaptureBroke(f"the CUDA graph of phase '{self.step.phase.name}' failed ({cause})") from error
        return replay

    def _skip_phase(self, reason: str) -> None:
        """The next phase tries again."""
        fallback = f"no CUDA graph in phase '{self.step.phase.name}': {reason}"
        if fallback not in self.acceleration.fallbacks:
            self.acceleration.fallbacks.append(fallback)


def _brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
