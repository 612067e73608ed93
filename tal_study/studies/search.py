"""A TPE search whose proposals depend on results alone: not on timing, restarts or the size of the cluster."""

import math
from dataclasses import asdict, replace
from itertools import count, islice
from typing import Any

from tal_study.settings.config import PLACEMENT_KEYS
from tal_study.settings.fields import text_of
from tal_study.storage.folder import StudyFolder
from tal_study.storage.metrics import lower_is_better
from tal_study.storage.optuna_space import add_point, distributions, new_optuna_study, point_of, score_of
from tal_study.storage.search_record import Candidate, Point, SearchRecord
from tal_study.storage.stored_trial import ENDED
from tal_study.studies.definition import Study, refuse_too_many
from tal_study.studies.schedule import LookUp, Schedule
from tal_study.trials.planner import Planner, Trial
from tal_study.util.errors import InputError
from tal_study.util.files import digest, write_json

FIRST_CONFIRMATION_SEED = 1000
# Candidates end out of order, and the oldest holds up the next proposal, so more are in flight than fit.
_HEADROOM = 1.5
_SLOTS_IF_UNKNOWN = 8  # on a cluster that has yet to grow


class Search(Schedule):
    """Candidate i sees the scores of candidates up to i − in_flight, and the positions of the rest."""

    def __init__(self, study: Study, planner: Planner, folder: StudyFolder) -> None:
        self.study, self.planner, self.options = study, planner, study.options
        self.wanted = self.options.candidates or 0
        refuse_too_many(self.wanted * len(self.options.seeds))
        self.probes = self._probe()
        self.space = {key: {"choices": list(map(text_of, values))} for key, values in study.space.choices.items()}
        self.space |= {key: asdict(span) for key, span in study.space.ranges.items()}
        # Seeds and the number of candidates stay out of the key: more of either extends the same search.
        recipes = sorted({trial.plan.cell for trial in self.probes})
        named = {key: axis for key, axis in self.space.items() if key == "protocol" or key not in PLACEMENT_KEYS}
        objective = self.options.objective
        if objective.endswith("_gain") and self.options.gain_control != "ce":
            objective += f" over {self.options.gain_control}"
        self.key = digest([recipes, named, objective, self.options.sampler_seed])
        self.path = folder.search_path(self.key)
        self._stored = folder.search(self.key) if self.path.exists() else None
        self.trials = {}
        self.candidates: list[Candidate] = []
        self.winners: list[Candidate] | None = None
        self._numbers: list[int] = []  # in the Optuna study
        self._told = 0
        self._optuna = new_optuna_study(self.options.objective)

    def start(self, slots: int) -> None:
        stored = self._stored
        self._saved = stored and stored.to_json()
        self.proposals: list[Point] = list(stored.proposals if stored else [])
        slots = slots or _SLOTS_IF_UNKNOWN
        default = max(min(slots, 2), math.ceil(_HEADROOM * slots / len(self.options.seeds)))
        self.in_flight = self.options.in_flight or (stored.in_flight if stored else default)

    def _probe(self) -> list[Trial]:
        """Try each end of each axis now, so that no proposal turns out to be bad input hours later."""
        extremes = self.study.space.extremes()
        corner = {key: values[0] for key, values in extremes.items()}
        arms = [self.study.arm(corner | {key: value}) for key, values in extremes.items() for value in values]
        self.study.schema.refuse_idle([*self.study.fixed, *extremes], map(self.study.schema.complete, arms))
        trials = [self.planner.trial(given | {"split": "validation"}) for given in arms]
        objective = self.options.objective
        for trial in trials:
            method: Any = self.study.schema.plugin("method", trial.settings["method"]).cls
            if objective.startswith("nme") and not method.uses_memory:
                raise InputError(f"search.objective: {trial.settings['method']} has no memory, and so no {objective}")
            if "forgetting" in objective and len(trial.plan.task_sizes) < 2:
                raise InputError("search.objective: forgetting needs two tasks or more")
        return trials

    @property
    def to_come(self) -> int:
        searching = (self.wanted - len(self.candidates)) * len(self.options.seeds)
        baselines = math.prod(len(self.study.space.choices.get(key, [None])) for key in ("method", "protocol"))
        confirming = min(baselines, self.wanted) * (1 + len(self.options.controls)) * self.options.confirm_seeds
        return searching + confirming if self.winners is None else searching

    def advance(self, stored: LookUp) -> None:
        while (index := len(self.candidates)) < self.wanted:
            if index >= len(self.proposals):
                if not self._tell_up_to(index - self.in_flight + 1, stored):
                    break
                self.proposals.append(self._propose(index))
            self.candidates.append(self._plan(self.proposals[index], self.options.seeds, "validation"))
        for candidate in self.candidates:
            self._settle(candidate, stored)
        if self.winners is None and sum(candidate.has_ended for candidate in self.candidates) == self.wanted:
            self.winners = self._confirm()

    def _settle(self, candidate: Candidate, stored: LookUp) -> bool:
        """Give it a score once every seed is in: None if one diverged. A crashed seed waits for a rerun."""
        if not candidate.has_ended:
            trials = list(map(stored, candidate.trials))
            controls = list(map(stored, candidate.ce)) if self.options.objective.endswith("_gain") else []
            if any(trial.status not in ENDED for trial in trials + controls):
                return False
            candidate.has_ended, candidate.score = True, score_of(self.options.objective, trials, controls)
        return True

    def _tell_up_to(self, end: int, stored: LookUp) -> bool:
        from optuna.trial import TrialState

        for point in self.proposals[len(self._numbers) :]:
            self._numbers.append(add_point(self._optuna, self.space, point))
        while self._told < end:
            if not self._settle(self.candidates[self._told], stored):
                return False
            score = self.candidates[self._told].score
            self._optuna.tell(self._numbers[self._told], score, TrialState.FAIL if score is None else None)
            self._told += 1
        return True

    def _propose(self, index: int) -> Point:
        from optuna.samplers import TPESampler
        from optuna.trial import TrialState

        seed = int(digest([self.options.sampler_seed, index], 8), 16)
        self._optuna.sampler = TPESampler(seed=seed, constant_liar=True)  # steers away from candidates in flight
        asked = self._optuna.ask(distributions(self.space))
        # Only the rounded point counts, which is all that a resumed search has.
        self._optuna.tell(asked, state=TrialState.FAIL)
        return point_of(self.space, asked.params)

    def _plan(self, point: Point, seeds: tuple[int, ...], split: str) -> Candidate:
        values = {key: self.study.schema.parse(key, value) for key, value in point.items()}
        arms = {
            control: self.planner.trials(self.study.arm(values, control) | {"split": split}, seeds)
            for control in (*self.options.controls, None)
        }
        for trial in (trial for trials in arms.values() for trial in trials):
            self.trials.setdefault(trial.id, trial)
        plan = arms[None][0].plan
        own, ce = ([trial.id for trial in arms.get(arm, ())] for arm in (None, self.options.gain_control))
        return Candidate(point, f"{plan.protocol} {plan.settings['method']}", plan.cell, own, ce)

    def _confirm(self) -> list[Candidate]:
        sign = -1 if lower_is_better(self.options.objective) else 1
        best: dict[str, tuple[float, int]] = {}
        for index, candidate in enumerate(self.candidates):
            if candidate.score is not None:
                entry = (-sign * candidate.score, index)
                best[candidate.baseline] = min(best.get(candidate.baseline, entry), entry)
        unused = (seed for seed in count(FIRST_CONFIRMATION_SEED) if seed not in self.options.seeds)
        seeds = tuple(islice(unused, self.options.confirm_seeds))
        return [replace(self._plan(self.proposals[i], seeds, "test"), candidate=i) for _, i in best.values()]

    def save(self) -> None:
        winners = self.winners or []
        confirmed = sorted({*(self._stored.confirmed_cells if self._stored else ()), *(w.cell for w in winners)})
        history = (self.proposals, self.candidates, winners, confirmed, self.to_come, self.wanted)
        record = SearchRecord(self.space, self.options.objective, self.in_flight, *history).to_json()
        if record != self._saved:
            self.path.parent.mkdir(exist_ok=True)
            write_json(self.path, record)
            self._saved = record
