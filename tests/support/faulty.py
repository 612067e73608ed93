"""Losses that go wrong in the ways that real trials do."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn import functional as F

from tal_study import Criterion
from tal_study.util.errors import CaptureBroke


class Fault(Criterion):
    """Goes wrong in task `task`: for as long as the file `trigger` exists, or always if none is named."""

    @dataclass(frozen=True)
    class Options:
        kind: str = "none"
        task: int = 2
        trigger: str = ""
        cards: tuple[str, ...] = ()

    def begin_task(self, task):
        is_triggered = not self.options.trigger or Path(self.options.trigger).exists()
        self.kind = self.options.kind if task.index + 1 == self.options.task and is_triggered else "none"

    def forward(self, logits, labels):
        if self.kind == "memory":
            raise torch.OutOfMemoryError("CUDA out of memory")
        if self.kind == "log":  # so that the worker cannot record its own failure
            for log in Path(self.options.trigger).parent.glob("out/trials/*/log.txt"):
                if '"log"' in log.with_name("trial.json").read_text():
                    log.unlink()
                    log.symlink_to("gone/log.txt")
        if self.kind == "card" and os.environ["CUDA_VISIBLE_DEVICES"] in self.options.cards:
            raise torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered")
        if self.kind == "graph":
            Path(self.options.trigger).unlink()
            raise CaptureBroke("the capture failed")
        if self.kind == "exit":
            sys.exit()
        if self.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        while self.kind == "wait" and Path(self.options.trigger).exists():
            time.sleep(0.05)
        return F.cross_entropy(logits, labels) * (torch.nan if self.kind == "nan" else 1)
