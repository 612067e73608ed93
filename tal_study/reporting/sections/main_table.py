"""Each baseline under each loss."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.context import Block, Context
from tal_study.reporting.labels import CLASSIFIER_NAMES, MEASURES, loss_rank, method_name, method_rank, spread, units
from tal_study.reporting.sections import published
from tal_study.reporting.table import Table
from tal_study.reporting.values import (
    SELECTED,
    Value,
    bounds,
    is_selected,
    marks_explained,
    mean_and_std,
    named,
    seed_count,
    signed,
)
from tal_study.util.wording import joined


def blocks(context: Context) -> Iterator[Block]:
    recipes = context.results.compared
    tested = [recipe for recipe in recipes if recipe.split == "test"]
    if len({recipe.protocol for recipe in tested}) > 1:
        yield from (_by_protocol(cells, key) for key in CLASSIFIER_NAMES if (cells := _cells(tested, key)))
    yield from comparison_tables(context, recipes)
    yield from _head_to_head(context, recipes)
    yield from published.beside_main_table(recipes)


def _cells(recipes: list[Recipe], classifier: str) -> list[Cell]:
    return [cell for recipe in recipes for arm in recipe.arms.values() for cell in arm.shown(classifier)]


def comparison_tables(context: Context, recipes: list[Recipe]) -> Iterator[Table]:
    # What all rows share goes into the title, which keeps the table narrow.
    subjects = {r: {"Baseline": r.baseline, "Protocol": r.protocol, "Split": f"{r.split} split"} for r in recipes}
    seen = {key: {subject[key] for subject in subjects.values()} for key in ("Baseline", "Protocol", "Split")}
    varying = [key for key, values in seen.items() if len(values) > 1]
    shared = ", ".join(min(values) for values in seen.values() if len(values) == 1)
    columns = [*varying, "Loss", "A_Mean", "Gain", "95% interval", "A_Last", "Last gain", "Forgetting", "n"]
    gains = f"Gains are over {context.reference}, on shared seeds; intervals are uncorrected."
    if hosts := sorted({method_name(recipe.host.method) for recipe in recipes if recipe.host}):
        gains += f" A method that ran under ce alone is measured from {' or '.join(hosts)} under {context.reference}."
    for classifier, name in CLASSIFIER_NAMES.items():
        cells = _cells(recipes, classifier)
        rows = [[*(subjects[cell.recipe][key] for key in varying), *_scores(cell, classifier)] for cell in cells]
        note = joined(units(recipe.unit for recipe in recipes), gains, marks_explained(cells))
        if rows:
            title = joined(f"{name} accuracy", shared, by=": ")
            yield Table(f"main_{classifier}", title, columns, rows, note, grouping=len(varying))


def _scores(cell: Cell, classifier: str) -> list[Value]:
    metrics = [f"{classifier}_{measure}" for measure in (*MEASURES, "forgetting")]
    mean, last, forgetting = (mean_and_std(cell.estimate(metric)) for metric in metrics)
    gain, last_gain, seeds = cell.gain(metrics[0]), cell.gain(metrics[1]), seed_count(cell, metrics[0])
    return [named(cell), mean, signed(gain.mean), bounds(gain), last, signed(last_gain.mean), forgetting, seeds]


def _head_to_head(context: Context, recipes: list[Recipe]) -> Iterator[Table]:
    """The pairs that gains over the reference leave out, such as TAL against each cheap fix."""
    rows, shown = [], []
    for recipe in recipes:
        for classifier in recipe.judges:
            cells = [cell for cell in recipe.rivals(classifier) if not context.results.reference.includes(cell)]
            for cell, other in combinations(cells, 2):
                lead = cell.gain(f"{classifier}_a_mean", over=other)
                subject = [f"{recipe.name}, {recipe.split} split", CLASSIFIER_NAMES[classifier], _rival(cell)]
                against = Value(_rival(other).parts[:1], {"{}": _rival(other).fields["{}"]})
                rows.append([*subject, against, signed(lead.mean), bounds(lead), lead.n])
                shown += [cell, other]
    columns = ["Baseline", "Classifier", "Loss", "Against", "Lead", "95% interval", "n"]
    note = "Points of A_Mean, on shared seeds. Intervals are uncorrected; --reference tests against any one loss."
    if rows:
        yield Table("head_to_head", "Rivals, head to head", columns, rows, joined(note, marks_explained(shown)), 2)


def _rival(cell: Cell) -> Value:
    return Value((cell.label,), {"{}": cell.label}) if cell.recipe.host else named(cell)


def _by_protocol(cells: list[Cell], classifier: str) -> Table:
    """The paper's layout."""
    cells = sorted(cells, key=lambda c: (method_rank(c.recipe.method), c.recipe.baseline, loss_rank(c.loss)))
    protocols = sorted({cell.recipe.protocol for cell in cells})
    by_row: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in cells:
        by_row.setdefault((cell.recipe.baseline, cell.loss), {})[cell.recipe.protocol] = cell

    def entry(cell: Cell | None, measure: str) -> Value | None:
        if cell is None:
            return None
        score = joined(spread(cell.estimate(f"{classifier}_{measure}")), SELECTED * is_selected(cell))
        return Value((score, cell.shortfall and f"[{cell.shortfall}]"), {})

    rows: list[list[Any]] = []
    for (baseline, loss), row in by_row.items():
        names = {cell.name for cell in row.values()}
        scores = (entry(row.get(protocol), measure) for protocol in protocols for measure in MEASURES)
        rows.append([baseline, min(names) if len(names) == 1 else loss, *scores])
    columns = ["Baseline", "Loss", *(f"{protocol} {name}" for protocol in protocols for name in MEASURES.values())]
    title = f"{CLASSIFIER_NAMES[classifier]} accuracy by protocol, test split"
    note = joined(units(cell.recipe.unit for cell in cells), marks_explained(cells))
    records = [
        [c.recipe.baseline, c.recipe.protocol, named(c), seed_count(c, f"{classifier}_a_mean")]
        + [mean_and_std(c.estimate(f"{classifier}_{measure}")) for measure in MEASURES]
        for c in cells
    ]
    tidy = Table("", "", ["Baseline", "Protocol", "Loss", "n", *MEASURES.values()], records)
    return Table(f"main_by_protocol_{classifier}", title, columns, rows, note, grouping=1, tidy=tidy)
