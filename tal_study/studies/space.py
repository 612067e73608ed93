"""The axes of a search space."""

from dataclasses import dataclass
from typing import Any

from tal_study.settings.fields import Field, text_of
from tal_study.storage.optuna_space import Range
from tal_study.storage.search_record import Point
from tal_study.studies.study_file import flatten
from tal_study.trials.schema import Schema
from tal_study.util.errors import InputError, suggest

RANGE_PARTS = ("low", "high", "log")
_LOG_BY_DEFAULT = ("TAL.Options.lam", "TAL.Options.r", "TAL.Options.horizon", "RunConfig.lr", "RunConfig.backbone_lr")


@dataclass(frozen=True)
class Space:
    choices: dict[str, list[Any]]
    ranges: dict[str, Range]

    def __contains__(self, key: str) -> bool:
        return key in self.choices or key in self.ranges

    def extremes(self) -> dict[str, list[Any]]:
        """Every choice, and both ends of every range."""
        return self.choices | {key: [span.low, span.high] for key, span in self.ranges.items()}


def axis_key(key: str) -> str:
    """`tal.r` for both `tal.r` and `tal.r.low`."""
    setting, _, part = key.rpartition(".")
    return setting if setting and part in RANGE_PARTS else key


def parse_space(entries: dict[str, Any], schema: Schema) -> Space:
    choices: dict[str, list[Any]] = {}
    parts: dict[str, dict[str, Any]] = {}
    for key, value in entries.items():
        if axis_key(key) != key:
            parts.setdefault(axis_key(key), {})[key.rpartition(".")[2]] = value
            continue
        setting = key.rpartition(".")[0]
        if key not in schema.fields and setting in schema.fields:
            raise InputError(f"{key}: a range has low, high and, if you like, log")
        values = value if isinstance(value, list | tuple | range) else [value]
        if not values or value == "":
            raise InputError(f"search.space.{key}: has no values")
        choices[key] = list(dict.fromkeys(schema.parse(key, item) for item in values))
    if both := choices.keys() & parts.keys():
        raise InputError(f"search.space.{min(both)}: given twice, as a list and as a range")
    return Space(choices, {key: _range(schema.field(key), given) for key, given in parts.items()})


def parse_start(given: Any, space: Space, schema: Schema) -> list[Point]:
    """Points to try first. What one leaves out is sampled."""
    if not isinstance(given, list | tuple) or not all(isinstance(point, dict) for point in given):
        raise InputError("expected a list of points, such as [{tal.lambda: 0.995, tal.r: 1}]")
    return [{key: _coordinate(key, value, space, schema) for key, value in flatten(point).items()} for point in given]


def _coordinate(key: str, given: Any, space: Space, schema: Schema) -> Any:
    if key not in space:
        raise InputError(f"{key} is not an axis. {suggest(key, space.extremes())}")
    value = schema.parse(key, given)
    span = space.ranges.get(key)
    if not (span.low <= value <= span.high if span else value in space.choices[key]):
        raise InputError(f"{key}={text_of(value)} lies outside search.space")
    return value if span else text_of(value)


def _range(field: Field, given: dict[str, Any]) -> Range:
    where = f"search.space.{field.key}"
    if not {"low", "high"} <= given.keys():
        raise InputError(f"{where}: a range needs both low and high")
    low, high = field.parse(given["low"]), field.parse(given["high"])
    if not all(type(end) in (int, float) for end in (low, high)):
        raise InputError(f"{where}: is not a number, so list its choices")
    if low >= high:
        raise InputError(f"{where}: low must be below high")
    declared = f"{field.owner.__qualname__}.{field.attribute}"  # so that a variant of TAL gets its scales
    log = Field(f"{where}.log", "log", bool, False, {}).parse(given.get("log", declared in _LOG_BY_DEFAULT))
    if log and low <= 0:
        raise InputError(f"{where}: a log scale needs low above 0")
    return Range(low, high, "linear" if not log else "log(1-x)" if declared == "TAL.Options.lam" else "log")
