"""What a table's entry can be besides plain text or a number: one thing to a reader, and several columns in a CSV."""

import math
from dataclasses import dataclass
from typing import Any

from tal_study.reporting.cells import Cell
from tal_study.reporting.labels import MISSING, interval, number, share, spread
from tal_study.reporting.stats import Estimate
from tal_study.util.wording import as_text, joined

SELECTED, Q_BELOW_ZERO = "*", "†"


@dataclass(frozen=True)
class Value:
    parts: tuple[str, ...]  # a narrow layout puts each on a line of its own
    fields: dict[str, Any]  # by CSV column, in which {} stands for the table's column


def signed(value: float) -> Value:
    return Value((number(value, signed=True),), {"{}": value})


def mean_and_std(estimate: Estimate) -> Value:
    return Value((spread(estimate),), {"{}": estimate.mean, "{} std": estimate.std})


def bounds(estimate: Estimate) -> Value:
    return Value((interval(estimate),), {"{} low": estimate.low, "{} high": estimate.high})


def seed_count(cell: Cell, metric: str) -> Value:
    count, paired = cell.estimate(metric).n, cell.gain(metric).n
    parts = (cell.shortfall or str(count), f"({paired} paired)" if 0 < paired < count else "")
    states = {state: cell.counts[state] for state in ("diverged", "failed", "pending")}
    return Value(parts, {"{}": count, "paired": paired, **states})


def named(cell: Cell) -> Value:
    """A cell that stands for its loss."""
    horizon, arm = cell.plan.horizon, cell.recipe.arms.get(cell.loss)
    marks = (SELECTED if is_selected(cell) else "") + (Q_BELOW_ZERO if cell.q_below_zero else "")
    parts = (joined(cell.name, marks), f"(horizon {share(horizon)})" if horizon else "")
    selection = arm.selection if arm else ""
    return Value(parts, {"{}": cell.name, "horizon": horizon, "selection": selection, "Q below 0": cell.q_below_zero})


def is_selected(cell: Cell) -> bool:
    """It was picked by the very scores that are shown."""
    arm = cell.recipe.arms.get(cell.loss)
    return arm is not None and len(arm.choices) > 1 and cell.can_win


def marks_explained(cells: list[Cell], by: str = "this classifier's A_Mean") -> str:
    splits = " or ".join(sorted({cell.recipe.split for cell in cells if is_selected(cell)}))
    return joined(
        f"{SELECTED} The best of several settings by {by}, selected on {splits}, which flatters it." if splits else "",
        "A search's winner was selected on validation, retested on fresh seeds." * any(c.in_search for c in cells),
        f"{Q_BELOW_ZERO} Q fell below 0 in the last task." * any(cell.q_below_zero for cell in cells),
    )


def parts_of(entry: Any) -> list[str]:
    """Any entry, as a reader sees it."""
    if isinstance(entry, Value):
        parts = entry.parts
    elif isinstance(entry, float):
        parts = (number(entry),)
    else:
        parts = (MISSING if entry is None else str(entry),)
    return [" ".join(part.translate(_CONTROL_CHARACTERS).split()) for part in parts if part]


def field_of(entry: Any) -> Any:
    """A plain entry, as a CSV holds it."""
    if isinstance(entry, float):
        return None if math.isnan(entry) else float(entry)
    return as_text(entry) if isinstance(entry, str) else entry


_CONTROL_CHARACTERS = dict.fromkeys((*range(32), 127), " ")
