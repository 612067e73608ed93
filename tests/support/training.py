from pathlib import Path

import torch

from tal_study.training.events import TaskResult
from tal_study.training.incremental import IncrementalRun
from tal_study.trials.planner import Planner, make_method
from tal_study.trials.schema import Schema
from tal_study.trials.stream import open_tasks

FAULTY = Path(__file__).with_name("faulty.py")
SHORT = {"protocol": "digits", "data.classes": 6, "tasks": 3, "epochs": 2}
SHORT_CORRECTIONS = {"bic.epochs": 4, "eeil.epochs": 4}
METHODS = ("icarl", "foster", "memo", "der", "tagfex", "bic", "wa", "eeil", "replay")
ARMS = [*((method, loss) for method in METHODS for loss in ("ce", "tal", "balanced")), ("finetune", "ce")]
TINY_IMAGES = {"protocol": "images", "backbone": "resnet8", "image_size": 8, "crop_ratio": 1, "epochs": 1}


def planned(settings):
    planner = Planner(Schema([FAULTY.parent]))
    trial = planner.trial(planner.schema.parse_all(settings.items()))
    return trial, planner.stream(trial.settings | trial.placement), planner


def new_method(settings):
    trial, _, planner = planned(settings)
    return make_method(planner.schema, trial.settings)


def make_run(settings, device="cpu"):
    trial, _, planner = planned(settings)
    stream = open_tasks(trial, planner.schema, torch.device("cpu"))
    return IncrementalRun(
        trial.config, lambda: make_method(planner.schema, trial.settings), stream, torch.device(device)
    )


def scores(run):
    records = (event.record for event in run if isinstance(event, TaskResult))
    return [(record["accuracy"], record["per_class"]) for record in records]


def same_state(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
