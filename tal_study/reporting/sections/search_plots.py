"""How a search's scores rose, and which settings they depend on."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tal_study.reporting.figure import Plot, shared_legend, subplots
from tal_study.reporting.labels import key_name, metric_name
from tal_study.reporting.style import colours, ink, series_style
from tal_study.storage.metrics import lower_is_better
from tal_study.storage.optuna_space import mirrored, new_optuna_study, optuna_trial, parameter_name
from tal_study.storage.search_record import Candidate, SearchRecord

_FEWEST_FOR_SHAPE = 4
_MOST_SLICES = 4


def plots(name: str, objective: str, search: SearchRecord) -> Iterator[Plot]:
    if any(candidate.early for candidate in search.candidates):  # only the first stage has a score for all
        first = [replace(c, score=c.early[0]) if c.early else c for c in search.candidates]
        search, objective = replace(search, candidates=first), f"{objective}, first stage"
    scored = [candidate for candidate in search.candidates if candidate.score is not None]
    if scored:
        caption = "Each point is a candidate. These scores chose the winners, and so flatter them."
        yield Plot(f"{name}_history", f"Search history: {objective}", caption, partial(_draw_history, search))
    if len(scored) >= _FEWEST_FOR_SHAPE and len({candidate.score for candidate in scored}) > 1:
        yield from _shape(name, objective, search, scored)


def _shape(name: str, objective: str, search: SearchRecord, scored: list[Candidate]) -> Iterator[Plot]:
    """How the score depends on the settings."""
    ranges = [key for key, axis in search.space.items() if "choices" not in axis]
    ranges = [key for key in ranges if any(key in candidate.point for candidate in scored)]
    if ranges:
        caption = "Each point is a candidate, whatever its other settings."
        draw = partial(_draw_slices, search, scored, ranges[:_MOST_SLICES])
        yield Plot(f"{name}_slices", f"Score by setting: {objective}", caption, draw)
    both = [candidate for candidate in scored if candidate.point.keys() >= set(ranges[:2])]
    if len(ranges) > 1 and both:
        caption = "Scores interpolated between candidates, whatever their other settings."
        draw = partial(_draw_contour, search, both, ranges[:2])
        yield Plot(f"{name}_contour", f"Search contour: {objective}", caption, draw)
    if len(search.space) > 1:
        caption = "Optuna's estimate of how much each setting matters. With few candidates it is rough."
        draw = partial(_draw_importance, search, scored)
        yield Plot(f"{name}_importance", f"Parameter importance: {objective}", caption, draw)


def _score_label(search: SearchRecord) -> str:
    return f"{metric_name(search.objective)} ({'points' if search.objective.endswith('_gain') else '%'})"


def _plot_scores(axes: Any, x: np.ndarray, candidates: list[Candidate]) -> None:
    scores = np.array([candidate.score for candidate in candidates], float)
    baselines = np.array([candidate.baseline for candidate in candidates])
    for index, baseline in enumerate(np.unique(baselines)):
        own = baselines == baseline
        axes.plot(x[own], scores[own], linestyle="none", label=baseline, **series_style(index))


def _draw_history(search: SearchRecord, figure: Any) -> None:
    axes = subplots(figure, 1, 1, (6.5, 2.8))[0, 0]
    candidates = search.candidates
    numbers = np.arange(len(candidates)) + 1
    scores = np.array([candidate.score for candidate in candidates], float)
    _plot_scores(axes, numbers, candidates)
    running_best = (np.fmin if lower_is_better(search.objective) else np.fmax).accumulate(scores)
    axes.step(numbers, running_best, where="post", color=ink(), linewidth=0.9, label="best so far")
    diverged = [number for number, c in zip(numbers, candidates, strict=True) if c.state == "diverged"]
    if diverged:
        axes.plot(
            diverged, [0.02] * len(diverged), "x", color=ink(), transform=axes.get_xaxis_transform(), label="diverged"
        )
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="candidate", ylabel=_score_label(search))
    shared_legend(figure)


def _draw_slices(search: SearchRecord, scored: list[Candidate], keys: list[str], figure: Any) -> None:
    for axes, key in zip(subplots(figure, 1, len(keys))[0], keys, strict=True):
        own = [candidate for candidate in scored if key in candidate.point]
        _plot_scores(axes, _place(axes.xaxis, key, search.space[key], own), own)
        axes.set(ylabel=_score_label(search))
    shared_legend(figure)


def _draw_contour(search: SearchRecord, scored: list[Candidate], keys: list[str], figure: Any) -> None:
    axes = subplots(figure, 1, 1, (5.2, 3.4))[0, 0]
    x, y = (
        _place(axis, key, search.space[key], scored) for axis, key in zip((axes.xaxis, axes.yaxis), keys, strict=True)
    )
    scores = np.array([candidate.score for candidate in scored])
    scale = {"vmin": scores.min(), "vmax": scores.max()}
    if np.linalg.matrix_rank(np.stack([x - x[0], y - y[0]])) == 2:  # points on one line enclose no area
        axes.tricontourf(x, y, scores, levels=12, **scale)
    points = axes.scatter(x, y, c=scores, s=22, edgecolors="white", linewidths=0.6, clip_on=False, **scale)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    figure.colorbar(points, label=_score_label(search))


def _place(axis: Any, key: str, span: dict[str, Any], scored: list[Candidate]) -> np.ndarray:
    """Positions from 0 to 1 on the scale that was searched, which also labels the axis."""
    scale: tuple[Any, Any] = (np.asarray, np.asarray) if span["scale"] == "linear" else (np.log, np.exp)
    forward, back = scale
    low, high = (forward(mirrored(span, span[end])) for end in ("low", "high"))
    ticks = np.linspace(0, 1, 5)
    axis.set_ticks(ticks, [f"{mirrored(span, float(f'{v:.2g}')):.10g}" for v in back(low + ticks * (high - low))])
    axis.set_label_text(key_name(key))
    return (forward([mirrored(span, candidate.point[key]) for candidate in scored]) - low) / (high - low)


def _draw_importance(search: SearchRecord, scored: list[Candidate], figure: Any) -> None:
    from optuna.importance import get_param_importances

    space, study = search.space, new_optuna_study(search.objective)
    study.add_trials(optuna_trial(space, candidate.point, "COMPLETE", candidate.score) for candidate in scored)
    with warnings.catch_warnings(action="ignore"):
        importances = get_param_importances(study)
    names = {parameter_name(key, axis): key_name(key) for key, axis in space.items()}
    axes = subplots(figure, 1, 1, (5, 0.8 + 0.3 * len(space)))[0, 0]
    bars = axes.barh([names[name] for name in importances], list(importances.values()), color=colours()[0])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="importance", xlim=(0, 1.1))
