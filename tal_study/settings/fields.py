"""Declare a setting as a dataclass field, and parse what a user typed for it."""

import dataclasses
import inspect
import math
import operator
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tal_study.util.errors import InputError, suggest

_BOUNDS = {
    "above": ("above", operator.gt),
    "least": ("at least", operator.ge),
    "below": ("below", operator.lt),
    "most": ("at most", operator.le),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOTHING = ("", "~", "none", "null")


def setting(
    default: Any,
    key: str | None = None,
    *,
    excludes: str = "",
    stands_for: str = "",
    in_id: bool = True,
    **bounds: float,
) -> Any:
    """A field with its dotted `key` and any of the bounds `above`, `least`, `below` and `most`.

    It cannot be given together with the key that it `excludes`, nor with one that it `stands_for` in other units.
    """
    if unknown := bounds.keys() - _BOUNDS.keys():
        raise TypeError(f"unknown bounds {sorted(unknown)}; choose from {list(_BOUNDS)}")
    metadata = {"key": key, "bounds": bounds, "excludes": excludes or stands_for, "stands_for": stands_for}
    return dataclasses.field(default=default, metadata=metadata | {"in_id": in_id})


@dataclass(frozen=True)
class Field:
    key: str
    attribute: str
    kind: Any
    default: Any
    bounds: Mapping[str, float]
    owner: type = object  # the dataclass that declares it
    excludes: str = ""
    stands_for: str = ""
    in_id: bool = True

    @property
    def takes_lists(self) -> bool:
        return any(get_origin(kind) is tuple for kind in (self.kind, *get_args(self.kind)))

    def parse(self, value: Any) -> Any:
        """The typed value of text, or of a Python value. Parsing a parsed value changes nothing."""
        try:
            return self._parse(value, self.kind)
        except ValueError as error:
            raise InputError(f"{self.key}: {error}") from None

    def _parse(self, value: Any, kind: Any) -> Any:
        origin, members = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            return self._parse_union(value, members)
        if origin is tuple:
            items = _items(value)
            kinds = members[:1] * len(items) if members[-1] is ... else members
            if len(kinds) != len(items):
                raise ValueError(f"takes {len(kinds)} values, not {len(items)}")
            return tuple(map(self._parse, items, kinds))
        if isinstance(value, list | tuple | dict):
            raise ValueError("takes one value; to try several, list them under search.space")
        text = str(value).strip()
        if origin is Literal:
            return _choice(text, members)
        if kind is bool:
            if text.lower() not in _BOOLEANS:
                raise ValueError(f"must be true or false, not {reprlib.repr(text)}")
            return _BOOLEANS[text.lower()]
        if kind in (int, float):
            return self._parse_number(text, kind)
        if kind is not str:
            raise ValueError(f"its type {kind} is not one of bool, int, float, str, Literal or tuple")
        return text

    def _parse_union(self, value: Any, members: tuple[Any, ...]) -> Any:
        if NoneType in members and str(value).strip().lower() in _NOTHING:
            return None
        kinds = [kind for kind in members if kind is not NoneType]
        if isinstance(value, list | tuple) or str(value).startswith("["):
            kinds.sort(key=lambda kind: get_origin(kind) is not tuple)
        errors = []
        for kind in kinds:
            try:
                return self._parse(value, kind)
            except ValueError as error:
                errors.append(error)
        raise errors[0]

    def _parse_number(self, text: str, kind: type) -> float:
        if re.fullmatch(r"-?\d+,\d+", text):
            meant = text.replace(",", "." if kind is float else "")
            raise ValueError(f"{text} has a comma. Did you mean {meant}?")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not abs(number) < 2**53 or (kind is int and not number.is_integer()):
            raise ValueError(f"must be a {'whole number' if kind is int else 'number'}, not {reprlib.repr(text)}")
        if not all(_BOUNDS[name][1](number, bound) for name, bound in self.bounds.items()):
            wanted = " and ".join(f"{_BOUNDS[name][0]} {bound}" for name, bound in self.bounds.items())
            example = f" (such as {self.default})" if isinstance(self.default, int | float) else ""
            raise ValueError(f"must be {wanted}{example}, not {text}")
        return kind(number)


def _choice(text: str, members: tuple[Any, ...]) -> Any:
    """Letter case matters only where it tells two choices apart."""
    by_text = {text_of(member): member for member in members}
    matches = [text] if text in by_text else [name for name in by_text if name.lower() == text.lower()]
    if len(matches) != 1:
        raise ValueError(f"{reprlib.repr(text)} is not a choice. {suggest(text, by_text)}")
    return by_text[matches[0]]


def _items(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | range):
        return list(value)
    text = str(value).strip().removeprefix("[").removesuffix("]")
    return [] if text.strip().lower() in _NOTHING else text.split(",")


@cache
def fields_of(cls: type, prefix: str = "") -> dict[str, Field]:
    """The settings of a dataclass, by dotted key."""
    kinds = get_type_hints(cls)
    found = {}
    for field in dataclasses.fields(cls):
        key = prefix + (field.metadata.get("key") or field.name).lower()
        if field.default is dataclasses.MISSING:
            raise InputError(f"{key}: the field {cls.__qualname__}.{field.name} needs a default")
        owner = next(base for base in cls.__mro__ if field.name in inspect.get_annotations(base))
        links = {name: prefix + other for name in ("excludes", "stands_for") if (other := field.metadata.get(name))}
        bounds = field.metadata.get("bounds", {})
        in_id = field.metadata.get("in_id", True)
        found[key] = Field(key, field.name, kinds[field.name], field.default, bounds, owner, in_id=in_id, **links)
    return found


def build[T](cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """An instance of `cls` from those of the dotted `values` that are its own."""
    fields = fields_of(cls, prefix)  # type: ignore[arg-type]
    return cls(**{field.attribute: field.parse(values[key]) for key, field in fields.items() if key in values})


def normal_key(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def text_of(value: Any) -> str:
    """One canonical text per value, which `Field.parse` reads back."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(text_of, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
