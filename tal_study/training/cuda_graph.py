"""Capture work as a CUDA graph, and find beforehand what would break the capture."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Work = Callable[[], None]
Capture = Callable[[Work], Work]  # gives what replays the work


@cache
def _capture_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).Stream(device)


@contextmanager
def on_capture_stream(device: torch.device) -> Iterator[None]:
    """Warm-up belongs on it too: libraries set up workspaces per stream, which a capture may not do."""
    backend, side = torch.get_device_module(device), _capture_stream(device)
    main = backend.current_stream(device)
    side.wait_stream(main)
    with backend.stream(side):
        yield
    main.wait_stream(side)  # not after an error, when the stream may be left capturing


def capture_cuda_graph(work: Work) -> Work:
    """On the current stream, which must not be the default one."""
    gc.collect()  # freeing an earlier phase's graph during this capture would break it
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
        work()
    return graph.replay


def refuse_host_read(func: Any, args: Any, kwargs: Any) -> None:
    if func is torch.ops.aten.index.Tensor:
        reads = any(isinstance(index, Tensor) and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    else:
        is_unsized = torch.Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None
        reads = is_unsized or torch.Tag.data_dependent_output in func.tags
    if reads:
        raise RuntimeError(f"{func} reads a tensor on the host")


class RefusingHostReads(TorchDispatchMode):
    """Raises at an operation whose result, or its shape, the host must wait for. It sees only uncompiled code."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        refuse_host_read(func, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def refusing_to_wait(device: torch.device) -> Iterator[None]:
    """CUDA's own check, which also sees copies between host and device, and waits inside an operation."""
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
