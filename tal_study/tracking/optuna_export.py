"""`optuna.db`: the study as Optuna and its dashboard open it, with one Optuna trial per candidate or cell."""

from collections import defaultdict
from typing import Any

from tal_study.settings.fields import text_of
from tal_study.storage.folder import StudyFolder
from tal_study.storage.optuna_space import new_optuna_study, optuna_trial, score_of
from tal_study.storage.search_record import Axes, SearchRecord
from tal_study.storage.stored_trial import ENDED, StoredTrial
from tal_study.tracking.sqlite import drafting
from tal_study.util.files import read_spare, write_json


def export_optuna(folder: StudyFolder, trials: list[StoredTrial]) -> None:
    target, marker, stamp = folder.path / "optuna.db", folder.path / ".synced" / "optuna.json", folder.stamp(trials)
    if target.exists() and read_spare(marker) == stamp:
        return
    from optuna.storages import RDBStorage

    search = folder.current_search()
    objective = folder.meta.get("objective", "nme_a_mean")
    # Finetune has a head alone, and on frozen features NME is the same in every cell.
    if any(trial.metrics and ("nme_a_mean" not in trial.metrics or trial.plan.frozen_features) for trial in trials):
        objective = search.objective if search else objective.replace("nme", "head")
    with drafting(target) as uri:
        storage = RDBStorage(uri)
        with storage.engine.connect() as connection:  # copying it into place is what makes it durable
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
        study = new_optuna_study(objective, folder.name, storage)
        study.set_user_attr("objective", objective)
        study.add_trials(_candidates(search) if search else _cells(trials, objective))
        storage.engine.dispose()
    marker.parent.mkdir(exist_ok=True)
    write_json(marker, stamp)


def _state(has_ended: bool, score: float | None) -> str:
    return "COMPLETE" if score is not None else "FAIL" if has_ended else "WAITING"


def _candidates(search: SearchRecord) -> list[Any]:
    states = ("PRUNED" if c.stopped else _state(c.has_ended, c.score) for c in search.candidates)
    return [
        optuna_trial(search.space, c.point, state, c.score, c.early, ids=c.trials)
        for c, state in zip(search.candidates, states, strict=True)
    ]


def _cells(trials: list[StoredTrial], objective: str) -> list[Any]:
    cells, controls = defaultdict(list), {}
    for trial in trials:
        cells[trial.plan.cell].append(trial)
        if trial.settings["loss"] == "ce":
            controls[trial.plan.recipe, trial.settings["seed"]] = trial
    points = [{"protocol": first.plan.protocol, **first.settings, "seed": None} for first, *_ in cells.values()]
    space = _varying(points)
    exported = []
    for point, members in zip(points, cells.values(), strict=True):
        paired = [controls.get((trial.plan.recipe, trial.settings["seed"])) for trial in members]
        score = score_of(objective, [trial.metrics for trial in members], [t.metrics if t else {} for t in paired])
        own = {
            key: _choice(value) if "choices" in space[key] else value for key, value in point.items() if key in space
        }
        has_ended = all(trial.status in (*ENDED, "failed") for trial in members)
        exported.append(optuna_trial(space, own, _state(has_ended, score), score, ids=[trial.id for trial in members]))
    return exported


def _choice(value: Any) -> Any:
    return text_of(value) if isinstance(value, list) else value


def _varying(points: list[dict[str, Any]]) -> Axes:
    values: dict[str, dict[Any, None]] = defaultdict(dict)
    for point in points:
        for key, value in point.items():
            values[key][_choice(value)] = None
    space: Axes = {}
    for key, seen in values.items():
        if len(seen) > 1 and all(type(value) is float for value in seen):
            space[key] = {"low": min(seen), "high": max(seen), "scale": "linear"}
        elif len(seen) > 1:
            space[key] = {"choices": list(seen)}
    return space
