"""Accuracy as tasks go by, and where it is lost."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.cells import Recipe, on_shared_seeds
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, label_on, line_with_band, shared_legend, whole_ticks
from tal_study.reporting.labels import CLASSIFIER_NAMES
from tal_study.reporting.sections.sheet import cell_style, classifier_axes, matrix_axes, provenance, sheet_plots
from tal_study.storage.metrics import accuracy_matrix

_MOST_ANNOTATED_TASKS = 6


def blocks(context: Context) -> Iterator[Block]:
    recipes = [recipe for recipe in context.results.compared if recipe.featured()]
    caption = "Top-1 accuracy on all classes seen so far: means, with 95% intervals."
    yield from sheet_plots(context, recipes, "accuracy_over_tasks", "Accuracy over tasks", caption, _draw_curves)
    for name, recipe in numbered("accuracy_matrix", recipes, MOST_PLOTTED):
        caption = "Mean accuracy on each task's classes after each later task, predicting among all seen."
        title = f"Accuracy matrix: {recipe.name}, {recipe.split} split"
        yield Plot(name, title, f"{caption} {provenance([recipe])}", partial(_draw_matrices, recipe))
    yield from left_out(recipes)


def _draw_curves(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, classifier, axes in classifier_axes(figure, sheet):
        tasks = range(1, len(recipe.plan.task_sizes) + 1)
        for cell, trials in on_shared_seeds(recipe.featured()).items():
            if classifier in cell.classifiers:
                name = cell.stored_as(f"{classifier}_top1")
                curves = {seed: [task["accuracy"][name] for task in trial.tasks] for seed, trial in trials.items()}
                line_with_band(axes, tasks, curves, **cell_style(context, cell, sheet))
        whole_ticks(axes, len(tasks))
        axes.set(xlabel="task", ylabel=f"{CLASSIFIER_NAMES[classifier]} accuracy (%)")
    shared_legend(figure)


def _draw_matrices(recipe: Recipe, figure: Any) -> None:
    count = len(recipe.plan.task_sizes)
    trials = {cell: own for cell, own in on_shared_seeds(recipe.featured()).items() if cell.is_trained}
    grid = matrix_axes(figure, recipe, list(trials), (2.3, 2.0))
    for row, classifier in zip(grid, recipe.classifiers, strict=True):
        for axes, own in zip(row, trials.values(), strict=True):
            matrix = np.mean([accuracy_matrix(trial.tasks, classifier) for trial in own.values()], axis=0)
            image = axes.imshow(matrix, vmin=0, vmax=100, extent=(0.5, count + 0.5, count + 0.5, 0.5))
            for after, task in np.argwhere(~np.isnan(matrix)).tolist() if count <= _MOST_ANNOTATED_TASKS else ():
                label_on(image, task + 1, after + 1, matrix[after, task], f"{matrix[after, task]:.0f}")
            whole_ticks(axes, count)
            axes.set_yticks(axes.get_xticks() if axes is row[0] else [])
            axes.grid(False)
        row[0].set_ylabel(f"{CLASSIFIER_NAMES[classifier]}, after task")
    for axes in grid[-1]:
        axes.set_xlabel("classes of task")
    figure.colorbar(image, ax=grid, label="accuracy (%)", shrink=0.8)
