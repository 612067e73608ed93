"""How much the result depends on the settings of a grid."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.cells import Cell, Recipe, on_shared_seeds
from tal_study.reporting.context import MOST_PLOTTED, Block, Context, left_out, numbered
from tal_study.reporting.figure import Plot, shared_legend, subplots
from tal_study.reporting.grids import Panel
from tal_study.reporting.labels import key_name, loss_name, metric_name
from tal_study.reporting.sections.sheet import seeds_used
from tal_study.reporting.stats import BySeed, Estimate
from tal_study.reporting.style import MARKERS, colours, ink
from tal_study.reporting.table import Table
from tal_study.reporting.values import Value, is_selected
from tal_study.util.wording import joined

_MOST_LINES = 6
_CHARACTERS_PER_AXIS = 40
_DASHES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)), (0, (1, 3)))  # for the other losses, in turn
_SCALES: dict[str, Callable[[float], float]] = {
    "lambda": lambda value: -np.log(1 - value),
    "r": np.log,
    "horizon": np.log,
}
Point = tuple[float, Cell]
Line = tuple[Any, list[Point]]  # its colour comes first
Series = Cell | tuple[Point, ...]
Rivals = dict[Cell, dict[str, Cell]]  # for each finished cell of a panel, what it is drawn against, by name


def blocks(context: Context) -> Iterator[Block]:
    panels = [panel for panel in context.panels if any(cell.done for cell in panel.cells.values())]
    for name, panel in numbered("robustness", panels, MOST_PLOTTED):
        cells = _drawn(_rivals(context, panel, "head"))
        selected = {f"selected on {c.recipe.split}" for c in panel.rivals("head") if is_selected(c)}
        caption = joined(
            "Lines are means, bars and bands 95% intervals, and dots single seeds.",
            f"At most {_MOST_LINES} evenly spaced lines are drawn."
            * (max(map(len, map(panel.along, (0, 1)))) > _MOST_LINES),
            f"Other losses are at their best settings, {min(selected)}." if selected else "",
            seeds_used(cells),
            "A cell with a diverged seed shows its other seeds." * any(cell.counts["diverged"] for cell in cells),
        )
        yield Plot(name, panel.title, caption, partial(_draw, context, panel))
    yield from left_out(panels)
    yield from _shares(context, panels)


def _shares(context: Context, panels: list[Panel]) -> Iterator[Table]:
    rows = []
    for panel in panels:
        for metric in (f"{classifier}_a_mean" for classifier in panel.classifiers):
            judged = (cell for cell in panel.cells.values() if not context.results.reference.includes(cell))
            cells = [cell for cell in judged if cell.counts["diverged"] or cell.gain(metric).n]
            gains = [cell.gain(metric) for cell in cells if cell.can_win]
            signs = [context.verdict.sign(cell, metric) for cell in cells]
            counts = (sum(g.mean > 0 for g in gains), sum(g.low > 0 for g in gains), signs.count(1), signs.count(-1))
            if cells:
                shares = [Value((str(count), f"({count / len(cells):.0%})"), {"{}": count}) for count in counts]
                rows.append([panel.title, metric_name(metric), len(cells), *shares, len(cells) - len(gains)])
    columns = ["Grid", "Metric", "Cells", "Mean above", "Interval above", "Better", "Worse", "Diverged"]
    note = f"Better and worse allow for all {context.verdict.comparisons} comparisons in this report (Holm, 5%)."
    name = "share_beating_ce" if context.reference == "ce" else "share_beating_reference"
    if rows:
        yield Table(name, f"The share of the grid that beats {context.reference}", columns, rows, note, grouping=1)


def _spaced(values: list[Any], most: int) -> list[Any]:
    return [values[index] for index in np.unique(np.linspace(0, len(values) - 1, most).round().astype(int))]


def _rivals(context: Context, panel: Panel, classifier: str) -> Rivals:
    by_recipe: dict[Recipe, dict[str, Cell]] = defaultdict(dict)
    for rival in (rival for rival in panel.rivals(classifier) if rival.done):
        by_recipe[rival.recipe][loss_name(rival.loss)] = rival
    rivals = {cell: by_recipe[cell.recipe] for cell in panel.cells.values() if cell.done}
    for cell in rivals if context.results.reference.is_method else ():
        if (other := cell.reference(f"{classifier}_a_mean")) and other.done:
            rivals[cell] = rivals[cell] | {context.reference: other}
    return rivals


def _drawn(rivals: Rivals) -> list[Cell]:
    return list(dict.fromkeys([*rivals, *(rival for own in rivals.values() for rival in own.values())]))


def _draw(context: Context, panel: Panel, figure: Any) -> None:
    varying = [axis for axis in (0, 1) if len(panel.along(axis)) > 1]
    grid = subplots(figure, len(varying), len(panel.classifiers), (3.6, 2.6))
    dashes: dict[str, Any] = {}
    for column, classifier in zip(grid.T, panel.classifiers, strict=True):
        metric, rivals = f"{classifier}_a_mean", _rivals(context, panel, classifier)
        trials = on_shared_seeds(_drawn(rivals))
        scores = {c: {seed: v for seed, v in c.values(metric).items() if seed in own} for c, own in trials.items()}
        for axes, axis in zip(column, varying, strict=True):
            lines = _draw_against(axes, panel, axis, scores)
            for name, own in _rival_series(panel, lines, rivals).items():
                style = {"linestyle": dashes.setdefault(name, _DASHES[len(dashes) % len(_DASHES)]), "linewidth": 1}
                axes.plot([], [], color=ink(), label=name, **style)
                for series, colour in own.items():
                    colour = colour if len(own) > 1 else ink()
                    _draw_rival(axes, series, scores, name == context.reference, color=colour, **style)
            axes.set(ylabel=f"{metric_name(metric)} (%)")
    shared_legend(figure)


def _draw_against(axes: Any, panel: Panel, axis: int, scores: Mapping[Cell, BySeed]) -> list[Line]:
    scale, labels = _SCALES.get(panel.role(axis) or ""), panel.labels(axis, "\n")
    positions = {value: scale(value) if scale else index for index, value in enumerate(labels)}
    names, lines = panel.labels(1 - axis), []
    values = _spaced(list(names), _MOST_LINES)
    step = np.ptp(list(positions.values())) * 0.015  # so that the lines' bars do not hide each other
    for index, value in enumerate(values):
        on_line = {at[axis]: cell for at, cell in panel.cells.items() if at[1 - axis] == value and cell in scores}
        points = [(x, on_line[v]) for v, x in positions.items() if v in on_line]
        # The two rows share a legend, so their markers differ.
        colour, shift = colours()[index % len(colours())], step * (index - (len(values) - 1) / 2)
        name = f"{key_name(panel.axes[1 - axis])}={names[value]}" if len(names) > 1 else ""
        style = {"color": colour, "marker": MARKERS[index], "markerfacecolor": "none" if axis else colour}
        shifted = [(x + shift, cell) for x, cell in points]
        estimates, label = [Estimate.over(scores[c]) for _, c in points], name or loss_name(panel.fixed.get("loss", ""))
        means, margins = [own.mean for own in estimates], np.nan_to_num([own.margin for own in estimates])
        axes.errorbar([x for x, _ in shifted], means, margins, elinewidth=0.7, label=label, **style)
        seeds = np.array([(x, score) for x, cell in shifted for score in scores[cell].values()]).reshape(-1, 2)
        axes.plot(*seeds.T, ".", color=colour, alpha=0.45, markersize=3.5)
        lines.append((colour, points))
    widest = max(len(line) for label in labels.values() for line in label.splitlines() or [""])
    ticks = _spaced(list(positions), max(3, _CHARACTERS_PER_AXIS // (widest + 2)))
    axes.set_xticks([positions[value] for value in ticks], [labels[value] for value in ticks])
    axes.set(xlabel=panel.axis_name(axis))
    return lines


def _rival_series(panel: Panel, lines: list[Line], rivals: Rivals) -> dict[str, dict[Series, Any]]:
    """By name, each rival's distinct lines, with the colour of the line that they belong to."""
    series: dict[str, dict[Series, Any]] = defaultdict(dict)
    for colour, points in lines:
        found = defaultdict(list)
        for x, cell in points:
            for name, rival in rivals[cell].items():
                found[name].append((x, rival))
        for name, own in found.items():
            is_level = len({rival for _, rival in own}) == 1 and (len(own) > 1 or len(panel.recipes) == 1)
            series[name].setdefault(own[0][1] if is_level else tuple(own), colour)
    return series


def _draw_rival(axes: Any, series: Series, scores: Mapping[Cell, BySeed], has_band: bool, **style: Any) -> None:
    """It is level along a loss's own option, and follows a setting such as the memory."""
    band = {"color": style["color"], "alpha": 0.08, "linewidth": 0}
    if isinstance(series, Cell):
        estimate = Estimate.over(scores[series])
        axes.axhline(estimate.mean, **style)
        if has_band and estimate.n > 1:
            axes.axhspan(estimate.low, estimate.high, **band)
        return
    x, estimates = [x for x, _ in series], [Estimate.over(scores[cell]) for _, cell in series]
    axes.plot(x, [estimate.mean for estimate in estimates], marker="_", **style)
    if has_band:
        axes.fill_between(x, [own.low for own in estimates], [own.high for own in estimates], **band)
