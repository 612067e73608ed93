"""What a run will do, in words."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from tal_study.data.stream import Task, TaskStream
from tal_study.settings.fields import text_of
from tal_study.studies.oscillation import oscillates
from tal_study.trials.planner import Planner, Trial
from tal_study.util.wording import capped


@dataclass(frozen=True)
class Plan:
    study: str
    folder: Path
    new: int  # without a result
    begun: int  # those of the new that have finished a task
    done: int  # with a result, or diverged
    to_come: int  # about as many as a search will still propose and confirm
    tasks: list[str]
    resources: str
    cost: str
    horizons: list[str]
    oscillating: list[str]
    notes: list[str]

    def __str__(self) -> str:
        later = f", and about {self.to_come} more as the search goes on" if self.to_come else ""
        begun = f"{self.begun} to continue, " if self.begun else ""
        lines = [
            f"Study {self.study} in {self.folder}",
            f"Trials: {self.new - self.begun} new, {begun}{self.done} already done{later}",
            *capped(self.tasks),
            *capped(self.horizons),
            f"Resources: {self.resources}",
            *filter(None, [self.cost]),
            *self.notes,
        ]
        if self.oscillating:
            lines.append("The update rule oscillates, sending Q below 0, in these cells. They run as asked.")
            lines += [f"  {cell}" for cell in capped(self.oscillating)]
        return "\n".join(lines)


def describe_tasks(planner: Planner, trials: list[Trial]) -> list[str]:
    by_recipe = {trial.plan.recipe: trial for trial in trials}.values()
    return list(dict.fromkeys(f"{trial.plan.protocol}: {_tasks(_stream(planner, trial))}" for trial in by_recipe))


def describe_horizons(trials: list[Trial]) -> list[str]:
    """Each λ beside the share of a task that Q remembers."""
    by_steps: dict[int | None, dict[float, float]] = defaultdict(dict)
    for plan in (trial.plan for trial in trials):
        if plan.lam is not None and plan.horizon is not None:
            by_steps[plan.task_steps][plan.lam] = plan.horizon
    return [
        f"Horizons, as a share of a task's {steps:,} steps: "
        + ", ".join(capped([f"{horizon:.1%} at λ={text_of(lam)}" for lam, horizon in sorted(horizons.items())], 6))
        for steps, horizons in by_steps.items()
    ]


def _stream(planner: Planner, trial: Trial) -> TaskStream:
    return planner.stream(trial.settings | trial.placement)


def _tasks(stream: TaskStream) -> str:
    runs = [(len(list(run)), size) for size, run in groupby(stream.sizes)]
    sizes = " + ".join(f"{count} × {size}" if count > 1 else str(size) for count, size in runs)
    first, last = stream.quota(stream.sizes[0]), stream.quota(sum(stream.sizes))
    quota = f"{first} exemplars per class" if first else "no memory"
    if last != first:
        quota += f", falling to {last}"
    train, scored = (sum(map(len, rows)) for rows in (stream.train_rows, stream.scored_rows))
    return f"{len(stream.sizes)} tasks ({sizes} classes), {train:,} training and {scored:,} scored images, {quota}"


def oscillating_cells(planner: Planner, trials: list[Trial]) -> list[str]:
    cells = {trial.plan.cell: trial for trial in trials if trial.settings["loss"] == "tal"}
    groups: dict[tuple[Task, int], list[Trial]] = defaultdict(list)
    last_tasks: dict[str, Task] = {}
    for trial in cells.values():
        if trial.plan.recipe not in last_tasks:
            last_tasks[trial.plan.recipe] = _stream(planner, trial).task(len(trial.plan.task_sizes) - 1)
        groups[last_tasks[trial.plan.recipe], trial.settings["batch_size"]].append(trial)
    marked = []
    for (task, batch_size), group in groups.items():
        options = [(t.settings["tal.lambda"], t.settings["tal.r"], t.settings["tal.update"]) for t in group]
        verdicts = oscillates(task, batch_size, options)
        marked += [f"{t.plan.protocol} {t.plan.loss_name}" for t, bad in zip(group, verdicts, strict=True) if bad]
    return list(dict.fromkeys(marked))
