"""A study: its file and overrides, merged and checked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

from tal_study.networks.weights import source_of
from tal_study.settings.config import MAX_SEED, RunConfig
from tal_study.settings.fields import build, fields_of, setting
from tal_study.settings.protocols import PROTOCOLS
from tal_study.storage.optuna_space import OBJECTIVES
from tal_study.studies.space import Space, axis_key, parse_space
from tal_study.studies.study_file import flatten, locate, parse_yaml, read_study
from tal_study.trials.plugins import BASES, BUILT_IN
from tal_study.trials.pretrained import is_frozen
from tal_study.trials.schema import Overrides, Schema, override_pairs
from tal_study.util.errors import InputError, suggest

MAX_TRIALS = 200_000
_SPACE = "search.space."
_SHAPING_NME = ("timm.", "memory.", "image_size", "input_size", "crop_ratio")
_SECTIONS = ("data", "memory", "tal", "search", "search.space", "resources", "mlflow")


@dataclass(frozen=True)
class StudyOptions:
    seeds: tuple[int, ...] = setting((0,), least=0, most=MAX_SEED)
    controls: tuple[str, ...] = ()
    reference: str = "ce"
    kind: Literal["grid", "tpe"] = setting("grid", "search.kind")
    objective: str = setting("nme_a_mean", "search.objective")
    candidates: int | None = setting(None, "search.candidates", least=1, most=10_000)
    in_flight: int | None = setting(None, "search.in_flight", least=1)
    sampler_seed: int = setting(0, "search.seed", least=0)
    confirm_seeds: int = setting(5, "search.confirm_seeds", least=1, most=1000)
    cpus: int | None = setting(None, "resources.cpus", least=1)
    gpus: float | None = setting(None, "resources.gpus", least=0)
    tracking_uri: str | None = setting(None, "mlflow.uri")
    experiment: str | None = setting(None, "mlflow.experiment")

    @property
    def gain_control(self) -> str:
        """The loss that a search's `_gain` objective is measured from."""
        return self.reference if self.reference in self.controls else "ce"


@dataclass(frozen=True)
class Study:
    name: str
    source: str  # what messages call it
    schema: Schema
    options: StudyOptions
    fixed: dict[str, Any]
    space: Space

    def arm(self, point: Mapping[str, Any], control: str | None = None) -> dict[str, Any]:
        """The settings of a point of the space, or of one of its controls."""
        given = self.fixed | dict(point)
        if ("method", control) in self.schema.plugins:  # a rival method, which runs under ce
            given, control = given | {"method": control}, "ce"
        method: Any = self.schema.plugin("method", given.get("method", "icarl")).cls
        if not method.uses_criterion and (control or "method" in self.space):
            control = "ce"
        if control is None:
            return given
        # Dropping the other losses' options lets a grid see that its controls repeat.
        idle = self.schema.options_of("loss") - self.schema.plugin("loss", control).fields.keys()
        return {key: value for key, value in given.items() if key not in idle} | {"loss": control}


@contextmanager
def blaming(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def load_study(study: Path | str, overrides: Overrides = ()) -> Study:
    path = locate(study)
    schema = Schema([path.resolve().parent, Path.cwd()])
    with blaming(str(study)):
        entries = {key: value for key, value in read_study(path).items() if key not in _SECTIONS or value}
        for key in ("data.root", f"{_SPACE}data.root"):
            if entries.get(key):
                entries[key] = _beside(path, entries[key])
        for key in {"timm.model", f"{_SPACE}timm.model"} & entries.keys():
            entries[key] = _model_beside(path, entries[key])
    with blaming("the overrides"):
        given = _read_overrides(overrides)
    source = f"{study} with its overrides" if given else str(study)
    with blaming(source):
        _load_components(entries | given, schema)
        for key, value in given.items():
            _override(entries, key, value, schema, given)
        return _check(path.stem, source, entries, schema)


def _model_beside(study_file: Path, name: Any) -> Any:
    if isinstance(name, list):
        return [_model_beside(study_file, item) for item in name]
    return source_of(name, study_file.parent) if isinstance(name, str) else name


def _beside(study_file: Path, root: Any) -> Any:
    if isinstance(root, list):
        return [_beside(study_file, item) for item in root]
    return None if root in ("~", "null") else str(study_file.parent / Path(str(root)).expanduser())


def _read_overrides(overrides: Overrides) -> dict[str, Any]:
    given = {}
    for key, value in override_pairs(overrides):
        if key in given:
            raise InputError(f"{key}: given twice; keep one")
        with blaming(key):
            given[key] = parse_yaml(value) if isinstance(value, str) and value.startswith(("[", "{")) else value
    return flatten(given)


def _load_components(entries: dict[str, Any], schema: Schema) -> None:
    """A user's classes bring settings of their own, so they load before any other key is judged."""
    kinds = {prefix + kind: kind for kind in BASES for prefix in ("", _SPACE)}
    for key in kinds.keys() & entries.keys():
        for name in entries[key] if isinstance(entries[key], list | tuple) else [entries[key]]:
            schema.parse(kinds[key], name)
    for name in fields_of(StudyOptions)["controls"].parse(entries.get("controls", ())):
        _loss_or_method("controls", name, schema)
    _reference(entries, schema)


def _reference(entries: dict[str, Any], schema: Schema) -> tuple[str, str]:
    name = fields_of(StudyOptions)["reference"].parse(entries.get("reference", "ce"))
    return _loss_or_method("reference", name, schema)


def _loss_or_method(key: str, name: str, schema: Schema) -> tuple[str, str]:
    """Which of the two it is, and its full name."""
    shipped = [*BUILT_IN["loss"], *BUILT_IN["method"]]
    if ":" not in name and name.lower() not in shipped:
        raise InputError(f"{key}: {name!r} is neither a loss nor a method. {suggest(name.lower(), shipped)}")
    with suppress(InputError):
        return "method", schema.plugin("method", name).name
    with blaming(key):
        return "loss", schema.plugin("loss", name).name


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def _override(entries: dict[str, Any], key: str, value: Any, schema: Schema, given: dict[str, Any]) -> None:
    """One value pins an axis; a list or a range takes the place of the axis or the value."""
    bare = key.removeprefix(_SPACE)
    name = axis_key(bare)
    if name in schema.fields:
        is_list = _is_list(value) and (not schema.fields[name].takes_lists or any(map(_is_list, value)))
        key = _SPACE + bare if is_list or name != bare else key
        named = {axis_key(other.removeprefix(_SPACE)) for other in given}
        outdated = {name, *(other for other in schema.alternatives(name) if other not in named)}
        for old in list(entries):
            old_bare = old.removeprefix(_SPACE)
            is_other_end = name != bare and old_bare != name and axis_key(old_bare) == name
            if axis_key(old_bare) in outdated and not is_other_end:
                del entries[old]
    entries[key] = value


def _check(name: str, source: str, entries: dict[str, Any], schema: Schema) -> Study:
    own = fields_of(StudyOptions)
    space_entries = {key.removeprefix(_SPACE): value for key, value in entries.items() if key.startswith(_SPACE)}
    fixed = {key: value for key, value in entries.items() if key not in own and not key.startswith(_SPACE)}
    if "seed" in fixed or "seed" in space_entries or "seeds" in space_entries:
        raise InputError("seed: a study lists its seeds at the top level. Did you mean seeds?")
    for key in fixed:
        schema.field(key, also_valid=[*own, _SPACE + key.partition(".")[2].partition(".")[2]])
    options = build(StudyOptions, entries)
    controls = [_loss_or_method("controls", control, schema)[1] for control in options.controls]
    objective = options.objective.lower()
    if objective not in OBJECTIVES:
        raise InputError(f"search.objective: {objective!r} is unknown. {suggest(objective, OBJECTIVES)}")
    kind, reference = _reference(entries, schema)
    gains_over_ce = objective.endswith("_gain") and (kind == "method" or reference == "ce")
    if gains_over_ce or (options.kind == "tpe" and "controls" not in entries):
        controls.insert(0, "ce")
    options = replace(
        options, seeds=tuple(sorted(set(options.seeds))), controls=tuple(dict.fromkeys(controls)), objective=objective
    )
    if not options.seeds:
        raise InputError("seeds: needs at least one, such as [0]")
    space = parse_space(space_entries, schema)
    if placed := space.extremes().keys() & {"device", "compile", "cuda_graph", "feature_cache", "checkpoint_minutes"}:
        raise InputError(f"search.space.{min(placed)}: does not change a result, so it cannot be an axis")
    study = Study(name, source, schema, options, schema.parse_all(fixed.items()), space)
    if "reference" in entries:
        study = _with_reference(study, kind, reference)
    _check_kind(study)
    return _by_head(study, "search.objective" in entries)


def _by_head(study: Study, is_chosen: bool) -> Study:
    """On frozen features, NME depends on the weights, the images and the memory, and on nothing that is trained."""
    extremes, objective = study.space.extremes(), study.options.objective
    if is_chosen and not objective.endswith("_gain") and any(key.startswith(_SHAPING_NME) for key in extremes):
        return study
    deciding = {key: extremes[key] for key in ("protocol", "backbone", "timm.train") if key in extremes}
    for values in product(*deciding.values()):
        given = study.fixed | dict(zip(deciding, values, strict=True))
        settings = PROTOCOLS.get(given.get("protocol", ""), {}) | given
        if settings.get("backbone") == "timm" and is_frozen(settings):
            return replace(study, options=replace(study.options, objective=objective.replace("nme", "head")))
    return study


def _with_reference(study: Study, kind: str, name: str) -> Study:
    """A reference that the study does not list is trained as well."""
    options, space = replace(study.options, reference=name), study.space
    listed = space.choices.get(kind) or [study.fixed.get(kind)]
    if kind == "method" and name not in (*listed, *options.controls):
        if listed == [None]:
            raise InputError(f"reference: {name} is a method, so name the others as method, such as [der, foster]")
        space = replace(space, choices=space.choices | {"method": [name, *listed]})
    elif kind == "loss" and [loss or RunConfig.loss for loss in listed] != [name]:
        options = replace(options, controls=tuple(dict.fromkeys((*options.controls, name))))
    elif kind == "loss" and options.objective.endswith("_gain"):
        raise InputError(f"search.objective: {name} cannot gain over itself; choose another reference or objective")
    return replace(study, options=options, space=space)


def _check_kind(study: Study) -> None:
    if study.options.kind == "grid":
        if study.space.ranges:
            raise InputError(f"search.space.{min(study.space.ranges)}: a range needs search.kind: tpe")
        if study.options.candidates:
            raise InputError("search.candidates: a grid runs every point; to sample, set search.kind: tpe")
    elif not study.options.candidates:
        raise InputError("search.candidates: a tpe search needs their number, such as 40")
    elif not study.space.extremes():
        raise InputError("search.space: a tpe search needs at least one axis")
    elif rivals := [name for name in study.options.controls if ("method", name) in study.schema.plugins]:
        raise InputError(f"controls: {rivals[0]} is a method, and a tpe search takes only losses as controls")
    elif "split" in study.fixed or "split" in study.space:
        raise InputError("split: a tpe search always selects on validation and confirms on test")


def refuse_too_many(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(f"it has {trials:,} trials, and the limit for one study is {MAX_TRIALS:,}")
