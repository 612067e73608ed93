"""What every section of the report is given."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.figure import Plot
from tal_study.reporting.grids import Panel
from tal_study.reporting.results import Results
from tal_study.reporting.table import Table
from tal_study.reporting.verdict import Verdict

T = TypeVar("T")
Block = Table | Plot | str
MOST_PLOTTED = 6  # figures of one kind; the tables always hold everything
_RECIPES_PER_SHEET = 5


@dataclass(frozen=True)
class Context:
    results: Results
    verdict: Verdict
    panels: list[Panel]
    umap: bool

    def pairs(self) -> list[tuple[Cell, Cell]]:
        """For each recipe that has both: its `ce` control and the cell that stands for it."""
        found = ((recipe.controls.get("ce"), self.results.chosen(recipe)) for recipe in self.results.compared)
        return [(control, chosen) for control, chosen in found if control and control.done and chosen]

    def featured(self, recipe: Recipe) -> list[Cell]:
        return [cell for cell in (*recipe.controls.values(), self.results.chosen(recipe)) if cell and cell.done]

    def sheets(self, recipes: Sequence[Recipe]) -> list[list[Recipe]]:
        """Recipes that can share a figure: a few of one protocol and split."""
        groups = defaultdict(list)
        for recipe in recipes:
            groups[recipe.protocol, recipe.split].append(recipe)
        size = _RECIPES_PER_SHEET
        return [group[start : start + size] for group in groups.values() for start in range(0, len(group), size)]


def numbered(name: str, items: Sequence[T], most: int | None = None) -> Iterator[tuple[str, T]]:
    """A file name for each item. The first keeps the plain name, however many there are."""
    for index, item in enumerate(items[:most], 1):
        yield f"{name}_{index}" if index > 1 else name, item


def left_out(items: Sequence[object], most: int = MOST_PLOTTED) -> list[Block]:
    if len(items) <= most:
        return []
    return [f"Only the first {most} of {len(items)} are shown here; lambda_r.csv has every cell."]
