"""The paper's findings, on these runs: who is favoured, who gains, what the features look like, what it costs."""

import warnings
from collections.abc import Iterator
from typing import Any
from zipfile import is_zipfile

import numpy as np

from tal_study.reporting import paper_figures
from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.context import Block, Context
from tal_study.reporting.figure import COLOURS, MARKERS, line_with_band, series_style, shared_legend, whole_ticks
from tal_study.reporting.labels import CLASSIFIER_NAMES, interval, metric_name, spread
from tal_study.reporting.sections.sheet import cell_style, classifier_axes, recipe_axes, sheet_plots
from tal_study.reporting.stats import Estimate
from tal_study.reporting.table import Signed, Table
from tal_study.storage.metrics import by_arrival
from tal_study.storage.stored_trial import FEATURES, StoredTrial
from tal_study.util.errors import InputError

_MOST_CURVE_POINTS = 400


def blocks(context: Context) -> Iterator[Block]:
    paired = [control.recipe for control, chosen in context.pairs() if _by_seed(control, chosen)]
    caption = "After the last task. A bias to new classes gives old ones high precision and low recall."
    yield from sheet_plots(context, paired, "precision_recall", "Precision and recall", caption, _draw_precision_recall)
    caption = "After the last task, less that of ce on the same seed, with 95% intervals."
    yield from sheet_plots(context, paired, "recall_change", "Change in recall by class age", caption, _draw_recall)
    projection = "UMAP" if context.umap else "PCA"
    caption = f"{projection} of a stored sample of normalised features after the last task, for one seed."
    sampled = [
        recipe for recipe in paired if all(is_zipfile(t.path / FEATURES) for t in _paired_trials(context, recipe)[0])
    ]
    yield from sheet_plots(context, sampled, "features", f"Feature space ({projection})", caption, _draw_features)
    with_q = [r for r in context.results.compared if (cell := context.results.chosen(r)) and cell.loss == "tal"]
    caption = "At the end of each epoch, for one seed, averaged over the classes that arrived in each task."
    yield from sheet_plots(context, with_q, "q_by_age", "Q and α·w(Q) over training", caption, _draw_q)
    yield from _against_balanced(context)
    yield from _time_overhead(context)


def _by_seed(control: Cell, cell: Cell) -> list[tuple[StoredTrial, StoredTrial]]:
    controls = {trial.settings["seed"]: trial for trial in control.done.values()}
    return [
        (controls[trial.settings["seed"]], trial) for trial in cell.done.values() if trial.settings["seed"] in controls
    ]


def _compared_cells(context: Context, recipe: Recipe) -> tuple[Cell, Cell]:
    chosen = context.results.chosen(recipe)
    assert chosen is not None
    return recipe.controls["ce"], chosen


def _paired_trials(context: Context, recipe: Recipe) -> list[tuple[StoredTrial, StoredTrial]]:
    return _by_seed(*_compared_cells(context, recipe))


def _final_rate(trials: list[StoredTrial], classifier: str, out_of: str) -> np.ndarray:
    """Right predictions as a percentage of the count `out_of`, for each task's classes, pooled over `trials`."""
    correct, total = (
        np.sum([by_arrival(t.tasks, key)[-1] for t in trials], 0) for key in (f"{classifier}_correct", out_of)
    )
    return 100 * correct / np.where(total > 0, total, np.nan)


def _draw_precision_recall(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, classifier, axes in classifier_axes(figure, sheet):
        for cell in _compared_cells(context, recipe):
            style = cell_style(cell, sheet)
            for name, out_of, line, marker in (
                ("recall", "images", "-", "o"),
                ("precision", f"{classifier}_predicted", ":", "^"),
            ):
                rates = _final_rate(list(cell.done.values()), classifier, out_of)
                label = f"{name}, {style['label']}"
                axes.plot(
                    np.arange(len(rates)) + 1, rates, color=style["color"], linestyle=line, marker=marker, label=label
                )
        whole_ticks(axes, len(rates))
        axes.set(xlabel="task in which the class arrived", ylabel=f"{CLASSIFIER_NAMES[classifier]} (%)", ylim=(-2, 102))
    shared_legend(figure, 2)


def _draw_recall(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, classifier, axes in classifier_axes(figure, sheet):
        recalls = np.array(
            [[_final_rate([t], classifier, "images") for t in pair] for pair in _paired_trials(context, recipe)]
        )
        change = (recalls[:, 1] - recalls[:, 0])[:, ::-1]
        ages = range(change.shape[1])
        line_with_band(axes, ages, change, "", **series_style(0))
        axes.axhline(0, color="#333333", linewidth=0.7)
        axes.set_xticks(ages[:: -(-len(ages) // 10)])
        axes.set(xlabel="class age (tasks)", ylabel=f"change in {CLASSIFIER_NAMES[classifier]} recall (points)")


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


def _draw_features(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, column in recipe_axes(figure, sheet, 2):
        for axes, cell, trial in zip(
            column, _compared_cells(context, recipe), _paired_trials(context, recipe)[0], strict=True
        ):
            with np.load(trial.path / FEATURES) as stored:
                points, labels = _project(stored["features"].astype(np.float32), context.umap), stored["labels"]
            arrival = np.repeat(np.arange(len(trial.plan.task_sizes)) + 1, trial.plan.task_sizes)
            classes = np.unique(labels)
            per_colour = -(-len(classes) // len(COLOURS))
            for index, label in enumerate(classes):
                name = f"task {arrival[label]}: {trial.plan.class_names[label][:24]}"
                look = {"color": COLOURS[index // per_colour], "marker": MARKERS[index % per_colour * 2]}
                axes.scatter(*points[labels == label].T, s=14, alpha=0.75, linewidths=0, label=name, **look)
            axes.set(xticks=[], yticks=[], xlabel=cell.name)
    shared_legend(figure, 5)


def _draw_q(context: Context, sheet: list[Recipe], figure: Any) -> None:
    from matplotlib import cm, colors, ticker

    tasks = max(len(recipe.plan.task_sizes) for recipe in sheet)
    scale = cm.ScalarMappable(colors.BoundaryNorm(np.arange(tasks + 1) + 0.5, 256), "viridis")
    for recipe, column in recipe_axes(figure, sheet, 2):
        cell = context.results.chosen(recipe)
        assert cell is not None
        epochs = next(iter(cell.done.values())).epochs
        per_task = np.bincount([epoch["task"] for epoch in epochs])
        first = np.cumsum(per_task) - per_task
        progress = [e["task"] - 1 + (i + 1 - first[e["task"]]) / per_task[e["task"]] for i, e in enumerate(epochs)]
        shown = range(0, len(epochs), -(-len(epochs) // _MOST_CURVE_POINTS) or 1)
        for axes, key, name in zip(column, ("q", "weight"), ("Q", "α·w(Q)"), strict=True):
            for task in range(len(recipe.plan.task_sizes)):
                own = [index for index in shown if epochs[index]["task"] > task]
                values = [epochs[index]["by_arrival"][key][task] for index in own]
                axes.plot([progress[index] for index in own], values, color=scale.to_rgba(np.array([task + 1]))[0])
            axes.set(xlabel="tasks trained", ylabel=name)
        column[1].axhline(1, color="#333333", linewidth=0.7, linestyle="--")
    ticks = ticker.MaxNLocator(integer=True)
    figure.colorbar(scale, ax=figure.axes, label="task in which the class arrived", ticks=ticks)


def _against_balanced(context: Context) -> Iterator[Table]:
    rows = []
    for recipe in context.results.compared:
        if "balanced" in recipe.controls and (cell := context.results.chosen(recipe)):
            for metric in recipe.a_means:
                gain, own = cell.gain(metric, over=recipe.controls["balanced"]), spread(cell.estimate(metric))
                control = spread(recipe.controls["balanced"].estimate(metric))
                subject = [f"{recipe.name}, {recipe.split}", cell.name, metric_name(metric)]
                rows.append([*subject, own, control, Signed(gain.mean), interval(gain), gain.n])
    columns = ["Baseline", "Loss", "Metric", "Mean", "Balanced", "Difference", "95% interval", "n"]
    note = "Balanced softmax has TAL's steady weights and no temporal part. Picking the best cell favours TAL."
    if rows:
        yield Table("against_balanced", "TAL against balanced softmax", columns, rows, note)


def _hardware(trial: StoredTrial) -> set[tuple[str, int]]:
    return {(attempt["device"], attempt["threads"]) for attempt in trial.attempts}


def _time_overhead(context: Context) -> Iterator[Table]:
    rows = []
    for control, cell in context.pairs():
        alike = [pair for pair in _by_seed(control, cell) if len(_hardware(pair[0]) | _hardware(pair[1])) == 1]
        seconds = [[sum(task["train_seconds"] for task in trial.tasks) for trial in pair] for pair in alike]
        if seconds:
            overhead = Estimate.of([100 * (own / plain - 1) for plain, own in seconds])
            means = np.mean(seconds, 0).tolist()
            rows.append([cell.recipe.name, cell.name, *means, Signed(overhead.mean), interval(overhead), overhead.n])
    columns = ["Baseline", "Loss", "ce (s)", "With it (s)", "Overhead (%)", "95% interval", "n"]
    note = (
        f"Wall time of training, for seeds that ran on the same kind of device. The paper reports "
        f"{paper_figures.TIME_OVERHEAD_PERCENT}%. Other work on the machine moves these times by more than that."
    )
    if rows:
        yield Table("time_overhead", "Time overhead", columns, rows, note)
