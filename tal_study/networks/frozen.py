"""Frozen copies of networks."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

# While a step runs, it may know a frozen network's outputs without running it.
look_up: ContextVar[Callable[[nn.Module, Tensor], Any] | None] = ContextVar("look_up", default=None)


class Frozen:
    """A snapshot of a module in eval mode, with BatchNorm folded into its convolutions.

    It is not a module, so it is never trained, counted or checkpointed: take it at the start of the task that
    needs it. Gradients still pass through it to an input that wants them.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = deepcopy(module).eval()
        for parent in list(self.module.modules()):
            if type(parent) is nn.Sequential:
                for index, (conv, norm) in enumerate(pairwise(list(parent))):
                    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                        parent[index], parent[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
        self.module.requires_grad_(False).to(memory_format=torch.channels_last)

    def __call__(self, inputs: Tensor) -> Any:
        outputs_of = look_up.get()
        return self.module(inputs) if outputs_of is None else outputs_of(self.module, inputs)
