"""Our figures beside the paper's, where the settings and the data are the paper's."""

import math
from collections.abc import Iterator
from typing import Any

from tal_study.reporting import paper_figures
from tal_study.reporting.cells import Recipe
from tal_study.reporting.grids import Panel
from tal_study.reporting.labels import CLASSIFIER_NAMES, MEASURES
from tal_study.reporting.table import Table
from tal_study.reporting.values import bounds, marks_explained, mean_and_std, named, signed
from tal_study.util.wording import joined


def beside_main_table(recipes: list[Recipe]) -> Iterator[Table]:
    columns, rows, shown = ["Protocol", "Baseline", "Loss"], [], []
    for measure in MEASURES.values():
        ours = (f"{name} {measure}{suffix}" for name in CLASSIFIER_NAMES.values() for suffix in ("", " difference"))
        columns += [f"Published {measure}", *ours]
    for recipe in recipes:
        for cell in (cell for arm in recipe.arms.values() for cell in arm.shown(recipe.classifiers[0])):
            figures = paper_figures.MAIN_TABLE.get((recipe.plan.paper_protocol or "", recipe.method, cell.loss))
            if figures:
                row: list[Any] = [recipe.plan.paper_protocol, recipe.baseline, named(cell)]
                for measure, figure in zip(MEASURES, figures, strict=True):
                    scores = [cell.estimate(f"{classifier}_{measure}") for classifier in CLASSIFIER_NAMES]
                    row += [figure, *(v for own in scores for v in (mean_and_std(own), signed(own.mean - figure)))]
                rows.append(row)
                shown.append(cell)
    if rows:
        note = joined(marks_explained(shown, "NME A_Mean"), paper_figures.MAIN_TABLE_CAVEATS)
        yield Table("main_published", "Beside the published figures, test split", columns, rows, note, grouping=2)


def beside_ablation(name: str, panel: Panel) -> Iterator[Table]:
    """Gains are over `ce` whatever the reference, as the paper's are."""
    recipe, figures = panel.recipes[0], paper_figures.ABLATION
    is_the_papers = recipe.plan.paper_protocol == paper_figures.ABLATION_PROTOCOL and recipe.method == "icarl"
    if not (is_the_papers and panel.axes == paper_figures.ABLATION_AXES and panel.cells.keys() & figures.keys()):
        return
    ce = recipe.arms["ce"].cells[0] if "ce" in recipe.arms else None
    entries = [(ce, paper_figures.ABLATION_CE)] if ce else []
    entries += [(cell, figures[at]) for at, cell in panel.cells.items() if at in figures]
    columns, rows = ["Loss", "Published", "Published gain"], []
    for classifier in CLASSIFIER_NAMES.values():
        columns += [f"Our {classifier}", f"{classifier} difference", f"{classifier} gain", f"{classifier} 95% interval"]
    for cell, figure in entries:
        row = [cell.name, figure, signed(math.nan if cell is ce else figure - paper_figures.ABLATION_CE)]
        for metric in (f"{classifier}_a_mean" for classifier in CLASSIFIER_NAMES):
            own = cell.estimate(metric)
            gain = cell.gain(metric, over=ce) if ce and cell is not ce else own.of([])
            row += [mean_and_std(own), signed(own.mean - figure), signed(gain.mean), bounds(gain)]
        rows.append(row)
    title = f"A_Mean beside the published λ × r table: {panel.title}"
    yield Table(f"{name}_published", title, columns, rows, paper_figures.ABLATION_CAVEATS)
