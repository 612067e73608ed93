"""Each baseline with and without TAL."""

from collections.abc import Iterator
from typing import Any

from tal_study.reporting import paper_figures
from tal_study.reporting.cells import CONTROLS, Cell, Recipe
from tal_study.reporting.context import Block, Context
from tal_study.reporting.labels import CLASSIFIER_NAMES, MISSING, interval, method_rank, spread
from tal_study.reporting.table import Signed, Table
from tal_study.util.wording import joined

_UNITS = "Percent: mean ± standard deviation over seeds."
_BEST_OF_GRID = "Of a grid, the best cell by NME A_Mean is shown, and so was"
_MEASURES = {"a_mean": "A_Mean", "a_last": "A_Last"}


def blocks(context: Context) -> Iterator[Block]:
    cells = _cells(context, context.results.compared)
    if len({cell.recipe.protocol for cell in cells}) > 1:
        yield from (_by_protocol(cells, classifier) for classifier in CLASSIFIER_NAMES)
    yield from comparison_tables(context, context.results.compared)
    yield from _beside_published(cells)


def _cells(context: Context, recipes: list[Recipe]) -> list[Cell]:
    """The controls and the chosen cell of each recipe. Where none can be chosen, its cells show why."""
    cells = []
    for recipe in recipes:
        chosen = context.results.chosen(recipe)
        cells += [*recipe.controls.values(), *([chosen] if chosen else context.results.contenders(recipe))]
    return cells


def comparison_tables(context: Context, recipes: list[Recipe]) -> Iterator[Table]:
    cells = _cells(context, recipes)
    results, note = context.results, f"{_UNITS} Gains over ce are paired; intervals uncorrected."
    selected = [cell for cell in cells if cell.loss not in CONTROLS and results.selection(cell)]
    origins = {
        results.selection(cell): "A search's winner was" if cell.id in results.confirmed else _BEST_OF_GRID
        for cell in selected
    }
    note += "".join(f" {origin} {selection}." for selection, origin in origins.items())
    if any(cell.q_below_zero for cell in cells):
        note += " † Q fell below 0 in the last task."
    # What all rows share goes into the title, which keeps the table narrow.
    subjects = {r: {"Baseline": r.baseline, "Protocol": r.protocol, "Split": f"{r.split} split"} for r in recipes}
    seen = {key: {subject[key] for subject in subjects.values()} for key in ("Baseline", "Protocol", "Split")}
    varying = [key for key, values in seen.items() if len(values) > 1]
    shared = ", ".join(min(values) for values in seen.values() if len(values) == 1)
    columns = [*varying, "Loss", "n", "A_Mean", "Gain", "95% interval", "A_Last", "Last gain", "Forgetting"]
    for classifier, name in CLASSIFIER_NAMES.items():
        scored = [cell for cell in cells if classifier in cell.recipe.classifiers]
        rows = [[*(subjects[cell.recipe][key] for key in varying), *_scores(cell, classifier)] for cell in scored]
        if rows:
            yield Table(f"main_{classifier}", joined(f"{name} accuracy", shared, by=": "), columns, rows, note)


def _scores(cell: Cell, classifier: str) -> list[object]:
    mean, last, forgetting = (spread(cell.estimate(f"{classifier}_{name}")) for name in (*_MEASURES, "forgetting"))
    gain, last_gain = (cell.gain(f"{classifier}_{name}") for name in _MEASURES)
    seeds = cell.shortfall or len(cell.done)
    name = f"{cell.name} †" if cell.q_below_zero else cell.name
    return [name, seeds, mean, Signed(gain.mean), interval(gain), last, Signed(last_gain.mean), forgetting]


def _by_protocol(cells: list[Cell], classifier: str) -> Table:
    """The paper's layout."""
    cells = sorted((c for c in cells if c.recipe.split == "test"), key=lambda cell: method_rank(cell.recipe.method))
    protocols = sorted({cell.recipe.protocol for cell in cells})
    by_row: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in cells:
        by_row.setdefault((cell.recipe.baseline, cell.name), {})[cell.recipe.protocol] = cell

    def entry(cell: Cell | None, measure: str) -> str:
        if cell is None:
            return MISSING
        score = spread(cell.estimate(f"{classifier}_{measure}"))
        return f"{score} [{cell.shortfall}]" if cell.shortfall else score

    columns = ["Baseline", "Loss", *(f"{protocol} {name}" for protocol in protocols for name in _MEASURES.values())]
    rows = [[*key, *(entry(row.get(p), m) for p in protocols for m in _MEASURES)] for key, row in by_row.items()]
    title = f"{CLASSIFIER_NAMES[classifier]} accuracy by protocol, test split"
    return Table(f"main_by_protocol_{classifier}", title, columns, rows, _UNITS)


def _beside_published(cells: list[Cell]) -> Iterator[Table]:
    columns, rows = ["Protocol", "Baseline", "Loss"], []
    for measure in _MEASURES.values():
        columns.append(f"Published {measure}")
        columns += [text for name in CLASSIFIER_NAMES.values() for text in (f"{name} {measure}", "Difference")]
    for cell in cells:
        recipe = cell.recipe
        figures = paper_figures.MAIN_TABLE.get((recipe.plan.paper_protocol or "", recipe.method, cell.loss))
        if figures:
            row: list[Any] = [recipe.plan.paper_protocol, recipe.baseline, cell.name]
            for measure, figure in zip(_MEASURES, figures, strict=True):
                ours = [cell.estimate(f"{classifier}_{measure}") for classifier in CLASSIFIER_NAMES]
                row += [figure, *(value for own in ours for value in (spread(own), Signed(own.mean - figure)))]
            rows.append(row)
    if rows:
        title = "Beside the published figures, test split"
        yield Table("main_published", title, columns, rows, paper_figures.MAIN_TABLE_CAVEATS)
