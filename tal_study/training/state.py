"""Copy and put back what training changes, in forms that `torch.load(weights_only=True)` reads."""

import io
import random
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from torch import Tensor, nn

from tal_study.data.stream import Task


def module_state(root: nn.Module) -> dict[str, dict[str, Any]]:
    """More than a state dict: buffers that are not persistent, and tensors and numbers held as plain attributes."""
    state = {}
    for path, module in root.named_modules():
        own = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False), vars(module).items())
        state[path] = {
            name: value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
            for name, value in own
            if isinstance(value, Tensor) or type(value) in (bool, int, float)
        }
    return state


@torch.no_grad()
def restore_module(root: nn.Module, state: dict[str, dict[str, Any]], device: torch.device) -> None:
    for path, entries in state.items():
        module = root.get_submodule(path)
        # Numbers first, since setting one may rescale a tensor, as TAL's `lam` does.
        for name, saved in sorted(entries.items(), key=lambda entry: isinstance(entry[1], Tensor)):
            current = getattr(module, name, None)
            if not isinstance(saved, Tensor):
                setattr(module, name, saved)
            elif isinstance(current, Tensor) and (current.shape, current.dtype) == (saved.shape, saved.dtype):
                current.copy_(saved)
            else:
                setattr(module, name, saved.to(device, copy=True))


def regrow(
    method: nn.Module, tasks: list[Task], begin: Callable[[Task], Iterable[Any]], weights: dict[str, Any]
) -> None:
    """Take a new method through `tasks` without training, so that it has the stored shapes, and load `weights`."""
    for task in tasks:
        if task is tasks[-1]:
            # The last task's frozen copies may serve in `forward`, so they must be of trained weights.
            shapes = {key: getattr(value, "shape", None) for key, value in method.state_dict().items()}
            fitting = {key: value for key, value in weights.items() if shapes.get(key) == getattr(value, "shape", ())}
            method.load_state_dict(fitting, strict=False)
        for _ in begin(task):
            pass
    method.load_state_dict(weights)


def read_state(content: bytes) -> dict[str, Any] | None:
    """None if it is damaged. `torch.load` alone does not look at the checksums."""
    try:
        if ZipFile(io.BytesIO(content)).testzip() is None:
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception:  # damage takes many forms
        pass
    return None


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def random_state(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def restore_random(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if device.type == "cuda" and state["cuda"] is not None:
        torch.cuda.set_rng_state(state["cuda"], device)
