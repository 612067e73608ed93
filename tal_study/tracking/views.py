"""The saved views of the runs table, in the form that MLflow's UI keeps in an experiment's tags."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tal_study.settings.fields import text_of
from tal_study.tracking.memo import Memo
from tal_study.tracking.records import HIDDEN, Store
from tal_study.tracking.trial_runs import parameter_name

if TYPE_CHECKING:
    from tal_study.reporting.cells import Cell
    from tal_study.tracking.study_runs import StudyRuns

_VIEW = "mlflow.sharedViewState."
_MOST_RECIPES, _MOST_SETTINGS = 12, 8
_AXES = ("tal.lambda", "tal.r")
_FIRST_COLUMNS = ["attributes.`Run Name`", "runDateAndNestInfo"]

View = dict[str, Any]


def save_views(store: Store, study: str, runs: StudyRuns, title: str | None) -> None:
    """A view that a user has changed or deleted stays so. `title` tells studies apart that share the experiment."""
    wanted = {}
    for key, name, view in _views(runs, f" and tags.study = '{study}'" if title else ""):
        envelope = {"name": f"{title}: {name}" if title else name, "createdAt": 0, "state": json.dumps(view)}
        wanted[f"{_VIEW}{study}-{key}"] = json.dumps(envelope)
    with store.together():
        tags = store.experiment_tags()
        memo = Memo.of(tags, _memo_key(study))
        if changed := memo.merge(tags, wanted):
            for key, text in (changed | memo.tag(_memo_key(study))).items():
                store.tag_experiment(key, text)


def opening_view(store: Store, study: str) -> tuple[str, str]:
    """Its key, unless a user has deleted it, and its state, unless they have changed it."""
    with store.together():
        tags = store.experiment_tags()
    for key in (f"{study}-cells", f"{study}-candidates"):
        if text := tags.get(_VIEW + key):
            is_ours = Memo.of(tags, _memo_key(study)).is_ours(_VIEW + key, text)
            return key, json.loads(text)["state"] if is_ours else "{}"
    return "", "{}"


def _memo_key(study: str) -> str:
    return f"{HIDDEN}views.{study}"


def _views(runs: StudyRuns, scope: str) -> Iterator[tuple[str, str, View]]:
    """The UI nests runs only in a table that is sorted by date, so ranking and nesting need a view each."""
    everything, by_kind = runs.results.cells, defaultdict(list)
    for cell in everything:
        by_kind[runs.kind_of(cell)].append(cell)
    for kind, cells in by_kind.items():
        yield f"{kind}s", f"{kind.title()}s, best first", _ranking(runs, cells, f"tags.kind = '{kind}'{scope}")
    if everything:
        nested = _table(runs, everything, "tags.`seeds`") | {"orderByKey": "attributes.start_time"}
        yield "nested", "Cells, with their seeds beneath", nested
        trials = _table(runs, everything, "tags.`status`", with_gains=False)
        yield "trials", "Trials, best first", trials | {"searchFilter": f"tags.kind = 'trial'{scope}"}
    grids = [recipe for recipe in runs.results.compared if _has_contour(recipe.cells)]
    for recipe in grids[:_MOST_RECIPES] if len(runs.results.compared) > 1 else ():
        query = f"tags.kind = 'cell' and tags.recipe = '{recipe.id}'{scope}"
        yield recipe.id, f"Cells of {recipe.name}"[:200], _ranking(runs, recipe.cells, query)


def _ranking(runs: StudyRuns, cells: Sequence[Cell], query: str) -> View:
    headline = _headlines(cells)[0]
    bars = [{"type": "BAR", "metricKey": key} for key in (headline, f"{headline}_gain")]
    across, up = ({"key": parameter_name(key), "type": "PARAM"} for key in _AXES)
    contours = [
        {"type": "CONTOUR", "xaxis": across, "yaxis": up, "zaxis": {"key": key, "type": "METRIC"}}
        for key in _headlines(cells)
        if _has_contour(cells)
    ]
    charts = [chart | {"uuid": f"chart-{n}", "metricSectionId": "cells"} for n, chart in enumerate(contours + bars)]
    sections = [
        {"uuid": "cells", "name": "Means over seeds", "display": True},
        {"uuid": "others", "name": "Model metrics", "display": False},  # the UI adds a chart here for each metric
    ]
    view = {"searchFilter": query, "compareRunCharts": charts, "compareRunSections": sections}
    return _table(runs, cells, "tags.`seeds`", "tags.`best`") | view


def _table(runs: StudyRuns, cells: Sequence[Cell], *tags: str, with_gains: bool = True) -> View:
    first, *others = _headlines(cells)
    gains = ("_gain", "_gain_low", "_gain_high") if with_gains else ()
    metrics = [first, *(first + end for end in gains[:1]), *others, *(first + end for end in gains[1:])]
    metrics += [other + end for other in others for end in gains[:1]] + [first.replace("mean", "last")]
    settings = [f"params.`{parameter_name(key)}`" for key in _shown_settings(cells)]
    scores = [f"metrics.`{metric}`" for metric in metrics]
    leading = 2 if with_gains else len(metrics)  # in sight on a laptop, however many settings vary
    columns = [*scores[:leading], *settings, *tags, *scores[leading:]]
    longest = max(len(runs.name_of(cell, "seed=0")) for cell in cells)
    widths = {_FIRST_COLUMNS[0]: min(60 + 7 * longest, 440), _FIRST_COLUMNS[1]: 140}
    widths |= {column: max(75, 8 * len(column.split("`")[1]) + 40) for column in (*scores, *settings)}
    widths["tags.`best`"] = 130
    return {
        "orderByKey": f"metrics.`{first}`",
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": [*_FIRST_COLUMNS, *columns],
        "columnWidths": widths,
        "runsHiddenMode": "SHOW_ALL",  # or charts show the first ten
    }


def _headlines(cells: Sequence[Cell]) -> list[str]:
    """The first ranks them. Every trial has a head, but not every one a memory."""
    leads = {cell.recipe.a_means[0] for cell in cells}
    metrics = sorted({metric for cell in cells for metric in cell.recipe.a_means})
    return metrics[::-1] if leads == {"nme_a_mean"} else metrics


def _shown_settings(cells: Sequence[Cell]) -> list[str]:
    """λ, r and those that vary."""
    seen = defaultdict(set)
    named = dict.fromkeys(key for cell in cells for key in (*cell.coordinates, *cell.plan.loss_keys))
    for cell in cells:
        settings = {"protocol": cell.recipe.protocol, **cell.settings}
        for key in named.keys() & settings.keys():
            seen[key].add(text_of(settings[key]))
    return [key for key in named if len(seen[key]) > (0 if key in _AXES else 1)][:_MOST_SETTINGS]


def _has_contour(cells: Sequence[Cell]) -> bool:
    """Where two cells share a point, a contour would show either one."""
    points = [tuple(cell.settings[key] for key in _AXES) for cell in cells if _AXES[0] in cell.settings]
    is_one_grid = len({cell.recipe for cell in cells}) == 1 and len(set(points)) == len(points) > 0
    return is_one_grid and all(len(set(values)) > 1 for values in zip(*points, strict=True))
