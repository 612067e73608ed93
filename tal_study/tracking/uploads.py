"""Artifacts go after everything else, and fail apart from it: they often live in another store."""

import time
from collections.abc import Callable
from itertools import takewhile

from tal_study.tracking.records import UPLOADED, Files, Store, in_batches

_MOST_WASTED_S = 10


class Uploads:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.waiting: dict[str, tuple[Callable[[], Files], str]] = {}

    def add(self, run_id: str, files: Callable[[], Files], version: str) -> None:
        self.waiting[run_id] = files, version

    def send(self, until: Callable[[], bool]) -> Exception | None:
        """Try each run once, unless failures take long. Returns the last of them."""
        failure, wasted = None, 0.0

        def send_one(run_id: str) -> None:
            nonlocal failure, wasted
            started = time.monotonic()
            files, version = self.waiting.pop(run_id)
            try:
                self.store.upload(run_id, files())
            except Exception as error:
                self.add(run_id, files, version)  # at the back, so that it holds no other run up
                failure, wasted = error, wasted + time.monotonic() - started
            else:
                self.store.log(run_id, (), {}, {UPLOADED: version})

        queue = takewhile(lambda _: wasted < _MOST_WASTED_S and not until(), list(self.waiting))
        in_batches(self.store, queue, send_one)
        return failure
