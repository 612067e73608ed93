"""Which trial runs next, and what is known of each planned one."""

from collections import deque
from itertools import islice

from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import ENDED, StoredTrial
from tal_study.studies.schedule import Schedule
from tal_study.trials.planner import Trial
from tal_study.trials.recorder import record_failure


class TrialQueue:
    def __init__(self, schedule: Schedule, folder: StudyFolder) -> None:
        self.schedule, self.folder = schedule, folder
        self.planned: list[str] = []
        self.waiting: deque[Trial] = deque()
        self.active: set[str] = set()
        self.settled: list[str] = []  # by this run, in the order in which they ended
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
        for trial in islice(self.schedule.trials.values(), len(self.planned), None):
            self.folder.add(trial.plan)
            if self.stored(trial.id).status not in ENDED:
                self.waiting.append(trial)
            self.planned.append(trial.id)

    def take(self) -> Trial:
        trial = self.waiting.popleft()
        self.active.add(trial.id)
        return trial

    def put_back(self, trial: Trial) -> None:
        self._stored.pop(trial.id, None)
        self.active.remove(trial.id)
        self.waiting.appendleft(trial)

    def settle(self, trial_id: str, error: str | None = None) -> None:
        if error:
            record_failure(self.folder.trial(trial_id), error)
        self._stored[trial_id] = self.folder.trial(trial_id)
        self.active.remove(trial_id)
        self.settled.append(trial_id)
        self.refill()
