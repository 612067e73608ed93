"""What a cell's run holds. Its numbers are the report's own."""

import time
from functools import partial

from tal_study.reporting.cells import ADJUSTED, Cell
from tal_study.storage.metrics import METRICS
from tal_study.tracking.records import NAME, Content, Point, Record, milliseconds
from tal_study.tracking.trial_runs import RUN_STATUS, cell_key, parameters


def cell_record(cell: Cell, name: str, kind: str) -> Record:
    recipe, state, numbers = cell.recipe, _state(cell), _numbers(cell)
    tags = {NAME: name, "kind": kind, "status": state, "cell": cell.id, "recipe": recipe.id}
    tags["seeds"] = cell.shortfall or f"{len(cell.done)} of {len(cell.trials)}"
    if reference := cell.reference(recipe.a_means[0]):
        tags["reference"] = f"{reference.recipe.method} {reference.name}"
    if (arm := recipe.arms.get(cell.loss)) and arm.selection and kind == "cell" and arm.best() is cell:
        tags["best"] = arm.selection
    ended = max(trial.result.get("ended", 0) for trial in cell.trials)
    content = partial(_content, cell, numbers, ended)
    return Record(cell_key(cell.id), RUN_STATUS.get(state, "SCHEDULED"), tags, [numbers, ended], content)


def _state(cell: Cell) -> str:
    if any(trial.status == "pending" and not trial.dropped for trial in cell.trials):
        return "pending"
    worst = next((status for status in ("failed", "diverged", "stopped") if cell.counts[status]), None)
    return worst or ("done" if cell.done else "interrupted")


def _numbers(cell: Cell) -> dict[str, float]:
    """What the seeds cannot give is NaN, which also clears a number that the run had before."""
    scored = [(cell, metric) for metric in METRICS if metric.startswith(cell.classifiers)]
    if cell.loss == "ce" and (adjusted := cell.recipe.arms.get(ADJUSTED)):
        scored += [(adjusted.cells[0], metric) for metric in ("head_a_mean", "head_a_last")]
    numbers = {"seeds_done": float(len(cell.done))}
    for source, metric in scored:
        name, own, gain = source.stored_as(metric), source.estimate(metric), source.gain(metric)
        numbers[f"{name}_std"] = own.std
        for key, estimate in ((name, own), (f"{name}_gain", gain)):
            numbers |= {key: estimate.mean, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
    return numbers


def _content(cell: Cell, numbers: dict[str, float], ended: float) -> Content:
    started = min((attempts[0]["started"] for trial in cell.trials if (attempts := trial.attempts)), default=ended)
    at = milliseconds(ended or time.time())
    params = {key: text for key, text in parameters(cell.plan).items() if key != "seed"}
    points = [Point(key, value, at, 0) for key, value in numbers.items()]
    return Content(milliseconds(started) or at, at if ended else None, params, points)
