"""A trial that is killed inside a task ends, bit for bit, as an unbroken one does."""

import json
import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support.training import SHORT, SHORT_CORRECTIONS
from torch.nn.modules.module import register_module_forward_hook

from tal_study import train
from tal_study.training.augment import Pipeline
from tal_study.trials.plugins import BUILT_IN

SETTINGS = SHORT | SHORT_CORRECTIONS | {"epochs": 3, "batch_size": 64, "checkpoint_minutes": 0}
FORGETFUL = """
import random, numpy, torch
from tal_study import Criterion

class Noisy(Criterion):
    def begin_task(self, task):
        self.steps, self.running = 0, torch.zeros(())

    def forward(self, logits, labels):
        self.steps += 1
        self.running = 0.9 * self.running + 0.1 * logits.detach().std()
        scale = 1 + 1 / self.steps + self.running + random.random() + numpy.random.rand() + torch.rand(())
        return torch.nn.functional.cross_entropy(logits / scale, labels)

class Listing(Criterion):
    def begin_task(self, task):
        self.losses = []

    def forward(self, logits, labels):
        self.losses.append(0.0)
        return torch.nn.functional.cross_entropy(logits, labels) * (1 + 1 / len(self.losses))
"""


def lines_of(out):
    return [line for path in Path(out).glob("trials/*/epochs.jsonl") for line in path.read_text().splitlines()]


def kill_after(settings, out, *where):
    """Train in a child that gets SIGKILL in the first step after the epoch at (task, phase, epoch)."""

    def die_there(module, *_):
        if isinstance(module, Pipeline) and (lines := lines_of(out)):
            last = json.loads(lines[-1])
            if (last["task"], last["phase"], last["epoch"]) == where:
                os.kill(os.getpid(), signal.SIGKILL)

    def child():
        register_module_forward_hook(die_there)
        train(settings, out, quiet=True)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    return lines_of(out)


def outcome(trial):
    weights = torch.load(trial.path / "checkpoint.pt", weights_only=True)["method"]
    return (
        [(task["accuracy"], task["per_class"]) for task in trial.tasks],
        [(epoch["task"], epoch["phase"], epoch["epoch"], epoch["losses"]) for epoch in trial.epochs],
        {key: value.numpy().tobytes() for key, value in weights.items()},
        np.load(trial.path / "features.npz")["features"].tobytes(),
    )


@pytest.mark.parametrize("augment", ["flip", pytest.param("crop,brightness", marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", BUILT_IN["method"])
def test_every_method_goes_on_from_inside_each_phase(method, augment):
    settings = SETTINGS | {"method": method, "augment": augment}
    unbroken = train(settings | {"checkpoint_minutes": 10}, "unbroken", quiet=True)
    kept = []
    for phase in dict.fromkeys(epoch["phase"] for epoch in unbroken.epochs if epoch["task"] == 3):
        lines = kill_after(settings, "broken", 3, phase, 1)
        assert lines[: len(kept)] == kept
        kept = lines
    resumed = train(settings, "broken", quiet=True)
    assert resumed.id == unbroken.id
    assert lines_of("broken")[: len(kept)] == kept
    assert outcome(resumed) == outcome(unbroken)
    assert not (resumed.path / "progress.pt").exists()

    # As if killed between the last checkpoint and the files that follow it.
    for name in ("features.npz", "result.json"):
        (resumed.path / name).unlink()
    assert outcome(train(settings, "broken", quiet=True)) == outcome(unbroken)


@pytest.mark.parametrize(("loss", "is_saved"), [("Noisy", True), ("Listing", False)])
def test_a_plug_ins_python_state_is_saved_or_else_its_task_starts_again(loss, is_saved):
    Path("forgetful.py").write_text(FORGETFUL)
    settings = SETTINGS | {"loss": f"forgetful:{loss}"}
    kill_after(settings, "broken", 2, "train", 2)
    assert any(Path("broken").glob("trials/*/progress.pt")) == is_saved
    assert outcome(train(settings, "broken", quiet=True)) == outcome(train(settings, "unbroken", quiet=True))


def test_epochs_after_the_last_checkpoint_are_trained_again_and_listed_once():
    kill_after(SETTINGS, "broken", 2, "train", 1)
    kept = lines_of("broken")
    kill_after(SETTINGS | {"checkpoint_minutes": 10}, "broken", 2, "train", 2)
    resumed = train(SETTINGS, "broken", quiet=True)
    assert lines_of("broken")[: len(kept)] == kept
    assert outcome(resumed) == outcome(train(SETTINGS, "unbroken", quiet=True))
