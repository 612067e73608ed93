"""Rebuild a trial's model from its folder. The folder gives settings and tensors, and never code."""

import sys
import warnings
from dataclasses import replace
from importlib.machinery import PathFinder
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tal_study.data.cache import find_cached, prepare
from tal_study.data.stream import Task
from tal_study.methods.method import Method
from tal_study.networks.execution import executing
from tal_study.networks.timm_backbone import Timm
from tal_study.prediction.model import Model
from tal_study.settings.config import RunConfig
from tal_study.settings.fields import build
from tal_study.storage.metrics import CLASSIFIERS
from tal_study.storage.stored_trial import CHECKPOINT, PLAN, StoredTrial
from tal_study.training.augment import Pipeline
from tal_study.training.memory import class_mean
from tal_study.training.state import read_state, regrow
from tal_study.trials.planner import make_method
from tal_study.trials.plugins import BASES
from tal_study.trials.schema import Schema
from tal_study.util.errors import InputError


def load_model(folder: Path, classifier: str, data_root: Path | None, code: Path | None) -> Model:
    if classifier not in CLASSIFIERS:
        raise InputError(f"classifier: must be head or nme, not {classifier!r}")
    trial, state = _open(folder)
    plan, config = trial.plan, build(RunConfig, trial.settings)
    sizes = plan.task_sizes[: state["finished_tasks"]]
    if sizes != plan.task_sizes:
        warnings.warn(f"the trial has finished {len(sizes)} of its {len(plan.task_sizes)} tasks", stacklevel=3)
    with torch.random.fork_rng(devices=[]):
        method = _rebuild(trial, state, sizes, code)
    means = None
    if classifier == "nme":
        if not method.uses_memory:
            raise InputError(f"classifier: {trial.settings['method']} has no memory, and so no nme")
        means = state["means"] if "means" in state else _means_from_data(trial, method, state, config, data_root)
    ranges = {kind: (low, high) for kind, (low, high) in state.get("ranges", {}).items()}
    return Model(method, config, plan.class_names[: sum(sizes)], ranges, means).eval()


def _open(folder: Path) -> tuple[StoredTrial, dict[str, Any]]:
    if not (folder / PLAN).is_file():
        inside = next(folder.glob(f"trials/*/{CHECKPOINT}"), None)
        hint = f"It is a study: name one of its trials, such as {inside.parent}" if inside else f"It has no {PLAN}."
        raise InputError(f"{folder} is not a trial's folder. {hint}")
    trial = StoredTrial(folder)
    if not (folder / CHECKPOINT).is_file():
        raise InputError(f"{folder} has no {CHECKPOINT}: it was deleted, or the trial has not finished a task")
    if (state := read_state((folder / CHECKPOINT).read_bytes())) is None:
        raise InputError(f"{folder / CHECKPOINT} is damaged, or holds more than tensors and numbers")
    return trial, state


def _rebuild(trial: StoredTrial, state: dict[str, Any], sizes: list[int], code: Path | None) -> Method:
    settings, weights = dict(trial.settings), state["method"]
    if ":" not in settings["method"]:  # a shipped method predicts without its loss, so that needs no plug-in
        settings["loss"] = "ce"
        weights = {key: value for key, value in weights.items() if not key.startswith("criterion.")}
    for kind in BASES:
        _refuse_stored_code(kind, settings[kind], trial.path, code)
    method = make_method(Schema([code or Path.cwd()]), settings)

    def begin(task: Task) -> Any:
        method.criterion.begin_task(task)
        return method.phases(task)

    bounds = list(pairwise(accumulate(sizes, initial=0)))
    counts = state.get("counts") or [(1,) * total for _, total in bounds]
    tasks = [Task(index, *bounds[index], tuple(counts[index])) for index in range(len(sizes))]
    try:
        regrow(method, tasks, begin, weights)
    except RuntimeError as error:
        raise InputError(f"the weights in {trial.path} do not fit today's {settings['method']}: {error}") from None
    method.to(memory_format=torch.channels_last).eval()
    for backbone in [module for module in method.modules() if isinstance(module, Timm)]:
        backbone.own_weights()
    return method


def _refuse_stored_code(kind: str, name: str, folder: Path, code: Path | None) -> None:
    """A name in a file is not enough to run something: users' code is where they stand, or where they say."""
    module = name.partition(":")[0]
    if ":" not in name or code is not None or module in sys.modules:
        return
    spec = PathFinder.find_spec(module.partition(".")[0], [str(Path.cwd())])
    places = [spec.origin] if spec and spec.origin else list(spec.submodule_search_locations or ()) if spec else []
    folder = folder.resolve()
    stored = folder.parents[1] if folder.parent.name == "trials" else folder
    paths = [Path(place).resolve() for place in places]
    if not paths or any(path.is_relative_to(stored) or stored.is_relative_to(path) for path in paths):
        raise InputError(
            f"{kind}: the trial needs the plug-in {name}, and code is never run on a study folder's word. "
            "Run this beside your own copy of it, or name the folder that holds it with --code."
        )


@torch.no_grad()
def _means_from_data(
    trial: StoredTrial, method: Method, state: dict[str, Any], config: RunConfig, root: Path | None
) -> Tensor:
    """Release 0.2 stored the exemplars' rows, and not their means."""
    dataset = find_cached(config, trial.plan.fingerprint)
    if dataset is None and (root or config.data_name == "digits"):
        dataset = prepare(replace(config, data_root=str(root.resolve()) if root else None))
    if dataset is None or dataset.fingerprint != trial.plan.fingerprint:
        raise InputError(
            "classifier: this trial did not store its class means, so nme needs the very data that it trained on. "
            "Name that with --data-root."
        )
    pipeline = Pipeline(config)
    batches = (pipeline(torch.from_numpy(dataset.read(rows.numpy()))) for rows in state["exemplars"])
    with executing(config.precision):
        return torch.stack([class_mean(method(batch)[1]) for batch in batches])
