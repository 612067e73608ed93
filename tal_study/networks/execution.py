"""How the convolutional parts of a network run: precision, compilation and CUDA streams."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor, nn

from tal_study.settings.config import Precision

_mode: ContextVar[tuple[Precision, bool]] = ContextVar("mode", default=("fp32", False))
_BRANCH_STREAMS = 8
# The relative gap that two ways of computing the same thing may leave. GPU kernels do not repeat bit for bit.
ROUNDING = {"fp32": 0.01, "bf16": 0.05}


@contextmanager
def executing(precision: Precision, compiled: bool = False) -> Iterator[None]:
    token = _mode.set((precision, compiled))
    try:
        yield
    finally:
        _mode.reset(token)


def run_stages(stages: nn.Module, maps: Tensor) -> Tensor:
    """Only these calls are compiled or run in bf16: heads change shape with each task, and losses need fp32."""
    precision, compiled = _mode.get()
    call = _compiled_call() if compiled and not isinstance(stages, nn.Identity) else _call
    if precision == "fp32":
        return call(stages, maps)
    # Autocast's weight cache would keep stale copies inside a CUDA graph.
    with torch.autocast(maps.device.type, torch.bfloat16, cache_enabled=False):
        return call(stages, maps)


def _call(stages: nn.Module, maps: Tensor) -> Tensor:
    return stages(maps)


@cache
def _compiled_call() -> Callable[[nn.Module, Tensor], Tensor]:
    # Weights are inputs of the compiled code, so one compilation serves every copy of a backbone,
    # and later trials on the node load it from PyTorch's cache on disk.
    return torch.compile(_call, dynamic=False)


def run_together(branches: Sequence[Callable[[Tensor], Tensor]], inputs: Tensor) -> list[Tensor]:
    """Each branch on the same input. On a GPU they overlap, since one small network cannot fill it."""
    if not inputs.is_cuda or len(branches) < 2:
        return [branch(inputs) for branch in branches]
    main = torch.cuda.current_stream(inputs.device)
    streams = _streams(inputs.device)[: len(branches)]
    for stream in streams:
        stream.wait_stream(main)
    outputs = []
    for index, branch in enumerate(branches):
        with torch.cuda.stream(streams[index % len(streams)]):
            outputs.append(branch(inputs))
    for stream in streams:
        main.wait_stream(stream)
    return outputs


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(_BRANCH_STREAMS)]
