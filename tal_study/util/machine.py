"""What this process may use of its machine, and what it has used."""

import ctypes
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def available_cpus() -> int:
    """The smallest of the affinity mask, SLURM's allocation and the container's quota."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if slurm.isdigit():
        limits.append(int(slurm))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(int(quota) // int(period))
    return max(1, min(limits))


def keep_freed_memory() -> None:
    """Have glibc keep freed activations; otherwise every step faults its pages in again."""
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_THRESHOLD, 2**25)


def reset_peak_memory() -> None:
    """Start the peak afresh, so that a reused worker reports this trial's. Linux only."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # what the last trial freed, and glibc kept
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory_mb() -> float:
    if sys.platform == "linux":
        # Unlike getrusage, this does not start from the size of the parent process.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
