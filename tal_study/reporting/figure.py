"""One style for every figure: colour-blind-safe, and sized for a paper."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tal_study.reporting.stats import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette. Controls keep black and orange; markers repeat what colours say.
COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
CONTROL_STYLES = {"ce": {"color": "#333333", "linestyle": "--"}, "balanced": {"color": "#E69F00", "linestyle": ":"}}
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # a $ in a class name stays a $
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
_CHARACTERS_PER_INCH = 13


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[Figure], None]

    def save(self, folder: Path) -> None:
        from matplotlib import style
        from matplotlib.figure import Figure

        with style.context(["default", _STYLE]):
            figure = Figure(layout="constrained")
            self.draw(figure)
            figure.suptitle(textwrap.fill(self.title, int(figure.get_figwidth() * _CHARACTERS_PER_INCH)))
            figure.savefig(folder / f"{self.name}.png")
            figure.set_layout_engine("none")  # laying it out is half the cost, and is done
            figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})


def subplots(figure: Figure, rows: int, columns: int, size: tuple[float, float] = (3.6, 2.7)) -> Any:
    figure.set_size_inches(max(columns * size[0], 5), rows * size[1] + 0.6)
    return figure.subplots(rows, columns, squeeze=False)


def side_by_side(figure: Figure, subjects: int, views: int) -> Any:
    """Axes as [subject][view]: a column per subject, or one row if there is only one."""
    if subjects == 1:
        return subplots(figure, 1, views)
    return subplots(figure, views, subjects, (3.6 if subjects < 3 else 2.6, 2.5)).T


def series_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def line_with_band(axes: Axes, x: Sequence[float], by_seed: np.ndarray, label: str, **style: Any) -> None:
    """The mean of (seeds, points) values, with its 95% interval."""
    estimates = [Estimate.of(column.tolist()) for column in by_seed.T]
    axes.plot(x, [estimate.mean for estimate in estimates], label=label, **style)
    low, high = [estimate.low for estimate in estimates], [estimate.high for estimate in estimates]
    axes.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)


def whole_ticks(axes: Axes, last: int) -> None:
    axes.set_xticks(range(1, last + 1, -(-last // 10)))


def shared_legend(figure: Figure, columns: int = 4) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=columns)
