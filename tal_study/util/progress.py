"""A progress bar that needs no library."""

import sys
import time

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """A bar on a terminal. A log gets a line now and then."""

    def __init__(self, title: str, count: int) -> None:
        self.title, self.count, self.done = title, count, 0
        self.started = self.logged = time.monotonic()

    def advance(self, more: int) -> None:
        self.done, now = self.done + more, time.monotonic()
        self.count = max(self.count, self.done)
        bar, left = "#" * (30 * self.done // self.count), (now - self.started) * (self.count - self.done) / self.done
        line = f"{self.title} [{bar:30}] {self.done}/{self.count}, {left:.0f} s left"
        if sys.stderr.isatty():
            print(f"\r\033[K{line if self.done < self.count else ''}", end="", file=sys.stderr, flush=True)
        elif now - self.logged >= _SECONDS_BETWEEN_LINES:
            self.logged = now
            print(line, file=sys.stderr, flush=True)
