"""How far a study has got."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta
from statistics import fmean

from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import ENDED, StoredTrial
from tal_study.util.wording import capped


@dataclass(frozen=True)
class Status:
    done: int
    running: int
    diverged: int
    failed: int
    waiting: int  # includes the trials that a search has yet to propose
    seconds_left: float | None  # None until some trial has been timed
    details: list[str]
    stopped: int = 0  # early, by a search

    @property
    def complete(self) -> bool:
        return not (self.running or self.failed or self.waiting)

    def __str__(self) -> str:
        states = ("done", "running", "diverged", "failed", "waiting", *["stopped"] * bool(self.stopped))
        lines = ["Trials: " + ", ".join(f"{getattr(self, state)} {state}" for state in states)]
        if not self.complete and self.seconds_left is not None:
            pace = "" if self.running else " on one worker; nothing is running, so rerun the study to go on"
            lines.append(f"Time left: about {duration(self.seconds_left)}{pace}")
        return "\n".join(lines + [f"  {line}" for line in capped(self.details)])


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def unproposed(folder: StudyFolder) -> int:
    search = folder.current_search()
    return search.trials_to_come if search else 0


def status_of(trials: list[StoredTrial], to_come: int = 0) -> Status:
    states = ["running" if trial.running else trial.status.replace("pending", "waiting") for trial in trials]
    counts = Counter(states)
    details = []
    for state, trial in sorted(zip(states, trials, strict=True), key=lambda pair: pair[0] != "failed"):
        if state in ("running", "failed", "diverged"):
            detail = f"{trial.progress():.0%}" if state == "running" else trial.result["error"]
            details.append(f"{state}: {trial.name} ({trial.id}): {detail}")
    work = work_left(trials, to_come)
    return Status(
        **{state: counts[state] for state in ("done", "running", "diverged", "failed", "stopped")},
        waiting=counts["waiting"] + to_come,
        seconds_left=None if work is None else work / max(1, counts["running"]),
        details=details,
    )


def work_left(trials: list[StoredTrial], to_come: int = 0) -> float | None:
    """Seconds on one worker. A trial is expected to take as long as others of its recipe, or else as the average."""
    timed = defaultdict(list)
    left: dict[str, float] = defaultdict(float)
    for trial in trials:
        recipe = trial.plan.recipe
        if trial.status == "done":
            timed[recipe].append(trial.result["seconds"])
        elif trial.status not in (*ENDED, "stopped"):
            progress = trial.progress() if trial.started else 0.0
            left[recipe] += 1 - progress
            if progress:
                timed[recipe].append(sum(epoch["seconds"] for epoch in trial.epochs) / progress)
    if not timed:
        return None
    expected = {recipe: fmean(seconds) for recipe, seconds in timed.items()}
    average = fmean(expected.values())
    return to_come * average + sum(share * expected.get(recipe, average) for recipe, share in left.items())
