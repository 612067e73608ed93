"""A figure, and the parts that figures share."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tal_study.reporting.stats import Estimate, Seed
from tal_study.reporting.style import FONT_SIZE, styled
from tal_study.reporting.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CHARACTERS_PER_INCH = 12
_MOST_IN_A_ROW = 3


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[Figure], None]
    data: Table | None = None  # stored beside it as CSV

    def figure(self) -> Figure:
        """Call it in the style."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        FigureCanvasAgg(figure)  # or each measurement of text makes a renderer of its own
        self.draw(figure)
        for axes in figure.axes:
            if axes.get_ylabel().endswith("(%)") and axes.lines:
                _stop_at_100(axes)
        figure.suptitle(textwrap.fill(self.title, int(figure.get_figwidth() / _scale() * _CHARACTERS_PER_INCH)))
        return figure

    def save(self, folder: Path) -> None:
        with styled():
            figure = self.figure()
            # Laying it out is half the cost, and `savefig` would draw everything once more for it, per format.
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)
            figure.savefig(folder / f"{self.name}.png")
            figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})


def _scale() -> float:
    """A style with larger text gets larger figures."""
    import matplotlib as mpl

    return max(1, mpl.rcParams["font.size"] / FONT_SIZE)


def _stop_at_100(axes: Axes) -> None:
    """An interval over few seeds can reach past what is possible."""
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 100))
    for line in axes.lines:
        line.set(clip_on=False, in_layout=False)  # a marker at 100 stays whole


def subplots(figure: Figure, rows: int, columns: int, size: tuple[float, float] = (3.4, 2.6)) -> Any:
    figure.set_size_inches(max(columns * size[0], 5) * _scale(), (rows * size[1] + 0.4) * _scale())
    return figure.subplots(rows, columns, squeeze=False)


def side_by_side(figure: Figure, subjects: int, views: int) -> Any:
    """Axes as [subject][view]: a column per subject, or rows of views if there is only one."""
    if subjects > 1:
        return subplots(figure, views, subjects, (3.4 if subjects < 3 else 2.5, 2.4)).T
    rows = -(-views // _MOST_IN_A_ROW)
    columns = -(-views // rows)
    grid = subplots(figure, rows, columns, (3.4 if columns < 3 else 2.6, 2.6)).reshape(1, -1)
    for spare in grid[0, views:]:
        spare.remove()
    return grid[:, :views]


def line_with_band(axes: Axes, x: Sequence[float], curves: Mapping[Seed, Any], **style: Any) -> None:
    """The mean of the seeds' curves, with its 95% interval."""
    estimates = [Estimate.over({seed: curve[i] for seed, curve in curves.items()}) for i in range(len(x))]
    axes.plot(x, [estimate.mean for estimate in estimates], **style)
    low, high = [estimate.low for estimate in estimates], [estimate.high for estimate in estimates]
    axes.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)


def whole_ticks(axes: Axes, last: int) -> None:
    axes.set_xticks(range(1, last + 1, -(-last // 10)))


def label_on(image: Any, x: float, y: float, value: float, text: str) -> None:
    """Text that can be read against the colour of `value`."""
    is_dark = not np.isnan(value) and np.dot(image.to_rgba(value)[:3], (0.3, 0.59, 0.11)) < 0.5
    colour = "white" if is_dark else "black"
    image.axes.text(x, y, text, ha="center", va="center", size="small", color=colour, in_layout=False)


def shared_legend(figure: Figure, columns: int | None = None) -> None:
    """Below the axes, in as many columns as fit. The figure grows to hold it."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {textwrap.fill(label, 60): handle for label, handle in zip(labels, handles, strict=True)}
    entries = dict(sorted(entries.items(), key=lambda entry: type(entry[1]).__name__))  # keeps kinds of line together
    width, height = figure.get_size_inches()
    for count in [columns] if columns and entries else range(min(len(entries), 6), 0, -1):
        figure.legends.clear()
        legend = figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=count)
        needed = np.multiply(legend.get_window_extent().size, (1.04, 1)) / figure.dpi  # text widths vary with the dpi
        if needed[0] <= width:
            break
    if entries:
        figure.set_size_inches(max(width, needed[0]), height + needed[1])
