"""How Optuna sees a search space, its points and their scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from tal_study.storage.metrics import METRICS, lower_is_better
from tal_study.storage.search_record import Axes, Point

if TYPE_CHECKING:
    import optuna

OBJECTIVES = (*METRICS, *(f"{metric}_gain" for metric in METRICS))
_DIGITS = 3


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    scale: Literal["linear", "log", "log(1-x)"]


def score_of(objective: str, trials: list[dict[str, float]], controls: list[dict[str, float]]) -> float | None:
    """From each seed's metrics: the mean, less the controls' for a gain. None unless every one of them has it."""
    metric = objective.removesuffix("_gain")
    groups = [trials] if metric == objective else [trials, controls]
    if not all(group and all(metric in metrics for metrics in group) for group in groups):
        return None
    mean, *baseline = (fmean(metrics[metric] for metrics in group) for group in groups)
    return mean - sum(baseline)


def _is_mirrored(axis: dict[str, Any]) -> bool:
    return axis.get("scale") == "log(1-x)"


def parameter_name(key: str, axis: dict[str, Any]) -> str:
    return f"1-{key}" if _is_mirrored(axis) else key


def mirrored(axis: dict[str, Any], value: Any) -> Any:
    """Optuna has no scale for λ, so it is given 1 − λ. This converts either way."""
    return round(1 - value, 15) if _is_mirrored(axis) else value


def distributions(space: Axes) -> dict[str, optuna.distributions.BaseDistribution]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(axis: dict[str, Any]) -> optuna.distributions.BaseDistribution:
        if "choices" in axis:
            return CategoricalDistribution(axis["choices"])
        low, high = sorted(mirrored(axis, axis[end]) for end in ("low", "high"))
        return (IntDistribution if isinstance(low, int) else FloatDistribution)(
            low, high, log=axis["scale"] != "linear"
        )

    return {parameter_name(key, axis): distribution(axis) for key, axis in sorted(space.items())}


def point_of(space: Axes, parameters: dict[str, Any]) -> Point:
    """Rounded to digits that can be typed into a paper, as long as that leaves the range 100 steps."""
    point = {}
    for key, axis in space.items():
        value = parameters[parameter_name(key, axis)]
        if isinstance(value, float):
            rounded = float(f"{value:.{_DIGITS}g}")
            value = rounded if abs(rounded - value) < (axis["high"] - axis["low"]) / 200 else value
            value = min(max(mirrored(axis, value), axis["low"]), axis["high"])
        point[key] = value
    return point


def new_optuna_study(objective: str, name: str = "search", storage: Any = None) -> optuna.Study:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    direction: Any = "minimize" if lower_is_better(objective) else "maximize"
    return optuna.create_study(study_name=name, storage=storage, direction=direction)


def optuna_trial(
    space: Axes, point: Point, state: str, score: float | None = None, early: Sequence[float] = (), **attributes: Any
) -> Any:
    import optuna

    own = {key: axis for key, axis in space.items() if key in point}
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState[state],
        value=score,
        intermediate_values=dict(enumerate(early, 1)),
        params={parameter_name(key, axis): mirrored(axis, point[key]) for key, axis in own.items()},
        distributions=distributions(own),
        user_attrs=attributes,
    )
