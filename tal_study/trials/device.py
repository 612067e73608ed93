"""The device that a trial runs on: choosing it, proving that it works, and what the trial used of it."""

import os
import platform
import time
from functools import cache
from importlib.metadata import version
from typing import Any

import torch
from torch.nn import functional as F

from tal_study import __version__
from tal_study.util import machine
from tal_study.util.errors import InputError

CARD_REMEDY = "Install a build of PyTorch that suits the card and its driver, or set device=cpu."


def choose_device(name: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"device: {name} is asked for, but PyTorch sees {torch.cuda.device_count()} GPUs here")
        if problem := card_problem(device):
            raise InputError(f"device: {problem} {CARD_REMEDY}")
    return device


def card_problem(device: torch.device) -> str | None:
    """A card can be listed and still be unusable: its driver is too old, or PyTorch has no kernels for it."""
    try:
        ones = torch.ones(2, 8, 3, 3, device=device)
        total = F.conv2d(ones, ones).sum().item()
    except Exception as error:
        return f"a small convolution fails on {device}: {str(error).strip().partition(chr(10))[0][:300]}."
    return None if abs(total - 4 * 72) < 1 else f"a small convolution gives a wrong result on {device}."


def cards_problem() -> str | None:
    """Why no card of this machine works. One bad card among good ones is set aside when a trial meets it."""
    if not torch.cuda.device_count():
        return f"Ray says that it has a GPU, but PyTorch there finds none. {CARD_REMEDY}"
    problems = [card_problem(torch.device("cuda", index)) for index in range(torch.cuda.device_count())]
    return f"{problems[0]} {CARD_REMEDY}" if all(problems) else None


def is_card_fault(error: BaseException) -> bool:
    """An assertion on the device is the trial's own doing, such as a label out of range."""
    is_cuda = isinstance(error, torch.AcceleratorError) or str(error).startswith(("CUDA error", "cuDNN error"))
    return is_cuda and "device-side assert" not in str(error)


def keep_to_share(cpus: float, gpus: float, device: torch.device) -> None:
    """Ray only counts what it allots. Nothing but this holds a trial to it."""
    threads = max(1, int(cpus))
    torch.set_num_threads(threads)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)  # read when the compiler is first imported
    if device.type == "cuda" and gpus < 1:
        torch.cuda.set_per_process_memory_fraction(gpus)


def take_device(device: torch.device) -> dict[str, Any]:
    """Get this process ready for a trial, and describe it."""
    machine.keep_freed_memory()
    machine.reset_peak_memory()
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        torch.cuda.reset_peak_memory_stats()
        torch.backends.cudnn.benchmark = True
    return {
        "started": time.time(),
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"cpu ({platform.machine()})",
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "threads": torch.get_num_threads(),
        "host": platform.node(),
        "pid": os.getpid(),
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "pillow")}
    return {"tal_study": __version__, "python": platform.python_version(), **libraries}


def peak_memory(device: torch.device) -> dict[str, float]:
    """In MiB, since `take_device`."""
    peaks = {"peak_host_mb": machine.peak_memory_mb()}
    return peaks | ({"peak_gpu_mb": torch.cuda.max_memory_reserved() / 2**20} if device.type == "cuda" else {})
