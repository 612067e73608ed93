"""Lay cells out along two settings."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tal_study.reporting.cells import Cell, Recipe, best_of
from tal_study.reporting.labels import key_name, loss_name, method_name, qualified, share
from tal_study.reporting.recipes import value_rank
from tal_study.reporting.results import Results
from tal_study.reporting.stats import cannot_be_told_from
from tal_study.settings.fields import normal_key, text_of
from tal_study.util.errors import InputError, suggest
from tal_study.util.wording import joined

Axes = tuple[str, str]
_NOT_A_GRID = ("protocol", "method", "split", "loss", "data", "code")  # these alone make the main table


@dataclass(eq=False)
class Panel:
    """Cells that differ along the two axes only."""

    axes: Axes
    fixed: dict[str, Any]
    cells: dict[tuple[Any, Any], Cell]

    def along(self, axis: int) -> list[Any]:
        return sorted({position[axis] for position in self.cells}, key=value_rank)

    def role(self, axis: int) -> str | None:
        """`lambda`, `r` or `horizon`, if the axis is that option of TAL or of a variant."""
        keys = next(iter(self.cells.values())).plan.tal_keys
        return next((name for name, key in keys.items() if key == self.axes[axis]), None)

    def asides(self, axis: int) -> dict[Any, str]:
        """Each λ's horizon, or each horizon's λ, where that is the same all along."""
        role, found = self.role(axis), defaultdict(set)
        for at, cell in self.cells.items():
            if cell.plan.horizon and role in ("lambda", "horizon"):
                found[at[axis]].add(share(cell.plan.horizon) if role == "lambda" else text_of(cell.plan.lam))
        return {value: min(own) for value, own in found.items() if len(own) == 1}

    def axis_name(self, axis: int) -> str:
        aside = "horizon" if self.role(axis) == "lambda" else "λ"
        return joined(key_name(self.axes[axis]), f"({aside})" if self.asides(axis) else "")

    def labels(self, axis: int, by: str = " ") -> dict[Any, str]:
        asides = {value: f"({aside})" for value, aside in self.asides(axis).items()}
        return {value: joined(text_of(value), asides.get(value, ""), by=by) for value in self.along(axis)}

    @property
    def title(self) -> str:
        rest = dict(self.fixed)
        methods, protocol = {recipe.method for recipe in self.recipes}, rest.pop("protocol", "")
        method = method_name(rest.pop("method", min(methods) if len(methods) == 1 else ""))
        split = f"{rest.pop('split')} split" if "split" in rest else ""
        subject = joined(joined(method, loss_name(rest.pop("loss", "")), by=" + "), protocol, by=" on ")
        return joined(qualified(subject, rest), split, by=", ")

    @cached_property
    def recipes(self) -> list[Recipe]:
        return list(dict.fromkeys(cell.recipe for cell in self.cells.values()))

    @property
    def classifiers(self) -> tuple[str, ...]:
        return max((recipe.judges for recipe in self.recipes), key=len)

    def rivals(self, classifier: str) -> list[Cell]:
        """What stands for each other loss in its recipes."""
        own = {cell.loss for cell in self.cells.values()}
        arms = (arm for recipe in self.recipes for arm in recipe.arms.values() if arm.loss not in own)
        return [cell for arm in arms for cell in arm.shown(classifier)]

    def position_of(self, rival: Cell) -> dict[str, Any]:
        """Those of the axes that tell a rival from the others of its loss."""
        return {key: value for key, value in rival.coordinates.items() if key in self.axes and len(self.recipes) > 1}

    def standing(self, metric: str) -> tuple[Cell | None, set[Cell]]:
        """The best cell, and those that cannot be told from it. One seed names neither."""
        rivals = [cell for cell in self.cells.values() if cell.can_win]
        best = best_of(rivals, metric)
        if best is None or len(rivals) < 2 or best.estimate(metric).n < 2:
            return None, set()
        lead = best.values(metric)
        return best, {c for c in rivals if c is not best and cannot_be_told_from(lead, c.values(metric), len(rivals))}


def panels_of(results: Results, axes: Axes | None = None) -> list[Panel]:
    """The largest come first."""
    cells = [cell for recipe in results.compared for cell in recipe.cells]
    if axes and "loss" in (axes := _checked(axes, cells)):
        return _panels([cell for r in results.compared for cell in r.featured() if cell.is_trained], axes)
    by_loss = defaultdict(list)
    # A search's winners are a few scattered points, not a grid.
    for cell in cells if axes else (c for c in cells if not c.in_search and not c.recipe.only_confirms):
        by_loss[cell.loss].append(cell)
    found = {loss: _panels(own, axes or _natural_axes(own)) for loss, own in by_loss.items()}
    # A reference with nothing of its own to vary is a line in the others' panels.
    reference = found.pop(results.reference.name, [])
    panels = [panel for own in found.values() for panel in own]
    panels += [panel for panel in reference if len(panel.recipes) < len(panel.cells) or not any(found.values())]
    return sorted(panels, key=lambda panel: -len(panel.cells))


def _panels(cells: list[Cell], axes: Axes | None) -> list[Panel]:
    if axes is None:
        return []
    groups: dict[tuple[Any, ...], dict[tuple[Any, Any], Cell]] = defaultdict(dict)
    for cell in cells:
        known = cell.settings | cell.coordinates
        if all(axis in known for axis in axes):
            at = [tuple(known[axis]) if isinstance(known[axis], list) else known[axis] for axis in axes]
            groups[_elsewhere(cell, axes)][at[0], at[1]] = cell
    return [Panel(axes, dict(rest), members) for rest, members in groups.items() if len(members) > 1]


def _as_given(cell: Cell) -> dict[str, Any]:
    """One horizon gives each recipe a λ of its own."""
    keys, own = cell.plan.tal_keys, dict(cell.coordinates)
    if cell.settings.get(keys.get("horizon", "")):
        del own[keys["lambda"]]
        own[keys["horizon"]] = cell.settings[keys["horizon"]]
    return own


def _elsewhere(cell: Cell, axes: Axes) -> tuple[Any, ...]:
    """Its coordinates off the axes."""
    memory = {cell.plan.tal_keys.get(name) for name in ("lambda", "horizon")}
    on_axes = {*axes, *(memory if memory & set(axes) else ()), *(cell.plan.loss_keys if "loss" in axes else ())}
    return tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in _as_given(cell).items() if k not in on_axes)


def _checked(axes: Axes, cells: list[Cell]) -> Axes:
    known = {key for cell in cells for key in (*cell.settings, *cell.coordinates)} - {"seed"}
    rows, columns = map(normal_key, axes)
    for key in (rows, columns):
        if key not in known:
            raise InputError(f"--axes: these trials have no setting {key}. {suggest(key, known)}")
    if rows == columns:
        raise InputError("--axes: give two different settings")
    return rows, columns


def _natural_axes(cells: list[Cell]) -> Axes | None:
    """For the cells of one loss: its own options that vary, and then other settings that do."""
    keys, values = cells[0].plan.tal_keys, defaultdict[tuple[str, str], set[str]](set)
    for cell in cells:
        for key, value in _as_given(cell).items():
            values[key, ""].add(str(value))
        for key, value in cell.options.items():  # a λ that its horizon stands in for, within one recipe
            values[key, cell.recipe.id].add(str(value))
    varying = [key for (key, _), seen in values.items() if len(seen) > 1]
    varying = list(dict.fromkeys(k for k in varying if k not in (*_NOT_A_GRID, keys.get("horizon"))))
    own = [key for key in cells[0].options if key in varying]
    if keys and own[:2] in ([keys["lambda"]], [keys["r"]], [keys["lambda"], keys["r"]]):
        return keys["lambda"], keys["r"]
    first, *others = [*own, *(key for key in varying if key not in own), "method"]
    return (first, others[0]) if others else None
