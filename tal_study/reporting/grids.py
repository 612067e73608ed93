"""Lay cells out along two settings."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tal_study.reporting.cells import CONTROLS, Cell, Recipe, best_of
from tal_study.reporting.labels import method_name, qualified
from tal_study.reporting.recipes import value_rank
from tal_study.reporting.results import Results
from tal_study.reporting.stats import cannot_be_told_from
from tal_study.settings.fields import normal_key
from tal_study.util.errors import InputError, suggest
from tal_study.util.wording import joined

TAL_AXES = ("tal.lambda", "tal.r")


@dataclass(eq=False)
class Panel:
    """Cells that differ along the two axes only."""

    axes: tuple[str, str]
    fixed: dict[str, Any]
    cells: dict[tuple[Any, Any], Cell]

    def along(self, axis: int) -> list[Any]:
        return sorted({position[axis] for position in self.cells}, key=value_rank)

    @property
    def title(self) -> str:
        rest = dict(self.fixed)
        method, protocol = method_name(rest.pop("method", "")), rest.pop("protocol", "")
        split = f"{rest.pop('split')} split" if "split" in rest else ""
        loss = "TAL" if rest.pop("loss", "") == "tal" else self.fixed.get("loss", "")
        subject = joined(joined(method, loss, by=" + "), protocol, by=" on ")
        return joined(qualified(subject, rest), split, by=", ")

    @cached_property
    def recipes(self) -> list[Recipe]:
        return list(dict.fromkeys(cell.recipe for cell in self.cells.values()))

    @property
    def classifiers(self) -> tuple[str, ...]:
        return max((recipe.classifiers for recipe in self.recipes), key=len)

    @property
    def controls(self) -> list[Cell]:
        return [c for recipe in self.recipes for c in recipe.controls.values() if c not in self.cells.values()]

    def position_of(self, control: Cell) -> dict[str, Any]:
        """Those of the axes that tell a control from the panel's others."""
        own = control.coordinates
        return {key: own[key] for key in self.axes if key in own and key != "loss" and len(self.recipes) > 1}

    def standing(self, metric: str) -> tuple[Cell | None, set[Cell]]:
        """The best cell, and those that cannot be told from it. One seed names neither."""
        rivals = [cell for cell in self.cells.values() if cell.can_win]
        best = best_of(rivals, metric)
        if best is None or len(rivals) < 2 or len(lead := best.values(metric)) < 2:
            return None, set()
        return best, {c for c in rivals if c is not best and cannot_be_told_from(lead, c.values(metric), len(rivals))}


def panels_of(results: Results, axes: tuple[str, str] | None = None) -> list[Panel]:
    cells = [cell for recipe in results.compared for cell in recipe.cells]
    contenders = [cell for cell in cells if cell.loss not in CONTROLS]
    if axes:
        axes = _checked(axes, cells)
    else:
        # A search's winners are a few scattered points, not a grid.
        contenders = [cell for cell in contenders if cell.id not in results.confirmed | results.superseded]
        axes = _natural_axes(contenders)
    if axes is None:
        return []
    groups: dict[tuple[Any, ...], dict[tuple[Any, Any], Cell]] = defaultdict(dict)
    for cell in cells if "loss" in axes else contenders or cells:
        known = {k: tuple(v) if isinstance(v, list) else v for k, v in (cell.settings | cell.coordinates).items()}
        if all(axis in known for axis in axes):
            rest = tuple((key, known[key]) for key in cell.coordinates if key not in axes)
            groups[rest][known[axes[0]], known[axes[1]]] = cell
    return [Panel(axes, dict(rest), members) for rest, members in groups.items() if len(members) > 1]


def _checked(axes: tuple[str, str], cells: list[Cell]) -> tuple[str, str]:
    known = {key for cell in cells for key in (*cell.settings, *cell.coordinates)} - {"seed"}
    rows, columns = map(normal_key, axes)
    for key in (rows, columns):
        if key not in known:
            raise InputError(f"--axes: these trials have no setting {key}. {suggest(key, known)}")
    if rows == columns:
        raise InputError("--axes: give two different settings")
    return rows, columns


def _natural_axes(cells: list[Cell]) -> tuple[str, str] | None:
    values = defaultdict(set)
    for cell in cells:
        for key, value in cell.coordinates.items():
            values[key].add(str(value))
    varying = [key for key, seen in values.items() if len(seen) > 1]
    if set(varying) & set(TAL_AXES):
        return TAL_AXES
    # Protocols and baselines alone make the main table.
    own = [key for key in varying if key not in ("protocol", "method", "split", "loss", "data", "code")]
    return (own[0], [*own[1:], "method"][0]) if own else None
