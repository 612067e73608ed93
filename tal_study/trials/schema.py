"""Check dotted settings, and complete them with their protocol's and components' defaults."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from tal_study.networks.weights import source_of
from tal_study.settings.config import PLACEMENT_KEYS, Augmentation, RunConfig
from tal_study.settings.fields import Field, fields_of, normal_key
from tal_study.settings.protocols import PROTOCOLS
from tal_study.trials.plugins import BASES, BUILT_IN, Plugin, find
from tal_study.util.errors import InputError, suggest

MEMORY_KEYS = ("memory.per_class", "memory.total")
_UNSCOPED = ("method", "loss", "seed", "split", *PLACEMENT_KEYS)
Overrides = Mapping[str, Any] | Sequence[str]


def _plain(value: Any) -> Any:
    """Arrays and tensors become lists and numbers."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def override_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    """(key, value) pairs from a mapping or from `KEY=VALUE` words."""
    if isinstance(overrides, Mapping):
        return [(normal_key(key), _plain(value)) for key, value in overrides.items()]
    words = [overrides] if isinstance(overrides, str) else overrides
    if bare := [word for word in words if "=" not in word]:
        raise InputError(f"expected KEY=VALUE, found {bare[0]!r}. Quote a value with spaces: 'seeds=[0, 1]'")
    return [(normal_key(key), value) for key, value in (word.split("=", 1) for word in words)]


class Schema:
    """The settings that exist, given the methods, losses and backbones in play."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.folders = folders
        self.plugins: dict[tuple[str, str], Plugin] = {}
        self.fields: dict[str, Field] = dict(fields_of(RunConfig))
        self.scoped: dict[str, tuple[str, str]] = {}  # `der.lr` is `lr` where the method is `der`
        for kind, names in BUILT_IN.items():
            for name in names:
                self.plugin(kind, name)

    def plugin(self, kind: str, name: str) -> Plugin:
        """Load a component, which makes its options known."""
        if (kind, name) not in self.plugins:
            plugin = find(kind, name, self.folders)
            self.plugins[kind, name] = self.plugins[kind, plugin.name] = plugin
            self.fields |= plugin.fields
            self._exclusive = [(key, field.excludes) for key, field in self.fields.items() if field.excludes]
        return self.plugins[kind, name]

    def options_of(self, kind: str) -> set[str]:
        return {key for (its_kind, _), plugin in self.plugins.items() if its_kind == kind for key in plugin.fields}

    def learn_scope(self, key: str) -> None:
        """Make `key` known if it is a method's name followed by a setting that every method has."""
        for (kind, _), plugin in self.plugins.items():
            inner = key.removeprefix(plugin.prefix)
            if kind == "method" and key not in self.fields and inner in self.fields and inner not in _UNSCOPED:
                self.fields[key] = replace(self.fields[inner], key=key, excludes="")
                self.scoped[key] = plugin.name, inner

    def unscoped(self, given: dict[str, Any]) -> dict[str, Any]:
        method = given.get("method") or PROTOCOLS.get(given.get("protocol", ""), {}).get("method", RunConfig.method)
        own = {inner: given[key] for key, (its, inner) in self.scoped.items() if key in given and its == method}
        displaced = {*self.scoped, *(other for key in own for other in self.alternatives(key))}
        return {key: value for key, value in given.items() if key not in displaced} | own

    def alternatives(self, key: str) -> list[str]:
        """The keys that cannot be given together with this one."""
        return [other for pair in self._exclusive if key in pair for other in pair if other != key]

    def field(self, key: str, also_valid: Iterable[str] = ()) -> Field:
        if key not in self.fields:
            raise InputError(f"{key}: no such setting. {suggest(key, [*self.fields, *also_valid])}")
        return self.fields[key]

    def parse(self, key: str, value: Any) -> Any:
        """The one canonical form of a value, so that equal settings give equal ids."""
        parsed = self.field(key).parse(value)
        key = self.scoped.get(key, (None, key))[1]
        if key in BASES:
            return self.plugin(key, parsed).name
        if key == "protocol":
            if parsed.lower() not in PROTOCOLS:
                raise InputError(f"protocol: {parsed!r} is unknown. {suggest(parsed.lower(), PROTOCOLS)}")
            return parsed.lower()
        if key == "device":
            if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", parsed.lower()):
                raise InputError(f"device: must be auto, cpu, cuda or cuda:N, not {parsed!r}")
            return parsed.lower()
        if key == "augment":
            return tuple(name for name in get_args(Augmentation) if name in parsed)
        if key == "timm.model":
            return source_of(parsed)
        if key == "data.root" and parsed is not None:
            return str(Path(parsed).expanduser().resolve())
        return parsed

    def parse_all(self, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        given = {}
        # Components come first, since they bring their options with them.
        for key, value in sorted(pairs, key=lambda pair: pair[0] not in BASES):
            if key in given:
                raise InputError(f"{key}: given twice")
            given[key] = self.parse(key, value)
        return given

    def parse_trial(self, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        """The settings of a single trial, checked as a whole."""
        given = self.parse_all(pairs)
        self.refuse_idle(given, [self.complete(given)])
        return given

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every setting that applies to this trial, and none that does not."""
        if "protocol" not in given:
            raise InputError(f"protocol: required. Choose from: {', '.join(PROTOCOLS)}.")
        for field in map(self.fields.__getitem__, given):
            if field.excludes and None not in (given[field.key], given.get(field.excludes)):
                raise InputError(f"{field.excludes} and {field.key} exclude each other; give one")
        protocol = PROTOCOLS[given["protocol"]]
        displaced = {other for key, value in given.items() if value is not None for other in self.alternatives(key)}
        chosen = {key: value for key, value in protocol.items() if key not in displaced} | dict(given)
        settings = {key: chosen.get(key, field.default) for key, field in fields_of(RunConfig).items()}

        method: Any = self.plugin("method", settings["method"]).cls
        if not method.uses_criterion:
            if given.get("loss", "ce") != "ce":
                raise InputError(f"loss: {settings['method']} runs under ce only, not {given['loss']}")
            settings["loss"] = "ce"
        if not method.uses_memory:
            settings |= dict.fromkeys(MEMORY_KEYS)
        elif not any(settings[key] for key in MEMORY_KEYS):
            raise InputError(f"{settings['method']} needs memory.per_class or memory.total")
        for key in method.unused_settings:
            del settings[key]
        for plugin in [self.plugin(kind, settings[kind]) for kind in BASES]:
            for key, field in plugin.fields.items():
                # A variant starts from what the protocol gives its parent, or the two could not be compared.
                inherited = (
                    protocol[name] for name in plugin.lineage(key) if name in protocol and key not in displaced
                )
                settings[key] = field.parse(given[key] if key in given else next(inherited, field.default))
                if field.stands_for and settings[key] is None:
                    del settings[key]
        return settings

    def refuse_idle(self, keys: Iterable[str], trials: Iterable[Mapping[str, Any]]) -> None:
        """A protocol setting that every trial's method passes over would look as if it had been applied."""
        idle = {key for key in keys if key in fields_of(RunConfig)}
        for settings in trials:
            idle -= settings.keys()
            if not idle:
                return
        if idle:
            method = self.plugin("method", settings["method"])
            raise InputError(f"{min(idle)}: {method.name} does not use it. Its own are {', '.join(method.fields)}.")
