"""The terminal's view of a running study."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from tal_study.storage.status import duration, work_left
from tal_study.tuning.queue import TrialQueue
from tal_study.util.background import repeating

_SHOWN_TRIALS = 8
_PLAIN_LINE_EVERY_S = 300


class _Progress:
    def __init__(self, queue: TrialQueue, slots: int, live: Live) -> None:
        self.queue, self.slots, self.live = queue, slots, live
        self.started = self.printed = time.monotonic()
        self.announced = 0

    def refresh(self) -> None:
        queue = self.queue
        newly_settled = queue.settled[self.announced :]
        self.announced += len(newly_settled)
        trials = [queue.stored(trial_id) for trial_id in list(queue.planned)]
        running = [trial for trial in trials if trial.id in queue.active and trial.running]
        total, left = len(trials) + queue.schedule.to_come, len(queue.waiting) + len(queue.active)
        over = len(trials) - left
        work = work_left(trials, queue.schedule.to_come)
        remaining = "?" if work is None else duration(work / max(1, min(self.slots, total - over)))
        summary = f"{over}/{total} trials, {duration(time.monotonic() - self.started)} so far, {remaining} left"

        for trial in map(queue.stored, newly_settled):
            if trial.status not in ("done", "stopped") or not self.live.console.is_terminal:
                self._print(f"{trial.status}: {trial.name}: {trial.result.get('error', summary)}")
        if self.live.console.is_terminal:
            lines = (Text(f"{trial.progress():5.0%}  {trial.name}", no_wrap=True) for trial in running[:_SHOWN_TRIALS])
            bar = ProgressBar(total, over + sum(trial.progress() for trial in running), width=60)
            self.live.update(Group(Text(summary), *lines, bar), refresh=True)
        elif time.monotonic() - self.printed > _PLAIN_LINE_EVERY_S:
            self._print(summary)

    def _print(self, line: str) -> None:
        self.live.console.print(Text(line), soft_wrap=True)
        self.printed = time.monotonic()


@contextmanager
def showing_progress(queue: TrialQueue, slots: int) -> Iterator[None]:
    """One live display on a terminal; a line per trial in a log file or a notebook."""
    console = Console(force_jupyter=False)
    with Live(console=console, auto_refresh=False, transient=True) as live:
        progress = _Progress(queue, slots, live)
        with repeating(progress.refresh, 1):
            yield
        progress.refresh()
