"""Copy and put back what training changes, in forms that `torch.load(weights_only=True)` reads."""

import random
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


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
