"""Repeat a job on a thread while the main one works."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SHARE_OF_TIME = 0.1
_LONGEST_PAUSE_S = 30


@contextmanager
def repeating(job: Callable[[], None], seconds: float) -> Iterator[None]:
    """A slow job is repeated less often. An interrupt does not wait for it."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            started = time.monotonic()
            with suppress(OSError):  # shared storage comes and goes; the main thread reports what matters
                job()
            stop.wait(min(max(seconds, (time.monotonic() - started) / _SHARE_OF_TIME), _LONGEST_PAUSE_S))

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
    thread.join()
