"""What every section of the report is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from tal_study.reporting.figure import Plot
from tal_study.reporting.grids import Axes, Panel, panels_of
from tal_study.reporting.labels import loss_rank
from tal_study.reporting.results import Results
from tal_study.reporting.style import ink, series_style
from tal_study.reporting.table import Table
from tal_study.reporting.verdict import Verdict

Block = Table | Plot | str
MOST_PLOTTED = 6  # figures of one kind; the tables always hold everything


@dataclass(frozen=True)
class Context:
    results: Results
    verdict: Verdict
    panels: list[Panel]
    umap: bool

    @classmethod
    def of(cls, results: Results, axes: Axes | None = None, umap: bool = False) -> Self:
        return cls(results, Verdict(results), panels_of(results, axes), umap)

    @property
    def reference(self) -> str:
        return self.results.reference.label

    @cached_property
    def _coloured(self) -> list[str]:
        losses = {loss for recipe in self.results.recipes for loss in recipe.arms}
        return sorted(losses - {self.results.reference.name}, key=loss_rank)

    def style_of(self, loss: str) -> dict[str, Any]:
        """The same in every figure."""
        if loss in self._coloured:
            return series_style(self._coloured.index(loss))
        return {"color": ink(), "linestyle": "--"}


def numbered[T](name: str, items: Sequence[T], most: int | None = None) -> Iterator[tuple[str, T]]:
    """A file name for each item. The first keeps the plain name, however many there are."""
    for index, item in enumerate(items[:most], 1):
        yield f"{name}_{index}" if index > 1 else name, item


def left_out(items: Sequence[object], most: int = MOST_PLOTTED) -> list[Block]:
    if len(items) <= most:
        return []
    return [f"Only the first {most} of {len(items)} are shown here; lambda_r.csv has every cell."]
