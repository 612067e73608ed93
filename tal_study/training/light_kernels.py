"""NumPy's calls in place of torch's, for small operations that IEEE 754 makes both round alike.

Between two matrix products torch's dispatcher falls out of the CPU's cache, and then adding two short vectors takes it
ten times as long as NumPy. A tape is compared with torch's own step before it is used.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

_BINARY: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "ne": np.not_equal}
_TYPES = (torch.float32, torch.int64, torch.bool)


def light_kernel(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Callable[[], Any] | None:
    """What writes the result of torch's operation `name` into `result` again, if NumPy can."""
    tensors = [value for value in (result, *args) if isinstance(value, Tensor)]
    if not isinstance(result, Tensor) or any(tensor.dtype not in _TYPES for tensor in tensors):
        return None
    name, out = name.removesuffix("_"), result.numpy()
    if name in ("zeros_like", "ones_like"):
        return partial(out.fill, name == "ones_like")
    if name == "stack" and len(args[0]) == 1:
        return partial(np.copyto, out, args[0][0].numpy().reshape(out.shape)) if out.size == 1 else None
    if not (args and isinstance(args[0], Tensor)):
        return None
    first = args[0].numpy()
    if name == "_to_copy" and first.dtype == bool:
        return partial(np.copyto, out, first)
    if name == "index_select" and first.flags.c_contiguous and first.ndim and args[2].dim() == 1:
        # Only `raise` would buffer the output. The eager steps have checked the same kind of index.
        return partial(first.take, args[2].numpy(), args[1], out, "clip")
    rest = [_operand(value, first.dtype) for value in args[1:]]
    if kwargs or any(operand is NotImplemented for operand in rest):
        return None
    if name in _BINARY and len(rest) == 1:
        return partial(_BINARY[name], first, rest[0], out)
    if name == "div" and len(rest) == 1 and isinstance(args[1], Tensor) and first.dtype == np.float32:
        return partial(np.divide, first, rest[0], out)
    if name == "rsub" and len(rest) == 1:
        return partial(np.subtract, rest[0], first, out)
    if name == "clamp":
        low, high = [*rest, None][:2]
        if (low is None) != (high is None):
            return (
                partial(np.maximum, first, low, out=out) if high is None else partial(np.minimum, first, high, out=out)
            )
    return None


def _operand(value: Any, dtype: np.dtype) -> Any:
    """NotImplemented where the two libraries might promote types differently."""
    if isinstance(value, Tensor):
        return value.numpy() if value.numpy().dtype == dtype else NotImplemented
    if (type(value) is int and dtype != np.bool_) or (type(value) is float and dtype == np.float32):
        return np.array(value, dtype)
    return None if value is None else NotImplemented
