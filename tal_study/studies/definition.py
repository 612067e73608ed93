"""Load a study: merge its file and overrides, and check them."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from tal_study.networks.weights import source_of
from tal_study.settings.config import RunConfig
from tal_study.settings.fields import build, fields_of
from tal_study.settings.protocols import PROTOCOLS
from tal_study.storage.optuna_space import OBJECTIVES
from tal_study.studies.overrides import CONFIRM, SPACE, START, apply_override, read_overrides
from tal_study.studies.space import axis_key, parse_space, parse_start
from tal_study.studies.study import Study, StudyOptions
from tal_study.studies.study_file import locate, read_study
from tal_study.trials.plugins import BASES, BUILT_IN
from tal_study.trials.pretrained import is_frozen
from tal_study.trials.schema import Overrides, Schema
from tal_study.util.errors import InputError, blaming, suggest

_SECTIONS = ("data", "memory", "tal", "search", "search.space", "search.confirm", "resources", "mlflow")
_SHAPING_NME = ("timm.", "memory.", "image_size", "input_size", "crop_ratio")


def load_study(study: Path | str, overrides: Overrides = ()) -> Study:
    path = locate(study)
    schema = Schema([path.resolve().parent, Path.cwd()])
    with blaming(str(study)):
        entries = {key: value for key, value in read_study(path).items() if key not in _SECTIONS or value}
        for key in ("data.root", f"{SPACE}data.root", f"{CONFIRM}data.root"):
            if entries.get(key):
                entries[key] = _beside(path, entries[key])
        for key in {"timm.model", f"{SPACE}timm.model"} & entries.keys():
            entries[key] = _model_beside(path, entries[key])
    with blaming("the overrides"):
        given = read_overrides(overrides)
    source = f"{study} with its overrides" if given else str(study)
    with blaming(source):
        _load_components(entries | given, schema)
        for key, value in given.items():
            apply_override(entries, key, value, schema, given)
        return _check(path.stem, source, entries, schema)


def _model_beside(study_file: Path, name: Any) -> Any:
    if isinstance(name, list):
        return [_model_beside(study_file, item) for item in name]
    return source_of(name, study_file.parent) if isinstance(name, str) else name


def _beside(study_file: Path, root: Any) -> Any:
    if isinstance(root, list):
        return [_beside(study_file, item) for item in root]
    return None if root in ("~", "null") else str(study_file.parent / Path(str(root)).expanduser())


def _load_components(entries: dict[str, Any], schema: Schema) -> None:
    """A user's classes bring settings of their own, so they load before any other key is judged."""
    kinds = {prefix + kind: kind for kind in BASES for prefix in ("", SPACE)}
    for key in kinds.keys() & entries.keys():
        for name in entries[key] if isinstance(entries[key], list | tuple) else [entries[key]]:
            schema.parse(kinds[key], name)
    for name in fields_of(StudyOptions)["controls"].parse(entries.get("controls", ())):
        _loss_or_method("controls", name, schema)
    _reference(entries, schema)
    for key in entries:
        schema.learn_scope(axis_key(key.removeprefix(SPACE)))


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


def _check(name: str, source: str, entries: dict[str, Any], schema: Schema) -> Study:
    own = fields_of(StudyOptions)
    space_entries = {key.removeprefix(SPACE): value for key, value in entries.items() if key.startswith(SPACE)}
    fixed = {
        key: value
        for key, value in entries.items()
        if key not in (*own, START) and not key.startswith((SPACE, CONFIRM))
    }
    if "seed" in fixed or "seed" in space_entries or "seeds" in space_entries:
        raise InputError("seed: a study lists its seeds at the top level. Did you mean seeds?")
    for key in fixed:
        schema.field(key, also_valid=[*own, START, SPACE + key.partition(".")[2].partition(".")[2]])
    options = build(StudyOptions, entries)
    controls = [_loss_or_method("controls", control, schema)[1] for control in options.controls]
    objective = options.objective.lower()
    if objective not in OBJECTIVES:
        raise InputError(f"search.objective: {objective!r} is unknown. {suggest(objective, OBJECTIVES)}")
    kind, reference = _reference(entries, schema)
    gains_over_ce = objective.endswith("_gain") and (kind == "method" or reference == "ce")
    if gains_over_ce or (options.kind != "grid" and "controls" not in entries):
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
    with blaming("search.confirm"):
        confirm = schema.parse_all((k.removeprefix(CONFIRM), v) for k, v in entries.items() if k.startswith(CONFIRM))
        if chosen := confirm.keys() & ({"loss", "method", "seed", "split"} | space.extremes().keys() - {"protocol"}):
            raise InputError(f"{min(chosen)} is the search's to choose")
    with blaming(START):
        study = replace(study, confirm=confirm, start=parse_start(entries.get(START, []), space, schema))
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
        options = study.options
        only_sampled = {"candidates": options.candidates, "hours": options.hours, "prune": options.prune}
        for name, value in (only_sampled | {"confirm": study.confirm, "start": study.start}).items():
            if value:
                raise InputError(f"search.{name}: a grid runs every point; to sample, set search.kind: tpe")
    elif not (study.options.candidates or study.options.hours):
        raise InputError("search.candidates: a search needs their number, such as 40, or search.hours")
    elif not study.space.extremes():
        raise InputError("search.space: a search needs at least one axis")
    elif rivals := [name for name in study.options.controls if ("method", name) in study.schema.plugins]:
        raise InputError(f"controls: {rivals[0]} is a method, and a search takes only losses as controls")
    elif "split" in study.fixed or "split" in study.space:
        raise InputError("split: a search always selects on validation and confirms on test")
