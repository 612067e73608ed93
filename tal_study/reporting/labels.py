"""What things are called in the report."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tal_study.reporting.stats import Estimate
from tal_study.settings.fields import text_of

CLASSIFIER_NAMES = {"nme": "NME", "head": "Head"}  # the authors report NME, so it comes first
MEASURES = {"a_mean": "A_Mean", "a_last": "A_Last"}
_ALL_MEASURES = MEASURES | {"forgetting": "forgetting", "top5_mean": "top-5 mean"}
_METHODS = {"icarl": "iCaRL", "foster": "FOSTER", "memo": "MEMO", "der": "DER", "tagfex": "TagFex"}
_METHODS |= {"bic": "BiC", "wa": "WA", "eeil": "EEIL"}
_LOSSES = {"ce": "ce", "tal": "TAL", "adjusted": "Logit adjustment"}
_KEYS = {"tal.lambda": "λ", "tal.horizon": "horizon", "tal.r": "r", "tal.update": "update"}
MISSING = "–"


def metric_name(metric: str) -> str:
    classifier, _, measure = metric.removesuffix("_gain").partition("_")
    name = f"{CLASSIFIER_NAMES[classifier]} {_ALL_MEASURES[measure]}"
    return f"{name} gain" if metric.endswith("_gain") else name


def method_name(method: str) -> str:
    return _METHODS.get(method, method)


def method_rank(method: str) -> tuple[int, str]:
    return list(_METHODS).index(method) if method in _METHODS else len(_METHODS), method


def loss_name(loss: str) -> str:
    return _LOSSES.get(loss, loss)


def loss_rank(loss: str) -> tuple[int, str]:
    """Plug-ins come last."""
    return list(_LOSSES).index(loss) if loss in _LOSSES else len(_LOSSES) + (":" in loss), loss


def key_name(key: str) -> str:
    return _KEYS.get(key, key)


def assignments(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key_name(key)}={text_of(value)}" for key, value in settings.items())


def qualified(name: str, settings: Mapping[str, Any]) -> str:
    return f"{name} ({assignments(settings)})" if settings else name


def number(value: float, signed: bool = False) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:+z.2f}" if signed else f"{value:z.2f}"


def share(value: float) -> str:
    return f"{100 * value:,.0f}%" if value >= 0.0995 else f"{100 * value:.2g}%"


def units(counted: Iterable[str]) -> str:
    return f"Percent: mean ± standard deviation over {' or '.join(f'{unit}s' for unit in sorted(set(counted)))}."


def spread(estimate: Estimate) -> str:
    return f"{number(estimate.mean)} ± {estimate.std:.2f}" if estimate.n > 1 else number(estimate.mean)


def interval(estimate: Estimate) -> str:
    return f"[{number(estimate.low, True)}, {number(estimate.high, True)}]" if estimate.n > 1 else MISSING
