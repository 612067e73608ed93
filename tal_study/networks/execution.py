"""How the convolutional parts of a network run: precision, compilation and CUDA streams."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tal_study.settings.config import Precision

Vet = Callable[[nn.Module, Tensor], bool]
_mode: ContextVar[tuple[Precision, bool]] = ContextVar("mode", default=("fp32", False))
_vet: ContextVar[Vet | None] = ContextVar("vet", default=None)
_overlaps: ContextVar[bool] = ContextVar("overlaps", default=True)
_BRANCH_STREAMS = 8
# The relative gap that two ways of computing the same thing may leave. GPU kernels do not repeat bit for bit.
ROUNDING = {"fp32": 0.01, "bf16": 0.05}


@contextmanager
def _holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def executing(precision: Precision, compiled: bool = False) -> AbstractContextManager[None]:
    return _holding(_mode, (precision, compiled))


def vetting(vet: Vet) -> AbstractContextManager[None]:
    """Stages run compiled only if `vet`, given them and their input, allows it."""
    return _holding(_vet, vet)


def overlapping(allowed: bool) -> AbstractContextManager[None]:
    """Whether `run_together` may use streams."""
    return _holding(_overlaps, allowed)


def run_stages(stages: nn.Module, maps: Tensor) -> Tensor:
    """Only these calls are compiled or run in bf16: heads change shape with each task, and losses need fp32."""
    (precision, compiled), vet = _mode.get(), _vet.get()
    compiled = compiled and not isinstance(stages, nn.Identity) and (vet is None or vet(stages, maps))
    return call_stages(stages, maps, precision, compiled)


def call_stages(stages: nn.Module, maps: Tensor, precision: Precision, compiled: bool) -> Tensor:
    call = _compiled_call() if compiled else _call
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
    # Dropout draws eager's random numbers, or the two could not be compared.
    return torch.compile(_call, dynamic=False, options={"fallback_random": True})


def run_together(branches: Sequence[Callable[[Tensor], Tensor]], inputs: Tensor) -> list[Tensor]:
    """Each branch on the same input. On a GPU they overlap, since one small network cannot fill it."""
    if not inputs.is_cuda or len(branches) < 2 or not _overlaps.get():
        return [branch(inputs) for branch in branches]
    main = torch.cuda.current_stream(inputs.device)
    streams = _streams(inputs.device)[: len(branches)]
    for stream in streams:
        stream.wait_stream(main)
    outputs = []
    try:
        for index, branch in enumerate(branches):
            with torch.cuda.stream(streams[index % len(streams)]):
                outputs.append(branch(inputs))
    finally:  # a capture that runs out of memory can be ended only once its streams are joined
        for stream in streams:
            main.wait_stream(stream)
    return outputs


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(_BRANCH_STREAMS)]
