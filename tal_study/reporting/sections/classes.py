"""After the last task: how each class fares, and what it is mistaken for."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.cells import Cell, Recipe, on_shared_seeds
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, label_on
from tal_study.reporting.labels import CLASSIFIER_NAMES, loss_name
from tal_study.reporting.sections.sheet import matrix_axes, provenance
from tal_study.reporting.style import legible
from tal_study.reporting.table import Table
from tal_study.storage.tables import class_rows
from tal_study.util.wording import joined

_MOST_NAMED, _MOST_ANNOTATED = 20, 10  # classes
Matrices = dict[Cell, dict[str, np.ndarray]]  # by classifier, counts of [true, predicted] class


def blocks(context: Context) -> Iterator[Block]:
    recipes = [recipe for recipe in context.results.compared if recipe.featured()]
    for name, recipe in numbered("per_class", recipes, MOST_PLOTTED):
        yield from _confusion(name.replace("per_class", "confusion"), recipe)
        yield from (_accuracies(f"{name}_{classifier}", recipe, classifier) for classifier in recipe.classifiers)
    yield from left_out(recipes)


def _accuracies(name: str, recipe: Recipe, classifier: str) -> Table:
    """Classes are matched by name, since seeds may bring them in different orders."""
    found: dict[str, dict[Cell, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    trials = {cell: own for cell, own in on_shared_seeds(recipe.featured()).items() if cell.is_trained}
    for cell, own in trials.items():
        for row in (row for trial in own.values() for row in class_rows(trial, classifier)):
            found[row["class"]][cell].append(row)
    rows, records = [], []
    for label, by_cell in found.items():
        tasks = {row["task"] for own_rows in by_cell.values() for row in own_rows}
        task = min(tasks) if len(tasks) == 1 else None
        recalls = {cell: float(np.mean([row["recall"] for row in own_rows])) for cell, own_rows in by_cell.items()}
        rows.append([f"Task {task}" if task else "Any task", label, *map(recalls.get, trials)])
        records += [[label, task, c.name, len(by_cell[c]), by_cell[c][0]["images"], recalls[c]] for c in by_cell]
    tidy = Table("", "", ["Class", "Task", "Loss", "n", "Images", "Accuracy"], records)
    title = f"{CLASSIFIER_NAMES[classifier]} accuracy by class: {recipe.name}, {recipe.split} split"
    note = joined("Percent, after the last task: means over seeds.", provenance([recipe]))
    return Table(name, title, ["Arrival", "Class", *(loss_name(c.loss) for c in trials)], rows, note, 1, tidy)


def _confusion(name: str, recipe: Recipe) -> Iterator[Block]:
    trials = {cell: list(own.values()) for cell, own in on_shared_seeds(recipe.featured()).items() if cell.is_trained}
    plan, matrices = next(iter(trials.values()))[0].plan, {}
    size = sum(plan.task_sizes)
    for cell, own in trials.items():
        stored = [t.tasks[-1].get("confusion") for t in own if t.plan.class_order == plan.class_order]
        if any(stored):
            matrices[cell] = {key: _summed([c[key] for c in stored if c], size) for key in recipe.classifiers}
    if older := [cell.name for cell in trials if cell not in matrices]:
        yield f"{recipe.name} has no confusion matrix for {', '.join(older)}: releases before 0.3.0 stored none."
    if matrices:
        names = plan.class_names
        rows = [
            [cell.name, classifier, names[true], names[predicted], int(counts[true, predicted])]
            for cell, own_matrices in matrices.items()
            for classifier, counts in own_matrices.items()
            for true, predicted in np.argwhere(counts).tolist()
        ]
        data = Table(name, "", ["Loss", "Classifier", "Class", "Predicted", "Images"], rows)
        caption = "Each row is a class's images, summed over the seeds of one class order. Old classes come first."
        title = f"Confusion after the last task: {recipe.name}, {recipe.split} split"
        yield Plot(name, title, joined(caption, provenance([recipe])), partial(_draw, recipe, names, matrices), data)


def _summed(stored: list[dict[str, list[int]]], size: int) -> np.ndarray:
    counts = np.zeros((size, size), np.int64)
    for sparse in stored:
        counts[sparse["true"], sparse["predicted"]] += sparse["count"]
    return counts


def _draw(recipe: Recipe, names: list[str], matrices: Matrices, figure: Any) -> None:
    from matplotlib.colors import PowerNorm

    is_named = len(names) <= _MOST_NAMED
    labels = legible(names, 16) if is_named else []
    room = 0.07 * max(map(len, labels), default=0)
    grid = matrix_axes(figure, recipe, list(matrices), (2.7 + room / len(matrices), 2.4 + room / 2))
    norm = PowerNorm(0.5, 0, 100)  # mistakes are small shares, and would not show on a linear scale
    for row, classifier in zip(grid, recipe.classifiers, strict=True):
        for axes, own in zip(row, matrices.values(), strict=True):
            shares = 100 * own[classifier] / own[classifier].sum(1, keepdims=True).clip(1)
            image = axes.imshow(shares, norm=norm)
            for true, predicted in np.argwhere(shares >= 0.5).tolist() if len(names) <= _MOST_ANNOTATED else ():
                label_on(image, predicted, true, shares[true, predicted], f"{shares[true, predicted]:.0f}")
            if is_named:
                rotation = 90 if max(map(len, labels)) > 2 else 0
                axes.set_xticks(*([range(len(names)), labels] if axes in grid[-1] else [[], []]), rotation=rotation)
                axes.set_yticks(*([range(len(names)), labels] if axes is row[0] else [[]]))
            axes.grid(False)
        row[0].set_ylabel(f"{CLASSIFIER_NAMES[classifier]}: true class")
    for axes in grid[-1]:
        axes.set_xlabel("predicted class")
    figure.colorbar(image, ax=grid, label="share of the true class's images (%)", shrink=0.8)
