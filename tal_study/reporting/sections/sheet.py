"""Figures that set several baselines of one protocol side by side, each with all its losses."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tal_study.reporting.cells import Cell, Recipe, on_shared_seeds
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, side_by_side, subplots
from tal_study.reporting.labels import loss_name, metric_name
from tal_study.util.wording import joined

Draw = Callable[[Context, list[Recipe], Any], None]
PER_SHEET = 5


def sheet_plots(
    context: Context, recipes: Sequence[Recipe], name: str, title: str, caption: str, draw: Draw
) -> Iterator[Block]:
    groups = defaultdict(list)
    for recipe in recipes:
        groups[recipe.protocol, recipe.split].append(recipe)
    sheets = [
        group[start : start + PER_SHEET] for group in groups.values() for start in range(0, len(group), PER_SHEET)
    ]
    for file_name, sheet in numbered(name, sheets, MOST_PLOTTED):
        subject = f"{sheet[0].name if len(sheet) == 1 else sheet[0].protocol}, {sheet[0].split} split"
        yield Plot(file_name, f"{title}: {subject}", joined(caption, provenance(sheet)), partial(draw, context, sheet))
    yield from left_out(sheets)


def provenance(recipes: Sequence[Recipe]) -> str:
    """Which settings and seeds stand for the losses in a figure."""
    sentences = []
    for recipe in recipes:
        place, cells = f" for {recipe.baseline}" if len(recipes) > 1 else "", recipe.featured()
        for cell in cells:
            if selection := recipe.arms[cell.loss].selection:
                by = "" if cell.in_search else f" by {metric_name(recipe.a_means[0])}"
                sentences.append(f"{loss_name(cell.loss)}{place} is at {cell.setting}, {selection}{by}.")
        sentences.append(seeds_used(cells, place))
    return joined(*sentences)


def seeds_used(cells: Sequence[Cell], place: str = "") -> str:
    if len({tuple(cell.done) for cell in cells}) < 2:
        return ""
    used = [own for cell, own in on_shared_seeds(cells).items() if cell.can_win]
    if len(set(map(tuple, used))) == 1:
        return f"Only seeds that all have finished are used{place}: {len(used[0])}."
    return f"No seed is finished for all{place}, so each is shown on its own seeds."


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


def cell_style(context: Context, cell: Cell, sheet: list[Recipe]) -> dict[str, Any]:
    return {"label": cell.name if len(sheet) == 1 else loss_name(cell.loss), **context.style_of(cell.loss)}


def matrix_axes(figure: Any, recipe: Recipe, cells: list[Cell], size: tuple[float, float]) -> Any:
    """A row per classifier and a column per cell."""
    grid = subplots(figure, len(recipe.classifiers), len(cells), size)
    for axes, cell in zip(grid[0], cells, strict=True):
        axes.set_title(textwrap.fill(cell.name, 26))
    return grid
