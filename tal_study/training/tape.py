"""The CPU's counterpart of a CUDA graph: record a step's kernels once, then call them again on the same memory.

A linear head's step is so small that Python, autograd and allocation take most of its time. A tape has none of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tal_study.training.cuda_graph import Work, refuse_host_read
from tal_study.training.light_kernels import light_kernel


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing here is compiled, and importing the compiler takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise RuntimeError(f"{func} draws random numbers")
        refuse_host_read(func, args, kwargs)
        result = func(*args, **kwargs)
        read, made = _memory((args, kwargs)), _memory(result)
        if torch.Tag.inplace_view in func.tags or (not func._schema.is_mutable and made <= read):
            return result  # a view stays valid, since memory never moves
        args, kwargs, outputs = tree_map_only(Tensor, _alias, (args, kwargs, result))
        if light := light_kernel(func.overloadpacket.__name__, args, kwargs, outputs):
            self.calls.append(light)
        elif func._schema.is_mutable:
            self.calls.append(partial(func._op, *args, **kwargs))
        else:
            self.calls.append(_writing_into(tree_leaves(outputs), func, args, kwargs))
        return result


def _memory(values: Any) -> set[int]:
    return {value.untyped_storage().data_ptr() for value in tree_leaves(values) if isinstance(value, Tensor)}


def _alias(tensor: Tensor) -> Tensor:
    """Another handle on the same memory, which keeps it alive and which autograd does not know."""
    with torch.inference_mode():
        return torch.empty(0, dtype=tensor.dtype).set_(
            tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )


def _writing_into(outputs: list[Tensor], func: Any, args: Any, kwargs: Any) -> Callable[[], Any]:
    """The call of `func`'s own `out=` form, or else of `func` and a copy."""
    inputs = [(argument.name, argument.type) for argument in func._schema.arguments]
    for name in func.overloadpacket.overloads():
        other = getattr(func.overloadpacket, name)
        outs = [argument.name for argument in other._schema.arguments if argument.is_out]
        if len(outs) == len(outputs) and [(a.name, a.type) for a in other._schema.arguments if not a.is_out] == inputs:
            return partial(other._op, *args, **kwargs, **dict(zip(outs, outputs, strict=True)))

    def call() -> None:
        for output, value in zip(outputs, tree_leaves(func(*args, **kwargs)), strict=True):
            output.copy_(value)

    return call


def record(work: Work) -> Work:
    """Do `work`, and return what does it again. Raises RuntimeError for work that a tape cannot hold."""
    with _Recorder() as recorder:
        work()
    calls = recorder.calls

    def replay() -> None:
        with torch.inference_mode(), np.errstate(all="ignore"):  # the loop notices divergence
            for call in calls:
                call()

    return replay
