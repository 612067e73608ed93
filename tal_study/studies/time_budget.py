"""`search.hours`: how many candidates there is time for."""

import time

from tal_study.storage.search_record import SearchRecord

_MARGIN = 1.2  # later tasks hold more exemplars, and the last trials leave workers idle


class TimeBudget:
    """It runs on over interruptions. The count at which it ran out is stored, and only more hours raise it."""

    def __init__(self, hours: float, stored: SearchRecord | None, seconds_so_far: float) -> None:
        self.hours, self._started = hours, time.monotonic()
        self._before = stored.seconds if stored and stored.seconds is not None else seconds_so_far
        self.ran_out_at = stored.ran_out_at if stored and (stored.hours or 0) >= hours else None

    @property
    def seconds(self) -> float:
        return self._before + time.monotonic() - self._started

    def allows(self, index: int, tasks_trained: int, tasks_left: float) -> bool:
        """`tasks_left` includes the confirmation, and takes candidate `index` to be the last."""
        is_late = tasks_trained and self.seconds * (1 + _MARGIN * tasks_left / tasks_trained) > 3600 * self.hours
        if self.ran_out_at is None and is_late:
            self.ran_out_at = index
        return self.ran_out_at is None or index < self.ran_out_at
