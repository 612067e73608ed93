"""One loss's candidates, on validation. Every decision depends on scores alone: not on timing or restarts."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from tal_study.storage.metrics import lower_is_better, summarise
from tal_study.storage.optuna_space import score_of
from tal_study.storage.search_record import Candidate, Point
from tal_study.storage.stored_trial import ENDED
from tal_study.studies.halving import Stage, promoted
from tal_study.studies.proposer import Proposer
from tal_study.studies.schedule import LookUp
from tal_study.trials.planner import Trial

_FAILURES_BEFORE_A_SCORE = 10  # then the fault is not the candidates'. Up to here, proposals are random anyway.


@dataclass(frozen=True)
class Entrant:
    """A candidate with its trials, each list in the order of the seeds."""

    candidate: Candidate
    own: list[Trial]
    baseline: list[Trial]  # that a gain is measured from
    controls: list[list[Trial]]


class Contest:
    """Candidate i sees the first scores of candidates up to i − in_flight, and the positions of the rest."""

    def __init__(
        self,
        proposer: Proposer,
        stored_proposals: Sequence[Point],
        enter: Callable[[Point], Entrant],
        request: Callable[[Trial, int | None], None],
        given_up: Container[str],
        objective: str,
        rule: list[Stage],
    ) -> None:
        self.proposer, self.enter, self.request, self.given_up = proposer, enter, request, given_up
        self.objective, self.rule, self.sign = objective, rule, -1 if lower_is_better(objective) else 1
        self.proposals = list(stored_proposals)
        self.entrants: list[Entrant] = []
        self.is_full = self.has_ended = False
        self._members: list[int] = []  # of the stage that has been reached
        self._scores: list[dict[int, float | None]] = [{}]  # per stage reached
        self._told = 0

    @property
    def candidates(self) -> list[Candidate]:
        return [entrant.candidate for entrant in self.entrants]

    def fill(self, stored: LookUp, in_flight: int, wants: Callable[[int], bool]) -> None:
        """Enter as many candidates as the scores so far allow, for as long as `wants` wants that number."""
        while not self.is_full:
            index = len(self.entrants)
            if index >= len(self.proposals):
                for point in self.proposals[len(self.proposer.points) :]:
                    self.proposer.add(point)
                if self.proposer.is_exhausted or not wants(index):
                    self.is_full = True
                    return
                if not self._tell_up_to(index - in_flight + 1, stored):
                    return
                self.proposals.append(self.proposer.propose())
            elif not wants(index):
                self.is_full = True
                return
            self.entrants.append(self.enter(self.proposals[index]))
            self._members.append(index)
            self._request(index)

    def judge(self, stored: LookUp) -> None:
        """Once a stage has all its scores, take its best candidates to the next."""
        while not self.has_ended and all([self._settle(index, stored) for index in self._members]) and self.is_full:  # noqa: C419
            if len(self._scores) == len(self.rule):
                self.has_ended = True
                return
            merits = {index: self.sign * score for index, score in self._scores[-1].items() if score is not None}
            self._members = promoted(self._stage, merits, {index: self._peers(index) for index in merits})
            for index in merits.keys() - self._members:
                self.entrants[index].candidate.stop()
            self._scores.append({})
            for index in self._members:
                self._request(index)

    def winners(self) -> dict[str, int]:
        """The number of each baseline's best candidate."""
        best: dict[str, tuple[float, int]] = {}
        for index, candidate in enumerate(self.candidates):
            if candidate.score is not None:
                entry = (-self.sign * candidate.score, index)
                best[candidate.baseline] = min(best.get(candidate.baseline, entry), entry)
        return {baseline: index for baseline, (_, index) in best.items()}

    @property
    def _stage(self) -> Stage:
        return self.rule[len(self._scores) - 1]

    def _peers(self, index: int) -> tuple[str, int]:
        """Networks that grow gain late, so an early score is compared within its baseline alone."""
        entrant = self.entrants[index]
        return entrant.candidate.baseline, len(entrant.own[0].plan.task_sizes)

    def _request(self, index: int) -> None:
        entrant, stage = self.entrants[index], self._stage
        for trials in (*entrant.controls, entrant.own):
            for trial in trials[: stage.seeds]:
                self.request(trial, stage.tasks(len(trial.plan.task_sizes)) if stage.is_short else None)

    def _settle(self, index: int, stored: LookUp) -> bool:
        """Give it this stage's score once every seed is in: None if one diverged, or was given up."""
        if index in self._scores[-1]:
            return True
        entrant, stage = self.entrants[index], self._stage
        groups = [[self._metrics(t, stored) for t in own[: stage.seeds]] for own in (entrant.own, entrant.baseline)]
        if any(metrics is None for group in groups for metrics in group):
            return False
        score = self._scores[-1][index] = score_of(self.objective, *([m or {} for m in group] for group in groups))
        if score is None or not stage.is_short:
            entrant.candidate.has_ended, entrant.candidate.score = True, score
            entrant.candidate.failed = any(t.id in self.given_up for t in (*entrant.own, *entrant.baseline))
        else:
            entrant.candidate.early.append(score)
        return True

    def _metrics(self, trial: Trial, stored: LookUp) -> dict[str, float] | None:
        """As of this stage's last task, whatever the trial has done since. None while that is still to come."""
        found, stage = stored(trial.id), self._stage
        if stage.is_short and len(found.tasks) >= (count := stage.tasks(len(trial.plan.task_sizes))):
            return summarise(found.tasks[:count])
        return found.metrics if found.status in ENDED or trial.id in self.given_up else None

    def _tell_up_to(self, end: int, stored: LookUp) -> bool:
        while self._told < end:
            if not self._settle(self._told, stored):
                return False
            self.proposer.tell(self._told, self._scores[0][self._told], self.rule[0].is_short)
            self._told += 1
        told = self.entrants[: self._told]
        return self._told < _FAILURES_BEFORE_A_SCORE or not all(entrant.candidate.failed for entrant in told)
