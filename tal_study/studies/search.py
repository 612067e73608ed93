"""A search: a contest on validation for each loss that has something to tune, and then the winners on test."""

import math
from dataclasses import asdict, replace
from functools import partial
from itertools import count, islice
from typing import Any

from tal_study.settings.config import PLACEMENT_KEYS
from tal_study.settings.fields import text_of
from tal_study.storage.folder import StudyFolder
from tal_study.storage.search_record import Axes, Candidate, Point, SearchRecord
from tal_study.studies.contest import Contest, Entrant
from tal_study.studies.halving import stages, tasks_trained
from tal_study.studies.proposer import Proposer
from tal_study.studies.schedule import LookUp, Schedule
from tal_study.studies.study import MAX_CANDIDATES, Study, refuse_too_many
from tal_study.studies.time_budget import TimeBudget
from tal_study.trials.planner import Planner, Trial
from tal_study.util.errors import InputError
from tal_study.util.files import digest, write_json

FIRST_CONFIRMATION_SEED = 1000
# Of validation. With fewer, an early score is mostly noise: see docs/benchmarks.md.
_FEWEST_IMAGES_TO_PRUNE = 1000
# Candidates end out of order, and the oldest holds up the next proposal, so more are in flight than fit.
_HEADROOM = 1.5
_SLOTS_IF_UNKNOWN = 8  # on a cluster that has yet to grow
_BASELINE_KEYS = ("method", "protocol")


class Search(Schedule):
    retries_failures = True

    def __init__(self, study: Study, planner: Planner, folder: StudyFolder) -> None:
        super().__init__()
        self.study, self.planner, self.folder, self.options = study, planner, folder, study.options
        self.most = self.options.candidates or MAX_CANDIDATES
        refuse_too_many((self.options.candidates or 1) * len(self.options.seeds))
        self.probes = self._probe()
        self.space: Axes = {key: {"choices": list(map(text_of, own))} for key, own in study.space.choices.items()}
        self.space |= {key: asdict(span) for key, span in study.space.ranges.items()}
        self.shared = {key: axis for key, axis in self.space.items() if not study.is_of_the_loss(key)}
        # A gain over a control that shares a searched setting would reward crippling the control.
        self.tunes_controls = bool(self.shared.keys() - _BASELINE_KEYS and self.options.controls)
        self.objective = self.options.objective.removesuffix("_gain" * self.tunes_controls)
        known = [prune for prune in (True, False) if folder.search_path(self._key(prune)).exists()]
        self.prune = next(iter(known), self._suits_pruning()) if self.options.prune is None else self.options.prune
        self.key, self.rule = self._key(self.prune), stages(len(self.options.seeds), self.prune)
        self._stored = folder.search(self.key) if self.prune in known else None
        self.winners: list[Candidate] | None = None

    def _suits_pruning(self) -> bool:
        streams = (self.planner.stream(trial.settings | trial.placement) for trial in self.probes)
        return all(sum(map(len, stream.scored_rows)) >= _FEWEST_IMAGES_TO_PRUNE for stream in streams)

    def _key(self, prune: bool) -> str:
        """Seeds and the number of candidates stay out: more of either extends the same search."""
        options, recipes = self.options, sorted({trial.plan.cell for trial in self.probes})
        named = {key: axis for key, axis in self.space.items() if key == "protocol" or key not in PLACEMENT_KEYS}
        objective = options.objective
        if objective.endswith("_gain") and options.gain_control != "ce":
            objective += f" over {options.gain_control}"
        departures = [options.kind] * (options.kind != "tpe") + ["pruned"] * prune
        return digest([recipes, named, objective, options.sampler_seed, *departures])

    def _probe(self) -> list[Trial]:
        """Try each end of each axis now, so that no proposal turns out to be bad input hours later."""
        study, extremes = self.study, self.study.space.extremes()
        corner = {key: values[0] for key, values in extremes.items()}
        points = [corner | {key: value} for key, values in extremes.items() for value in values]
        study.schema.refuse_idle([*study.fixed, *extremes], (study.schema.complete(study.arm(p)) for p in points))
        trials = [self.planner.trial(study.arm(point) | {"split": "validation"}) for point in points]
        self.other_probes = [
            self.planner.trial(given)
            for key, values in extremes.items()
            for point in (corner | {key: value} for value in values)
            for given in self._other_arms(point, key)
        ]
        objective = self.options.objective
        for trial in trials:
            method: Any = study.schema.plugin("method", trial.settings["method"]).cls
            if objective.startswith("nme") and not method.uses_memory:
                raise InputError(f"search.objective: {trial.settings['method']} has no memory, and so no {objective}")
            if "forgetting" in objective and len(trial.plan.task_sizes) < 2:
                raise InputError("search.objective: forgetting needs two tasks or more")
        return trials

    def _other_arms(self, point: Point, key: str) -> list[dict[str, Any]]:
        """The confirmation and the controls at that point, and the point under the method that `key` belongs to."""
        study = self.study
        methods = (point | {"method": method} for method in study.space.choices.get("method", ()))
        owners = [own for own in methods if "." in key and key in study.applying(own)]
        arms = [study.arm(point, control, confirming=True) for control in (*self.options.controls, None)]
        return arms + [study.arm(own) | {"split": "validation"} for own in owners]

    def start(self, slots: int) -> None:
        stored, slots = self._stored, slots or _SLOTS_IF_UNKNOWN
        self._saved = stored
        default = max(min(slots, 2), math.ceil(_HEADROOM * slots / self.rule[0].seeds))
        self.in_flight = self.options.in_flight or (stored.in_flight if stored else default)
        self.main = self._contest(None, self.space, stored)
        tuned = self.options.controls if self.tunes_controls else ()
        self.controls = {loss: self._contest(loss, self.shared, stored and stored.controls.get(loss)) for loss in tuned}
        self.budget = None
        if self.options.hours:
            earlier = (self.folder.trial(own) for c in (stored.candidates if stored else ()) for own in c.trials)
            seconds = sum(trial.result.get("seconds", 0) for trial in earlier) / slots
            self.budget = TimeBudget(self.options.hours, stored, seconds)

    def _contest(self, loss: str | None, space: Axes, stored: SearchRecord | None) -> Contest:
        options: Any = self.options
        start = [{key: value for key, value in point.items() if key in space} for point in self.study.start]
        proposer = Proposer(options.kind, space, self.objective, options.sampler_seed, self.study.applying, start)
        proposals, enter = stored.proposals if stored else (), partial(self._enter, loss)
        return Contest(proposer, proposals, enter, self.request, self.given_up, self.objective, self.rule)

    def _trials(self, point: Point, loss: str | None, confirming: bool = False) -> list[Trial]:
        values = {key: self.study.schema.parse(key, value) for key, value in point.items()}
        given = self.study.arm(values, loss, confirming) | {"split": "test" if confirming else "validation"}
        unused = (seed for seed in count(FIRST_CONFIRMATION_SEED) if seed not in self.options.seeds)
        seeds = tuple(islice(unused, self.options.confirm_seeds)) if confirming else self.options.seeds
        return self.planner.trials(given, seeds)

    def _enter(self, loss: str | None, point: Point) -> Entrant:
        own, is_gain = self._trials(point, loss), self.objective.endswith("_gain")
        beside = () if self.tunes_controls else self.options.controls
        # A pruned search spends nothing on a control that no decision reads.
        needed = [c for c in beside if not self.prune or (is_gain and c == self.options.gain_control)]
        controls = {control: self._trials(point, control) for control in needed}
        candidate = self._candidate(point, own, controls)
        return Entrant(candidate, own, controls[self.options.gain_control] if is_gain else [], [*controls.values()])

    def _candidate(self, point: Point, own: list[Trial], controls: dict[str, list[Trial]]) -> Candidate:
        plan, baseline = own[0].plan, [trial.id for trial in controls.get(self.options.gain_control, ())]
        return Candidate(point, f"{plan.protocol} {plan.settings['method']}", plan.cell, [t.id for t in own], baseline)

    def advance(self, stored: LookUp) -> None:
        self.main.fill(stored, self.in_flight, partial(self._wants, stored))
        for contest in self.controls.values():
            contest.fill(stored, self.in_flight, partial(self._wants, stored))
        for contest in (self.main, *self.controls.values()):
            contest.judge(stored)
        if self.winners is None and all(contest.has_ended for contest in (self.main, *self.controls.values())):
            self.winners = [self._confirm(baseline, index) for baseline, index in self.main.winners().items()]

    def _wants(self, stored: LookUp, index: int) -> bool:
        if index >= self.most or not self.budget:
            return index < self.most
        if self.budget.ran_out_at is None and index < len(self.main.proposals):
            return True
        # An extended search has spent time on confirming winners that may now be overtaken.
        tested = [own for winner in (self._stored.winners if self._stored else ()) for own in winner.trials + winner.ce]
        candidates = (c for contest in (self.main, *self.controls.values()) for c in contest.candidates)
        searched = {own for candidate in candidates for own in candidate.trials + candidate.ce}
        useful, spent = (sum(len(stored(own).tasks) for own in ids) for ids in (searched, tested))
        return self.budget.allows(index, useful + spent, self._tasks_needed(index + 1) - useful)

    def _confirm(self, baseline: str, index: int) -> Candidate:
        point = self.main.proposals[index]
        points = dict.fromkeys(self.options.controls, point)
        for loss, contest in self.controls.items():
            if (best := contest.winners().get(baseline)) is not None:
                points[loss] = contest.proposals[best]
        controls = {loss: self._trials(own, loss, confirming=True) for loss, own in points.items()}
        own = self._trials(point, None, confirming=True)
        for trial in (trial for trials in (*controls.values(), own) for trial in trials):
            self.request(trial, None)
        rivals = [trials[0].plan.cell for trials in controls.values() if self.tunes_controls]
        return replace(self._candidate(point, own, controls), candidate=index, rivals=rivals)

    @property
    def _baselines(self) -> int:
        return math.prod(len(self.study.space.choices.get(key, [None])) for key in _BASELINE_KEYS)

    def _confirming_trials(self, candidates: int) -> int:
        return min(self._baselines, candidates) * (1 + len(self.options.controls)) * self.options.confirm_seeds

    def _tasks_needed(self, candidates: int) -> float:
        """By the whole search, if it has that many candidates."""
        total, seeds = len(self.probes[0].plan.task_sizes), len(self.options.seeds)
        sizes = [int(min(candidates, contest.proposer.size)) for contest in (self.main, *self.controls.values())]
        searching = sum(tasks_trained(self.rule, total, size, self._baselines) for size in sizes)
        beside = len(self.main.entrants[0].controls) if self.main.entrants else 0
        return searching + total * (
            min(self._baselines, candidates) * beside * seeds + self._confirming_trials(candidates)
        )

    @property
    def wanted(self) -> int:
        """How many candidates it will have, as far as can be said."""
        entered = len(self.main.entrants)
        if self.main.is_full or not self.options.candidates:
            return entered
        return max(entered, int(min(self.most, self.main.proposer.size)))

    @property
    def to_come(self) -> int:
        if self.winners is not None:
            return 0
        contests = (contest for contest in (self.main, *self.controls.values()) if not contest.is_full)
        unproposed = sum(max(0, int(min(self.wanted, c.proposer.size)) - len(c.entrants)) for c in contests)
        return unproposed * self.rule[0].seeds + self._confirming_trials(self.wanted)

    def work_to_come(self) -> list[tuple[Trial, float]]:
        if self.winners is not None:
            return []
        total = len(self.probes[0].plan.task_sizes)
        left = self._tasks_needed(self.wanted) - sum(until or total for until in self.until.values())
        by_baseline = {(trial.plan.protocol, trial.settings["method"]): trial for trial in self.probes}
        return [(trial, max(0, left) / total / len(by_baseline)) for trial in by_baseline.values()]

    def notes(self) -> list[str]:
        notes = []
        if self.tunes_controls:
            shared = ", ".join(key for key in self.shared if key not in _BASELINE_KEYS)
            notes.append(f"Controls get a search of their own over {shared}, and each loss is chosen by its own score.")
        if self.prune:
            notes.append("Candidates start on one seed and the early tasks, and only each baseline's best go on.")
        return notes

    def save(self) -> None:
        winners, stored = self.winners or [], self._stored
        confirmed = {
            *(stored.confirmed_cells if stored else ()),
            *(cell for w in winners for cell in (w.cell, *w.rivals)),
        }
        record = replace(
            self._record(self.main),
            winners=winners,
            confirmed_cells=sorted(confirmed),
            trials_to_come=self.to_come,
            wanted=self.wanted,
            controls={loss: self._record(contest) for loss, contest in self.controls.items()},
        )
        if self.budget:
            record.hours, record.seconds, record.ran_out_at = (
                self.budget.hours,
                self.budget.seconds,
                self.budget.ran_out_at,
            )
        if record != self._saved:
            path = self.folder.search_path(self.key or "")
            path.parent.mkdir(exist_ok=True)
            write_json(path, stored_form := record.to_json())
            self._saved = SearchRecord.from_json(stored_form)

    def _record(self, contest: Contest) -> SearchRecord:
        return SearchRecord(
            contest.proposer.space, self.objective, self.in_flight, contest.proposals, contest.candidates
        )
