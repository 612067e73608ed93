"""The paper's findings, on these runs: who is favoured, who gains, what the features look like, what it costs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tal_study.reporting import paper_figures
from tal_study.reporting.cells import Cell, Recipe, on_shared_seeds
from tal_study.reporting.context import Block, Context
from tal_study.reporting.figure import line_with_band, shared_legend, whole_ticks
from tal_study.reporting.labels import CLASSIFIER_NAMES
from tal_study.reporting.sections import feature_space, q_curves
from tal_study.reporting.sections.sheet import cell_style, classifier_axes, sheet_plots
from tal_study.reporting.stats import Estimate, Seed
from tal_study.reporting.style import ink
from tal_study.reporting.table import Table
from tal_study.reporting.values import bounds, marks_explained, named, signed
from tal_study.storage.metrics import by_arrival
from tal_study.storage.stored_trial import StoredTrial
from tal_study.util.wording import joined

Pairs = dict[Seed, tuple[StoredTrial, StoredTrial]]  # the reference's trial, and the cell's


def blocks(context: Context) -> Iterator[Block]:
    recipes = [recipe for recipe in context.results.compared if recipe.featured()]
    caption = "After the last task. A bias to new classes gives old ones high precision and low recall."
    yield from sheet_plots(
        context, recipes, "precision_recall", "Precision and recall", caption, _draw_precision_recall
    )
    paired = [recipe for recipe in recipes if _pairs(recipe)]
    caption = f"After the last task, less that of {context.reference} on the same seed, with 95% intervals."
    yield from sheet_plots(context, paired, "recall_change", "Change in recall by class age", caption, _draw_recall)
    yield from feature_space.plots(context, recipes)
    yield from q_curves.plots(recipes)
    yield from _time_overhead(context, paired)


def _pairs(recipe: Recipe) -> dict[Cell, Pairs]:
    found = {}
    for cell, trials in on_shared_seeds(recipe.featured()).items():
        other = cell.reference(recipe.a_means[0])
        if cell.is_trained and other and (seeds := [seed for seed in trials if seed in other.done]):
            found[cell] = {seed: (other.done[seed], trials[seed]) for seed in seeds}
    return found


def _final_rate(trials: Iterable[StoredTrial], classifier: str, out_of: str) -> np.ndarray:
    """Right predictions as a percentage of the count `out_of`, for each task's classes, pooled over `trials`."""
    counts = [[by_arrival(t.tasks, key)[-1] for key in (f"{classifier}_correct", out_of)] for t in trials]
    correct, total = np.sum(counts, 0)
    return 100 * correct / np.where(total > 0, total, np.nan)


def _draw_precision_recall(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, classifier, axes in classifier_axes(figure, sheet):
        tasks = range(1, len(recipe.plan.task_sizes) + 1)
        for cell, trials in on_shared_seeds(recipe.featured()).items():
            if cell.is_trained:
                style = cell_style(context, cell, sheet) | {"linestyle": "-"}
                axes.plot(tasks, _final_rate(trials.values(), classifier, "images"), **style)
                style |= {"linestyle": ":", "markerfacecolor": "none", "label": None}
                axes.plot(tasks, _final_rate(trials.values(), classifier, f"{classifier}_predicted"), **style)
        whole_ticks(axes, len(tasks))
        label = f"{CLASSIFIER_NAMES[classifier]} recall and precision (%)"
        axes.set(xlabel="task in which the class arrived", ylabel=label, ylim=(0, 100))
    for name, line in (("solid: recall", "-"), ("dotted: precision", ":")):
        axes.plot([], [], color="grey", linestyle=line, label=name)
    shared_legend(figure)


def _draw_recall(context: Context, sheet: list[Recipe], figure: Any) -> None:
    for recipe, classifier, axes in classifier_axes(figure, sheet):
        ages = range(len(recipe.plan.task_sizes))
        for cell, pairs in _pairs(recipe).items():
            if all(f"{classifier}_a_mean" in other.metrics for other, _ in pairs.values()):
                rates = {seed: [_final_rate([t], classifier, "images") for t in pair] for seed, pair in pairs.items()}
                changes = {seed: (own - other)[::-1] for seed, (other, own) in rates.items()}
                line_with_band(axes, ages, changes, **cell_style(context, cell, sheet))
        axes.axhline(0, color=ink(), linewidth=0.7)
        axes.set_xticks(ages[:: -(-len(ages) // 10)])
        axes.set(xlabel="class age (tasks)", ylabel=f"change in {CLASSIFIER_NAMES[classifier]} recall (points)")
    shared_legend(figure)


def _same_hardware(pair: Sequence[StoredTrial]) -> bool:
    kinds = {(attempt["device"], attempt["threads"]) for trial in pair for attempt in trial.attempts}
    return len(kinds) == 1 and all(trial.attempts for trial in pair)


def _time_overhead(context: Context, recipes: list[Recipe]) -> Iterator[Table]:
    rows, shown = [], []
    for cell, pairs in (item for recipe in recipes for item in _pairs(recipe).items()):
        alike = {seed: pair for seed, pair in pairs.items() if _same_hardware(pair)}
        seconds = {
            seed: [sum(t["train_seconds"] for t in trial.tasks) for trial in pair] for seed, pair in alike.items()
        }
        if seconds:
            overhead = Estimate.over({seed: 100 * (own / other - 1) for seed, (other, own) in seconds.items()})
            means = np.mean(list(seconds.values()), 0).tolist()
            rows.append([cell.recipe.name, named(cell), signed(overhead.mean), bounds(overhead), *means, overhead.n])
            shown.append(cell)
    columns = ["Baseline", "Loss", "Overhead (%)", "95% interval", "Reference (s)", "Own (s)", "n"]
    note = (
        f"Wall time of training, for seeds that ran on the same kind of device. The paper reports "
        f"{paper_figures.TIME_OVERHEAD_PERCENT}% for TAL over ce. Other work on the machine moves these times by more."
    )
    note = joined(note, marks_explained(shown, "A_Mean"))
    if rows:
        yield Table("time_overhead", f"Time overhead over {context.reference}", columns, rows, note, grouping=1)
