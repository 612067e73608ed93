"""What each loss does to the features of a few classes, in two dimensions."""

import textwrap
import warnings
from collections.abc import Iterator
from typing import Any
from zipfile import is_zipfile

import numpy as np

from tal_study.reporting.cells import Cell, Recipe, on_shared_seeds
from tal_study.reporting.context import Block, Context
from tal_study.reporting.figure import shared_legend
from tal_study.reporting.sections.sheet import recipe_axes, sheet_plots
from tal_study.reporting.style import MARKERS, colours, legible
from tal_study.storage.stored_trial import FEATURES, StoredTrial
from tal_study.util.errors import InputError

_LEGEND_COLUMNS = 5


def plots(context: Context, recipes: list[Recipe]) -> Iterator[Block]:
    projection = "UMAP" if context.umap else "PCA"
    caption = (
        f"{projection} of a stored sample of normalised features after the last task, for one seed. "
        "Each class is numbered with the task in which it arrived."
    )
    sampled = [recipe for recipe in recipes if _samples(recipe)]
    yield from sheet_plots(context, sampled, "features", f"Feature space ({projection})", caption, _draw)


def _samples(recipe: Recipe) -> dict[Cell, StoredTrial]:
    first = {cell: next(iter(own.values())) for cell, own in on_shared_seeds(recipe.featured()).items()}
    return {cell: trial for cell, trial in first.items() if cell.is_trained and is_zipfile(trial.path / FEATURES)}


def _project(features: np.ndarray, umap: bool) -> np.ndarray:
    if not umap:
        centred = features - features.mean(0)
        return centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
    try:
        from umap import UMAP
    except ImportError:
        raise InputError('--umap needs the umap extra: pip install ".[umap]"') from None
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        projection = UMAP(n_neighbors=min(15, len(features) - 1), init="pca", random_state=0, n_jobs=1)
        return projection.fit_transform(features)


def _draw(context: Context, sheet: list[Recipe], figure: Any) -> None:
    samples = {recipe: _samples(recipe) for recipe in sheet}
    for recipe, column in recipe_axes(figure, sheet, max(map(len, samples.values()))):
        for axes in column[len(samples[recipe]) :]:
            axes.set_axis_off()
        for axes, (cell, trial) in zip(column, samples[recipe].items(), strict=False):
            with np.load(trial.path / FEATURES) as stored:
                points, labels = _project(stored["features"].astype(np.float32), context.umap), stored["labels"]
            arrival = np.repeat(np.arange(len(trial.plan.task_sizes)) + 1, trial.plan.task_sizes)
            classes, palette = np.unique(labels), colours()
            names = legible(trial.plan.class_names[label] for label in classes)
            per_colour = -(-len(classes) // len(palette))
            for index, (label, name) in enumerate(zip(classes, names, strict=True)):
                look = {"color": palette[index // per_colour], "marker": MARKERS[index % per_colour * 2 % len(MARKERS)]}
                name = f"{name} ({arrival[label]})".replace("_", "\u200b_", name.startswith("_"))  # or it is hidden
                axes.scatter(*points[labels == label].T, s=14, alpha=0.75, linewidths=0, label=name, **look)
            axes.set(xticks=[], yticks=[], xlabel=textwrap.fill(cell.name, 36))
    shared_legend(figure, _LEGEND_COLUMNS)
