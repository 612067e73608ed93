"""Q over training, for every loss that records one."""

import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.context import MOST_PLOTTED, Block, left_out, numbered
from tal_study.reporting.figure import Plot, side_by_side
from tal_study.reporting.sections.sheet import PER_SHEET, provenance
from tal_study.reporting.style import ink
from tal_study.storage.stored_trial import StoredTrial
from tal_study.util.wording import joined

_MOST_CURVE_POINTS = 400
_CURVES = {"q": "Q", "weight": "α·w(Q)"}


def plots(recipes: list[Recipe]) -> Iterator[Block]:
    cells = [cell for recipe in recipes for cell in recipe.featured() if "q" in _recorded(cell)]
    sheets = [cells[start : start + PER_SHEET] for start in range(0, len(cells), PER_SHEET)]
    for name, sheet in numbered("q_by_age", sheets, MOST_PLOTTED):
        own = list(dict.fromkeys(cell.recipe for cell in sheet))
        title = joined("Q over training", f"{own[0].name}, {own[0].split} split" * (len(own) == 1), by=": ")
        caption = "At the end of each epoch, for one seed, averaged over the classes that arrived in each task."
        yield Plot(name, title, joined(caption, provenance(own)), partial(_draw, sheet))
    yield from left_out(sheets)


def _first_trial(cell: Cell) -> StoredTrial:
    return next(iter(cell.done.values()))


def _recorded(cell: Cell) -> list[str]:
    return [key for key in _CURVES if key in _first_trial(cell).tasks[-1]["per_class"]]


def _draw(cells: list[Cell], figure: Any) -> None:
    from matplotlib import cm, colors, ticker

    tasks = max(len(cell.plan.task_sizes) for cell in cells)
    scale = cm.ScalarMappable(colors.BoundaryNorm(np.arange(tasks + 1) + 0.5, 256), "viridis")
    grid = side_by_side(figure, len(cells), max(len(_recorded(cell)) for cell in cells))
    is_one_recipe = len({cell.recipe for cell in cells}) == 1
    for cell, column in zip(cells, grid, strict=True):
        column[0].set_title(textwrap.fill(joined("" if is_one_recipe else f"{cell.recipe.name}:", cell.name), 30))
        epochs = _first_trial(cell).epochs
        per_task = np.bincount(np.array([epoch["task"] for epoch in epochs], int))
        first = np.cumsum(per_task) - per_task
        progress = [e["task"] - 1 + (i + 1 - first[e["task"]]) / per_task[e["task"]] for i, e in enumerate(epochs)]
        shown = range(0, len(epochs), -(-len(epochs) // _MOST_CURVE_POINTS) or 1)
        for axes in column[len(_recorded(cell)) :]:
            axes.set_axis_off()
        for axes, key in zip(column, _recorded(cell), strict=False):
            for task in range(len(cell.plan.task_sizes)):
                own = [index for index in shown if epochs[index]["task"] > task]
                values = [epochs[index]["by_arrival"][key][task] for index in own]
                axes.plot([progress[index] for index in own], values, color=scale.to_rgba(np.array([task + 1]))[0])
            axes.set(xlabel="tasks trained", ylabel=_CURVES[key])
            if key == "weight":
                axes.axhline(1, color=ink(), linewidth=0.7, linestyle="--")
    ticks = ticker.MaxNLocator(integer=True)
    figure.colorbar(scale, ax=figure.axes, label="task in which the class arrived", ticks=ticks)
