"""How much the result depends on λ and r."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import CONTROL_STYLES, Plot, series_style, subplots
from tal_study.reporting.grids import Panel
from tal_study.reporting.labels import key_name, metric_name
from tal_study.reporting.table import Table
from tal_study.settings.fields import text_of

_MOST_LINES = 6
_MOST_TICKS = 8


def blocks(context: Context) -> Iterator[Block]:
    panels = [panel for panel in context.panels if any(cell.done for cell in panel.cells.values())]
    for name, panel in numbered("robustness", panels, MOST_PLOTTED):
        caption = "Lines are means, bars 95% intervals and dots single seeds. Bands are the controls' 95% intervals."
        if max(len(panel.along(axis)) for axis in (0, 1)) > _MOST_LINES:
            caption += f" At most {_MOST_LINES} evenly spaced lines are drawn."
        yield Plot(name, panel.title, caption, partial(_draw, panel))
    yield from left_out(panels)
    yield from _shares(context, panels)


def _shares(context: Context, panels: list[Panel]) -> Iterator[Table]:
    rows = []
    for panel in panels:
        for metric in (f"{classifier}_a_mean" for classifier in panel.classifiers):
            cells = [cell for cell in panel.cells.values() if cell.counts["diverged"] or cell.gain(metric).n]
            gains = [cell.gain(metric) for cell in cells if cell.can_win]
            signs = [context.verdict.sign(cell, metric) for cell in cells]
            counts = (sum(g.mean > 0 for g in gains), sum(g.low > 0 for g in gains), signs.count(1), signs.count(-1))
            if cells:
                shares = [f"{count} ({count / len(cells):.0%})" for count in counts]
                rows.append([panel.title, metric_name(metric), len(cells), *shares, len(cells) - len(gains)])
    columns = ["Grid", "Metric", "Cells", "Mean above ce", "Interval above 0", "Better", "Worse", "Diverged"]
    note = f"Better and worse allow for all {context.verdict.comparisons} comparisons in this report (Holm, 5%)."
    if rows:
        yield Table("share_beating_ce", "The share of the grid that beats ce", columns, rows, note)


def _spaced(values: list[Any], most: int) -> list[Any]:
    return [values[index] for index in np.unique(np.linspace(0, len(values) - 1, most).round().astype(int))]


def _positions(key: str, values: list[Any]) -> dict[Any, float]:
    if key in ("tal.lambda", "tal.r"):
        return {value: float(-np.log(1 - value) if key == "tal.lambda" else np.log(value)) for value in values}
    return {value: index for index, value in enumerate(values)}


def _draw(panel: Panel, figure: Any) -> None:
    varying = [axis for axis in (0, 1) if len(panel.along(axis)) > 1]
    grid = subplots(figure, len(varying), len(panel.classifiers), (4.0, 2.7))
    for row, axis in zip(grid, varying, strict=True):
        for axes, classifier in zip(row, panel.classifiers, strict=True):
            _draw_against(axes, panel, axis, f"{classifier}_a_mean")
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_against(axes: Any, panel: Panel, axis: int, metric: str) -> None:
    key, other = panel.axes[axis], panel.axes[1 - axis]
    positions, lines = _positions(key, panel.along(axis)), _spaced(panel.along(1 - axis), _MOST_LINES)
    step = np.ptp(list(positions.values())) * 0.015  # so that the lines' bars do not hide each other
    for index, line in enumerate(lines):
        on_line = {at[axis]: cell for at, cell in panel.cells.items() if at[1 - axis] == line}
        points = [(x + step * (index - (len(lines) - 1) / 2), on_line[v]) for v, x in positions.items() if v in on_line]
        estimates, style = [cell.estimate(metric) for _, cell in points], series_style(index)
        means, margins = [estimate.mean for estimate in estimates], [estimate.margin for estimate in estimates]
        label = f"{key_name(other)}={text_of(line)}"
        axes.errorbar([x for x, _ in points], means, np.nan_to_num(margins), elinewidth=0.7, label=label, **style)
        seeds = [(x, value) for x, cell in points for value in cell.values(metric).values()]
        axes.plot([x for x, _ in seeds], [y for _, y in seeds], ".", color=style["color"], alpha=0.45, markersize=3.5)
    for control in panel.controls if len(panel.recipes) == 1 else ():
        estimate, style = control.estimate(metric), CONTROL_STYLES[control.loss]
        if estimate.n:
            axes.axhline(estimate.mean, label=control.loss, **style)
        if estimate.n > 1:
            axes.axhspan(estimate.low, estimate.high, color=style["color"], alpha=0.12, linewidth=0)
    ticks = _spaced(list(positions), _MOST_TICKS)
    axes.set_xticks([positions[value] for value in ticks], [text_of(value) for value in ticks])
    axes.set(xlabel=key_name(key), ylabel=f"{metric_name(metric)} (%)")
