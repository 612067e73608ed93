"""Hand trials to workers, and decide what follows an attempt: a result, another attempt, or a stop."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from uuid import uuid4

from tal_study.data.shelf import Entry
from tal_study.trials.planner import Trial
from tal_study.tuning.desk import Attempt, Desk
from tal_study.tuning.queue import TrialQueue
from tal_study.util.wording import capped

_RETRIES = 3  # in a row without a new checkpoint


class Dispatcher:
    def __init__(
        self, queue: TrialQueue, desk: Desk, entries: Callable[[Trial], list[Entry]], warn: Callable[[str], None]
    ) -> None:
        self.queue, self.desk, self.entries, self.warn = queue, desk, entries, warn
        self._lost: Counter[str] = Counter()
        self._named: set[str] = set()

    @property
    def is_over(self) -> bool:
        """Any attempt may yet come back, so nothing is over while one is out."""
        return not (self.queue.waiting or self.queue.active)

    def hand_out(self) -> str:
        trial, name = self.queue.take(), uuid4().hex
        self.desk.expect(name, trial, self.entries(trial))
        return name

    def take_back(self, name: str, worker_error: str | None = None) -> None:
        try:
            with self.desk.lock:
                was_parked = name in self.desk.parked
                self.desk.parked.discard(name)
                attempt = self.desk.withdraw(name)
            if attempt and was_parked:
                self.queue.put_back(attempt.trial)
            elif attempt:
                self._judge(attempt, worker_error)
        except Exception as own:  # Tune would take it for the trial's, and report the trial again
            self.desk.error = self.desk.error or own

    def review(self, slots: int) -> None:
        """Take trials away from workers in barred places. Stop the study if no other place is left."""
        desk = self.desk
        with desk.lock:
            for attempt in filter(None, map(desk.withdraw, desk.parked)):
                self.queue.put_back(attempt.trial)
            reasons = {place: f"{place}: {why}" for place, why in desk.barred.items()}
        if desk.parked and len(desk.parked) >= slots:
            desk.error = desk.error or OSError(f"no worker can train. {' '.join(capped(list(reasons.values()), 4))}")
        for place in reasons.keys() - self._named:
            self.warn(f"No more trials go to {reasons[place]}")
        self._named.update(reasons)

    def _judge(self, attempt: Attempt, worker_error: str | None) -> None:
        trial, ended = attempt.trial, attempt.ended
        if ended and ended.blame == "graph":
            trial = replace(trial, placement=trial.placement | {"cuda_graph": False})
        error = f"on {attempt.place}, {ended.details['error']}" if ended and ended.blame != "trial" else worker_error
        lost = 0 if attempt.has_saved else self._lost[trial.id]
        if error and (lost < _RETRIES or self.desk.error):
            self._lost[trial.id] = lost + 1
            self.queue.put_back(trial)
        else:
            self.queue.settle(trial.id, error)
