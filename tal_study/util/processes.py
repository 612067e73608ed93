"""End the helper processes that a command has started."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def descendants(pid: int | None = None) -> set[psutil.Process]:
    with suppress(psutil.Error):
        return set(psutil.Process(pid).children(recursive=True))
    return set()


def kill_all(processes: Iterable[psutil.Process]) -> None:
    """psutil spares a process that has since been given the same id."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
