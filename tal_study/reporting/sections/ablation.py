"""Ablation grids, as tables and heat maps."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting import paper_figures
from tal_study.reporting.cells import Cell
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, subplots
from tal_study.reporting.grids import TAL_AXES, Panel
from tal_study.reporting.labels import (
    CLASSIFIER_NAMES,
    MISSING,
    interval,
    key_name,
    metric_name,
    number,
    qualified,
    spread,
)
from tal_study.reporting.table import Signed, Table
from tal_study.settings.fields import text_of
from tal_study.util.wording import joined

MOST_TABULATED = 50
_MOST_ANNOTATED = 8  # columns or rows; beyond that a heat map has colours only
_MOST_TICKS = 12
LEGEND = (
    "Percent: mean ± standard deviation over seeds (paired gain over ce). * best, selected on the split shown. "
    "≈ cannot be told from the best, allowing for the number of cells. † Q fell below 0 in the last task."
)


def blocks(context: Context) -> Iterator[Block]:
    for index, (name, panel) in enumerate(numbered("grid", context.panels, MOST_TABULATED)):
        if index < MOST_PLOTTED:
            caption = f"Colour is the gain over ce. {LEGEND}" if _has_gains(panel) else LEGEND
            yield Plot(name.replace("grid", "heatmap"), panel.title, caption, partial(_draw_heat_maps, panel))
        yield from grid_tables(name, panel)
        yield from _beside_published(name, panel)
    yield from left_out(context.panels, MOST_TABULATED)


def _mark(cell: Cell, best: Cell | None, tied: set[Cell]) -> str:
    applies = {"*": cell is best, "≈": cell in tied, "†": cell.q_below_zero}
    return "".join(mark for mark in applies if applies[mark])


def _score_and_gain(cell: Cell, metric: str) -> tuple[str, str]:
    """Each is empty where there is none."""
    estimate, gain = cell.estimate(metric), cell.gain(metric)
    return spread(estimate) if estimate.n else "", f"({number(gain.mean, True)})" if gain.n else ""


def _entry(cell: Cell, metric: str, mark: str = "") -> str:
    shortfall = f"[{cell.shortfall}]" if cell.shortfall else ""
    return joined(*_score_and_gain(cell, metric), mark, shortfall) or MISSING


def grid_tables(name: str, panel: Panel) -> Iterator[Table]:
    columns = panel.along(1)
    header = [key_name(panel.axes[0]), *(f"{key_name(panel.axes[1])}={text_of(value)}" for value in columns)]
    seeds = " to ".join(map(str, sorted({pick(len(c.trials) for c in panel.cells.values()) for pick in (min, max)})))
    for classifier in panel.classifiers:
        metric = f"{classifier}_a_mean"
        best, tied = panel.standing(metric)
        entries = {at: _entry(cell, metric, _mark(cell, best, tied)) for at, cell in panel.cells.items()}
        rows = [[text_of(row), *(entries.get((row, column)) for column in columns)] for row in panel.along(0)]
        for control in panel.controls:
            label = qualified(control.loss, panel.position_of(control))
            rows.append([label, _entry(control, metric), *[""] * (len(columns) - 1)])
        yield Table(f"{name}_{classifier}", f"{metric_name(metric)}: {panel.title}, n={seeds}", header, rows, LEGEND)


def _beside_published(name: str, panel: Panel) -> Iterator[Table]:
    recipe = panel.recipes[0]
    is_the_papers = recipe.plan.paper_protocol == paper_figures.ABLATION_PROTOCOL and recipe.method == "icarl"
    if not (is_the_papers and panel.axes == TAL_AXES and panel.cells.keys() & paper_figures.ABLATION.keys()):
        return
    entries = [(recipe.controls["ce"], paper_figures.ABLATION_CE)] if "ce" in recipe.controls else []
    entries += [(cell, paper_figures.ABLATION[at]) for at, cell in panel.cells.items() if at in paper_figures.ABLATION]
    columns, rows = ["Loss", "Published", "Published gain"], []
    for classifier in CLASSIFIER_NAMES.values():
        columns += [f"Our {classifier}", f"{classifier} difference", f"{classifier} gain", f"{classifier} 95% interval"]
    for cell, figure in entries:
        row = [cell.name, figure, Signed(figure - paper_figures.ABLATION_CE if cell.loss == "tal" else math.nan)]
        for metric in (f"{classifier}_a_mean" for classifier in CLASSIFIER_NAMES):
            own, gain = cell.estimate(metric), cell.gain(metric)
            row += [spread(own), Signed(own.mean - figure), Signed(gain.mean), interval(gain)]
        rows.append(row)
    title = f"A_Mean beside the published λ × r table: {panel.title}"
    yield Table(f"{name}_published", title, columns, rows, paper_figures.ABLATION_CAVEATS)


def _has_gains(panel: Panel) -> bool:
    return any(cell.gain("head_a_mean").n for cell in panel.cells.values())


def _draw_heat_maps(panel: Panel, figure: Any) -> None:
    rows, columns = panel.along(0), panel.along(1)
    annotated = max(len(rows), len(columns)) <= _MOST_ANNOTATED
    size = (1.5 + 1.0 * max(len(columns), 2), 0.7 + 0.62 * max(len(rows), 2)) if annotated else (4.5, 3.6)
    has_gains = _has_gains(panel)
    row_of, column_of = ({value: index for index, value in enumerate(values)} for values in (rows, columns))
    for axes, classifier in zip(subplots(figure, 1, len(panel.classifiers), size)[0], panel.classifiers, strict=True):
        metric = f"{classifier}_a_mean"
        colours = np.full((len(rows), len(columns)), np.nan)
        for (row, column), cell in panel.cells.items():
            colours[row_of[row], column_of[column]] = (cell.gain if has_gains else cell.estimate)(metric).mean
        reach = np.abs(np.nan_to_num(colours)).max() or 1
        scale = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if has_gains else {"cmap": "cividis"}
        image = axes.imshow(colours, aspect="auto", **scale)
        axes.set_facecolor("#dddddd")
        figure.colorbar(image, label="gain over ce (points)" if has_gains else "accuracy (%)")
        for axis, key, values in ((axes.yaxis, panel.axes[0], rows), (axes.xaxis, panel.axes[1], columns)):
            step = -(-len(values) // _MOST_TICKS)
            axis.set_ticks(range(0, len(values), step), [text_of(value) for value in values[::step]])
            axis.set_label_text(key_name(key))
        controls = [f"{c.loss} {spread(c.estimate(metric))}" for c in panel.controls if len(panel.recipes) == 1]
        axes.set_title(joined(metric_name(metric), ", ".join(controls), by="\n"))
        best, tied = panel.standing(metric)
        for (row, column), cell in panel.cells.items():
            x, y = column_of[column], row_of[row]
            if cell is best:
                axes.plot(x + np.array([-1, 1, 1, -1, -1]) * 0.48, y + np.array([-1, -1, 1, 1, -1]) * 0.47, "k", lw=2)
            if annotated:
                text = _annotation(cell, metric, _mark(cell, best, tied))
                is_dark = not np.isnan(colours[y, x]) and sum(image.to_rgba(colours[y, x])[:3]) < 1.55
                axes.text(x, y, text, ha="center", va="center", size=7.5, color="white" if is_dark else "black")


def _annotation(cell: Cell, metric: str, mark: str) -> str:
    score, gain = _score_and_gain(cell, metric)
    # There is room for the count and the gravest cause; the table has the rest.
    shortfall = [part for part in cell.shortfall.split(", ")[:2] if "pending" not in part]
    return joined(score, joined(gain, mark), *shortfall, by="\n")
