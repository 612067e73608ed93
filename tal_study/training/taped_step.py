"""Run a small step from a tape, once a replay has given the eager step's result bit for bit."""

from contextlib import suppress

import torch
from torch import Tensor

from tal_study.training import tape
from tal_study.training.accelerate import Snapshot
from tal_study.training.cuda_graph import Work
from tal_study.training.python_state import PythonState, undeclared_plugins
from tal_study.training.step import Step

_FEWEST_STEPS = 200  # for which recording and proving a tape pay


def suits_tape(step: Step, steps: int) -> bool:
    """Only on cached features: a backbone's step is bound by arithmetic, and a tape would keep all its activations."""
    is_small = step.images.is_cpu and step.images.is_floating_point()
    return is_small and step.config.cuda_graph and steps >= _FEWEST_STEPS and not undeclared_plugins(step.method)


class TapedStep:
    """The first full batch fills caches, the second is recorded, and the third proves the tape on other rows."""

    def __init__(self, step: Step) -> None:
        self.step, self.size = step, min(step.config.batch_size, len(step.images))
        self.full_steps = 0
        self.replay: Work | None = None
        self._unproven: Work | None = None

    def __call__(self, rows: Tensor, draws: Tensor) -> None:
        if rows.shape[0] != self.size:
            return self.step(rows, draws)
        self.full_steps += 1
        if self.replay:
            self._play(self.replay, rows, draws)
        elif self.full_steps == 2:
            self._record(rows, draws)
        elif self.full_steps == 3 and self._unproven:
            self._prove(self._unproven, rows, draws)
        else:
            self.step(rows, draws)

    def _play(self, replay: Work, rows: Tensor, draws: Tensor) -> None:
        self.rows.copy_(rows)
        if self.step.pipeline.widths:
            self.draws.copy_(draws)
        replay()

    def _record(self, rows: Tensor, draws: Tensor) -> None:
        self.rows, self.draws = rows.clone(), draws.clone()
        before, python_state = Snapshot(self.step), PythonState(self.step)
        try:
            recorded = tape.record(lambda: self.step(self.rows, self.draws))
        except RuntimeError:  # a fault of the step's own recurs below
            before.restore()
            return self.step(rows, draws)
        if python_state.first_change(PythonState(self.step)) is None:
            self._unproven = recorded

    def _prove(self, replay: Work, rows: Tensor, draws: Tensor) -> None:
        before, replayed, self._unproven = Snapshot(self.step), None, None
        with suppress(RuntimeError):
            self._play(replay, rows, draws)
            replayed = Snapshot(self.step)
        before.restore()
        self.step(rows, draws)
        if replayed and all(map(torch.equal, replayed.tensors, self.step.state())):
            self.replay = replay
