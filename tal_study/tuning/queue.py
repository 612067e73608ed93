"""Which trial runs next, and what is known of each planned one."""

from collections import deque
from dataclasses import replace

from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import ENDED, RESULT, StoredTrial
from tal_study.studies.schedule import Schedule
from tal_study.trials.planner import Trial
from tal_study.trials.recorder import record_failure


class TrialQueue:
    def __init__(self, schedule: Schedule, folder: StudyFolder) -> None:
        self.schedule, self.folder = schedule, folder
        self.planned: dict[str, None] = {}  # in order
        self.waiting: deque[Trial] = deque()
        self.active: set[str] = set()
        self.settled: list[str] = []  # by this run, in the order in which they ended
        self._out: set[str] = set()  # waiting or active
        self._failed: set[str] = set()
        self._requests_seen = 0
        self._stored: dict[str, StoredTrial] = {}

    def stored(self, trial_id: str) -> StoredTrial:
        """Read afresh only for a trial that is with a worker."""
        if trial_id in self.active:
            return self.folder.trial(trial_id)
        if trial_id not in self._stored:
            self._stored[trial_id] = self.folder.trial(trial_id)
        return self._stored[trial_id]

    def refill(self) -> None:
        self.schedule.advance(self.stored)
        self.schedule.save()
        for trial_id in self.schedule.requests[self._requests_seen :]:
            if trial_id not in self.planned:
                self.folder.add(self.schedule.trials[trial_id].plan)
                self.planned[trial_id] = None
            self._queue_if_due(trial_id)
        self._requests_seen = len(self.schedule.requests)

    def is_due(self, trial_id: str) -> bool:
        stored, until = self.stored(trial_id), self.schedule.until[trial_id]
        is_far_enough = stored.status == "stopped" and until is not None and len(stored.tasks) >= until
        return not (stored.status in ENDED or is_far_enough or trial_id in self.schedule.given_up)

    def _queue_if_due(self, trial_id: str) -> None:
        if trial_id not in self._out and self.is_due(trial_id):
            if self.stored(trial_id).status == "stopped":  # from now on it is waiting
                (self._stored.pop(trial_id).path / RESULT).unlink(missing_ok=True)
            self._out.add(trial_id)
            self.waiting.append(self.schedule.trials[trial_id])

    def take(self) -> Trial:
        trial = self.waiting.popleft()
        self.active.add(trial.id)
        return replace(trial, until=self.schedule.until[trial.id])

    def put_back(self, trial: Trial) -> None:
        self._stored.pop(trial.id, None)
        self.active.remove(trial.id)
        self.waiting.appendleft(trial)

    def settle(self, trial_id: str, error: str | None = None) -> None:
        if error:
            record_failure(self.folder.trial(trial_id), error)
        self._stored[trial_id] = self.folder.trial(trial_id)
        self.active.remove(trial_id)
        self._out.remove(trial_id)
        self.settled.append(trial_id)
        status = self.stored(trial_id).status
        if status == "stopped" or (
            status == "failed" and self.schedule.retries_failures and trial_id not in self._failed
        ):
            self._queue_if_due(trial_id)
        elif status == "failed":
            self.schedule.given_up.add(trial_id)
        self._failed.update([trial_id] * (status == "failed"))
        self.refill()
