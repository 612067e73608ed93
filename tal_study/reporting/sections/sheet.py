"""Figures that set several baselines of one protocol side by side."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import CONTROL_STYLES, Plot, series_style, side_by_side
from tal_study.util.wording import joined

Draw = Callable[[Context, list[Recipe], Any], None]


def sheet_plots(
    context: Context, recipes: Sequence[Recipe], name: str, title: str, caption: str, draw: Draw
) -> Iterator[Block]:
    sheets = context.sheets(recipes)
    for file_name, sheet in numbered(name, sheets, MOST_PLOTTED):
        subject = sheet[0].name if len(sheet) == 1 else sheet[0].protocol
        chosen = [(recipe, cell) for recipe in sheet if (cell := context.results.chosen(recipe))]
        shown = "; ".join(
            joined(f"{recipe.baseline}: {cell.name}", context.results.selection(cell), by=", ")
            for recipe, cell in chosen
        )
        full_caption = f"{caption} Shown are {shown}." if shown else caption
        yield Plot(
            file_name, f"{title}: {subject}, {sheet[0].split} split", full_caption, partial(draw, context, sheet)
        )
    yield from left_out(sheets)


def recipe_axes(figure: Any, sheet: list[Recipe], views: int) -> Iterator[tuple[Recipe, Any]]:
    for recipe, column in zip(sheet, side_by_side(figure, len(sheet), views), strict=True):
        if len(sheet) > 1:
            column[0].set_title(textwrap.fill(recipe.baseline, 32))
        yield recipe, column


def classifier_axes(figure: Any, sheet: list[Recipe]) -> Iterator[tuple[Recipe, str, Any]]:
    """The baselines share each classifier's scale, so that they can be compared by eye."""
    classifiers = max((recipe.classifiers for recipe in sheet), key=len)
    leftmost: dict[str, Any] = {}
    for recipe, column in recipe_axes(figure, sheet, len(classifiers)):
        for classifier, axes in zip(classifiers, column, strict=True):
            if classifier in recipe.classifiers:
                if leftmost.setdefault(classifier, axes) is not axes:
                    axes.sharey(leftmost[classifier])
                yield recipe, classifier, axes
            else:
                axes.set_axis_off()


def cell_style(cell: Cell, sheet: list[Recipe]) -> dict[str, Any]:
    label = cell.name if len(sheet) == 1 else cell.loss
    return {"label": label, **CONTROL_STYLES.get(cell.loss, series_style(0))}
