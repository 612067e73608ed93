"""Lay settings from the command line or from Python over those of a study file."""

from typing import Any

from tal_study.studies.space import axis_key
from tal_study.studies.study_file import flatten, parse_yaml
from tal_study.trials.schema import Overrides, Schema, override_pairs
from tal_study.util.errors import InputError, blaming

SPACE, CONFIRM, START = "search.space.", "search.confirm.", "search.start"


def read_overrides(overrides: Overrides) -> dict[str, Any]:
    given = {}
    for key, value in override_pairs(overrides):
        if key in given:
            raise InputError(f"{key}: given twice; keep one")
        with blaming(key):
            given[key] = parse_yaml(value) if isinstance(value, str) and value.startswith(("[", "{")) else value
    return flatten(given)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def apply_override(entries: dict[str, Any], key: str, value: Any, schema: Schema, given: dict[str, Any]) -> None:
    """One value pins an axis; a list or a range takes the place of the axis or the value."""
    bare = key.removeprefix(SPACE)
    name = axis_key(bare)
    if name in schema.fields:
        is_list = _is_list(value) and (not schema.fields[name].takes_lists or any(map(_is_list, value)))
        key = SPACE + bare if is_list or name != bare else key
        named = {axis_key(other.removeprefix(SPACE)) for other in given}
        outdated = {name, *(other for other in schema.alternatives(name) if other not in named)}
        for old in list(entries):
            old_bare = old.removeprefix(SPACE)
            is_other_end = name != bare and old_bare != name and axis_key(old_bare) == name
            if axis_key(old_bare) in outdated and not is_other_end:
                del entries[old]
    entries[key] = value
