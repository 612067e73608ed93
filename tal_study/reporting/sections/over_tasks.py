"""Accuracy as tasks go by, and where it is lost."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, line_with_band, shared_legend, subplots, whole_ticks
from tal_study.reporting.labels import CLASSIFIER_NAMES, spread
from tal_study.reporting.sections.sheet import cell_style, classifier_axes, sheet_plots
from tal_study.storage.metrics import accuracy_matrix

_MOST_ANNOTATED_TASKS = 6


def blocks(context: Context) -> Iterator[Block]:
    recipes = [recipe for recipe in context.results.compared if context.featured(recipe)]
    caption = "Top-1 accuracy on all classes seen so far: means over seeds, with 95% intervals."
    yield from sheet_plots(context, recipes, "accuracy_over_tasks", "Accuracy over tasks", caption, _draw_curves)
    for name, recipe in numbered("accuracy_matrix", recipes, MOST_PLOTTED):
        caption = (
            "Accuracy on each task's classes after each later task, predicting among all seen, as a mean over seeds."
        )
        title = f"Accuracy matrix: {recipe.name}, {recipe.split} split"
        cells = [cell for cell in context.featured(recipe) if cell.loss != "balanced"] or context.featured(recipe)
        yield Plot(name, title, caption, partial(_draw_matrices, recipe, cells))
    yield from left_out(recipes)


def _draw_curves(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, classifier, axes in classifier_axes(figure, sheet):
        tasks = range(1, len(recipe.plan.task_sizes) + 1)
        for cell in context.featured(recipe):
            curves = [[task["accuracy"][f"{classifier}_top1"] for task in trial.tasks] for trial in cell.done.values()]
            line_with_band(axes, tasks, np.array(curves), **cell_style(cell, sheet))
        whole_ticks(axes, len(tasks))
        axes.set(xlabel="task", ylabel=f"{CLASSIFIER_NAMES[classifier]} accuracy (%)")
    for axes in figure.axes:  # an interval over few seeds can reach past what is possible
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, 0), min(high, 101))
    shared_legend(figure)


def _draw_matrices(recipe: Recipe, cells: list[Cell], figure: Any) -> None:
    count = len(recipe.plan.task_sizes)
    grid = subplots(figure, 1, len(recipe.classifiers) * len(cells), (2.7, 2.5))[0]
    views = [(classifier, cell) for classifier in recipe.classifiers for cell in cells]
    for axes, (classifier, cell) in zip(grid, views, strict=True):
        matrix = np.mean([accuracy_matrix(trial.tasks, classifier) for trial in cell.done.values()], axis=0)
        image = axes.imshow(matrix, cmap="cividis", vmin=0, vmax=100, extent=(0.5, count + 0.5, count + 0.5, 0.5))
        for after, task in zip(*np.tril_indices(count if count <= _MOST_ANNOTATED_TASKS else 0), strict=True):
            value = matrix[after, task]
            axes.text(task + 1, after + 1, f"{value:.0f}", ha="center", va="center", color="k" if value > 55 else "w")
        whole_ticks(axes, count)
        forgetting = spread(cell.estimate(f"{classifier}_forgetting"))
        title = f"{CLASSIFIER_NAMES[classifier]}, {cell.name}\nforgetting {forgetting}"
        axes.set(yticks=axes.get_xticks(), xlabel="classes of task", title=title)
    grid[0].set_ylabel("after task")
    figure.colorbar(image, ax=grid, label="accuracy (%)", shrink=0.8)
