"""Ablation grids, as tables and heat maps."""

import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.cells import Cell
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, label_on, subplots
from tal_study.reporting.grids import Panel
from tal_study.reporting.labels import MISSING, key_name, loss_name, metric_name, number, qualified, spread, units
from tal_study.reporting.sections import published
from tal_study.reporting.table import Table
from tal_study.reporting.values import Q_BELOW_ZERO, SELECTED, Value, bounds, is_selected, mean_and_std, seed_count
from tal_study.settings.fields import text_of
from tal_study.util.wording import joined

MOST_TABULATED = 50
_MOST_ANNOTATED = 8  # columns or rows; beyond that a heat map has colours only
_MOST_TICKS = 9


def blocks(context: Context) -> Iterator[Block]:
    for index, (name, panel) in enumerate(numbered("grid", context.panels, MOST_TABULATED)):
        if index < MOST_PLOTTED:
            draw = partial(_draw_heat_maps, context, panel)
            yield Plot(name.replace("grid", "heatmap"), panel.title, _legend(context, panel), draw)
        yield from grid_tables(context, name, panel)
        yield from published.beside_ablation(name, panel)
    yield from left_out(context.panels, MOST_TABULATED)


def _legend(context: Context, panel: Panel) -> str:
    split = " or ".join(sorted({recipe.split for recipe in panel.recipes}))
    return joined(
        units(recipe.unit for recipe in panel.recipes),
        f"In brackets, the gain over {context.reference} on shared seeds.",
        f"{SELECTED} The best of its loss on shared seeds, selected on {split}, which flatters it.",
        "≈ Cannot be told from the best, allowing for the number of cells.",
        f"Each loss is at its best settings, selected on {split}." * ("loss" in panel.axes),
        f"{Q_BELOW_ZERO} Q fell below 0 in the last task." * any(cell.q_below_zero for cell in panel.cells.values()),
    )


def _mark(cell: Cell, best: Cell | None, tied: set[Cell]) -> str:
    applies = {SELECTED: cell is best, "≈": cell in tied, Q_BELOW_ZERO: cell.q_below_zero}
    return "".join(mark for mark in applies if applies[mark])


def _parts(cell: Cell, metric: str, mark: str) -> tuple[str, str]:
    """Its score, and its gain and marks. Each is empty where there is none."""
    estimate, gain = cell.estimate(metric), cell.gain(metric)
    return spread(estimate) if estimate.n else "", joined(f"({number(gain.mean, True)})" if gain.n else "", mark)


def _entry(cell: Cell, metric: str, mark: str) -> Value:
    parts = (*_parts(cell, metric, mark), cell.shortfall and f"[{cell.shortfall}]")
    return Value(parts if any(parts) else (MISSING,), {})


def grid_tables(context: Context, name: str, panel: Panel) -> Iterator[Table]:
    row_labels, column_labels = panel.labels(0), panel.labels(1)
    header = [panel.axis_name(0), *(f"{key_name(panel.axes[1])}={label}" for label in column_labels.values())]
    for classifier in panel.classifiers:
        metric, rivals = f"{classifier}_a_mean", panel.rivals(classifier)
        best, tied = panel.standing(metric)
        entries = {at: _entry(cell, metric, _mark(cell, best, tied)) for at, cell in panel.cells.items()}
        rows = [[label, *(entries.get((row, column)) for column in column_labels)] for row, label in row_labels.items()]
        for rival in rivals:
            entry = _entry(rival, metric, SELECTED * is_selected(rival))
            rows.append([qualified(rival.name, panel.position_of(rival)), entry, *[""] * (len(column_labels) - 1)])
        counts = [cell.estimate(metric).n for cell in panel.cells.values()]
        title = f"{metric_name(metric)}: {panel.title}, n={' to '.join(map(str, sorted({min(counts), max(counts)})))}"
        tidy = _tidy(panel, rivals, metric, best, tied)
        yield Table(f"{name}_{classifier}", title, header, rows, _legend(context, panel), tidy=tidy)


def _tidy(panel: Panel, rivals: list[Cell], metric: str, best: Cell | None, tied: set[Cell]) -> Table:
    placed = [*panel.cells.items(), *((tuple(map(panel.position_of(r).get, panel.axes)), r) for r in rivals)]
    rows = []
    for at, cell in placed:
        gain, where = cell.gain(metric), [value if value is None else text_of(value) for value in at]
        scores = [mean_and_std(cell.estimate(metric)), gain.mean, bounds(gain), seed_count(cell, metric)]
        is_best = cell is best or (cell in rivals and is_selected(cell))
        marks = [is_best, cell in tied, cell.recipe.split, cell.q_below_zero]
        rows.append([cell.name, *where, cell.plan.horizon, *scores, *marks])
    columns = ["Loss", *map(key_name, panel.axes), "horizon", "A_Mean", "Gain", "95% interval", "n"]
    return Table("", "", [*columns, "best", "tied with best", "selected on", "Q below 0"], rows)


def _colour(cell: Cell, metric: str, has_gains: bool) -> float:
    if not has_gains:
        return cell.estimate(metric).mean
    is_the_reference = cell.reference_arm and cell.reference_arm.best(metric.partition("_")[0]) is cell
    return 0 if is_the_reference else cell.gain(metric).mean


def _draw_heat_maps(context: Context, panel: Panel, figure: Any) -> None:
    rows, columns = panel.labels(0, "\n"), panel.labels(1, "\n")
    annotated = max(len(rows), len(columns)) <= _MOST_ANNOTATED
    size = (1.5 + 0.85 * max(len(columns), 2), 0.9 + 0.58 * max(len(rows), 2)) if annotated else (4.8, 4.2)
    has_gains = any(cell.gain("head_a_mean").n for cell in panel.cells.values())
    row_of, column_of = ({value: index for index, value in enumerate(values)} for values in (rows, columns))
    for axes, classifier in zip(subplots(figure, 1, len(panel.classifiers), size)[0], panel.classifiers, strict=True):
        metric = f"{classifier}_a_mean"
        colours = np.full((len(rows), len(columns)), np.nan)
        for (row, column), cell in panel.cells.items():
            colours[row_of[row], column_of[column]] = _colour(cell, metric, has_gains)
        reach = np.abs(np.nan_to_num(colours)).max() or 1
        scale = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if has_gains else {}
        image = axes.imshow(colours, aspect="auto", **scale)
        axes.set_facecolor("#dddddd")
        axes.grid(False)
        figure.colorbar(image, label=f"gain over {context.reference} (points)" if has_gains else "accuracy (%)")
        for index, axis, labels in ((0, axes.yaxis, rows), (1, axes.xaxis, columns)):
            step = -(-len(labels) // _MOST_TICKS)
            axis.set_ticks(range(0, len(labels), step), list(labels.values())[::step])
            axis.set_label_text(panel.axis_name(index))
        if not annotated:
            axes.tick_params("x", labelrotation=45)
        rivals = panel.rivals(classifier) if len(panel.recipes) == 1 else []
        scores = ", ".join(
            f"{loss_name(c.loss)} {number(c.estimate(metric).mean)}".replace(" ", "\xa0") for c in rivals
        )
        axes.set_title(joined(metric_name(metric), textwrap.fill(scores, int(size[0] * 11)), by="\n"))
        best, tied = panel.standing(metric)
        for (row, column), cell in panel.cells.items():
            x, y = column_of[column], row_of[row]
            if cell is best:
                axes.plot(x + np.array([-1, 1, 1, -1, -1]) * 0.48, y + np.array([-1, -1, 1, 1, -1]) * 0.47, "k", lw=2)
            if annotated:
                # There is room for the count and the gravest cause; the table has the rest.
                shortfall = [part for part in cell.shortfall.split(", ")[:2] if "pending" not in part]
                text = joined(*_parts(cell, metric, _mark(cell, best, tied)), *shortfall, by="\n")
                label_on(image, x, y, colours[y, x], text)
