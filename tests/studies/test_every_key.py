"""Every key, at a value that is not its default, means the same in a file, on the command line and in Python."""

from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
import yaml
from support import images
from support.training import TINY_IMAGES

import tal_study
from benchmarks.synthetic import fabricate
from tal_study.settings.config import PLACEMENT_KEYS
from tal_study.settings.fields import fields_of, text_of
from tal_study.studies.definition import load_study
from tal_study.studies.study import StudyOptions
from tal_study.trials.plugins import BUILT_IN
from tal_study.trials.schema import Schema
from tal_study.tuning.driver import Driver

PLUG_IN = """
from dataclasses import dataclass
from typing import Literal
from tal_study import TAL, Criterion

class Mine(Criterion):
    @dataclass(frozen=True)
    class Options:
        norm: Literal["L1", "L2"] = "L1"
        order: Literal[1, 2] = 1
        pair: tuple[int, str] = (1, "a")
        label: str = "Plain"
"""
# Two values for each key from whose type they cannot be made. The second is the one that is tried alone.
VALUES = {
    "protocol": ["images", "digits"],
    "data.name": ["images", "digits"],
    "data.root": ["photos", "others"],
    "data.classes": [6, 10],
    "data.imbalance": [2.0, 3.0],
    "input_size": [12, 16],
    "normalise.mean": [[0.5, 0.5, 0.5], [0.25, 0.5, 0.75]],
    "normalise.std": [[0.5, 0.5, 0.5], [0.25, 0.5, 0.75]],
    "tasks": [2, [5, 2, 3]],
    "order_seed": [None, "seed"],
    "method": ["icarl", "der"],
    "loss": ["tal", "balanced"],
    "backbone": ["resnet8", "resnet20"],
    "memory.total": [20, 30],
    "crop_ratio": [1.0, 0.75],
    "image_size": [8, 12],
    "augment": [[], ["crop", "flip"]],
    "lr_steps": [[0.5], [0.25, 0.75]],
    "first_task.lr_steps": [[], [0.5]],
    "tal.horizon": [5.0, 20.0],
    "tagfex.heads": [2, 4],
    "device": ["auto", "cpu"],
    "compile": [None, False],
    "mine.pair": [[1, "a"], [2, "B"]],
    "mine.label": ["Plain", "Two Words"],
}
OF_A_STUDY = {
    "seeds": [3, 4],
    "controls": ["balanced"],
    "reference": "balanced",
    "search.kind": "tpe",
    "search.objective": "head_a_last",
    "mlflow.uri": "sqlite:///Mine.db",
    "mlflow.experiment": "My Study",
}
BASE = TINY_IMAGES | {"data.root": "photos", "epochs": 4}


def two_values(field):
    if field.key in VALUES:
        return VALUES[field.key]
    kind = next((inner for inner in get_args(field.kind) if inner in (int, float, bool)), field.kind)
    if get_origin(kind) is Literal:
        return [field.default, next(choice for choice in get_args(kind) if choice != field.default)]
    return {bool: [field.default, not field.default], int: [2, 3], float: [0.25, 0.375]}[kind]


def in_each_interface(base, key, value):
    """(study file, overrides) pairs."""
    Path("base.yaml").write_text(yaml.safe_dump(base))
    Path("whole.yaml").write_text(yaml.safe_dump(base | {key: value}))
    short = key.removeprefix("search.space.")
    return [("whole.yaml", ()), ("base.yaml", [f"{short}={text_of(value)}"]), ("base.yaml", {short: value})]


def planned_ids(study, overrides):
    return sorted(Driver(study, overrides, "unused", None).schedule.trials)


def test_every_key_of_a_trial_as_a_value_and_as_an_axis_down_to_the_report(tmp_path, local_model):
    images.split_folders(tmp_path / "photos", list("abcdefghij"))
    images.split_folders(tmp_path / "others", list("klmn"))
    Path("options.py").write_text(PLUG_IN)
    schema = Schema([tmp_path])
    schema.plugin("loss", "options:Mine")
    owners = {name: {kind: name} for kind, names in BUILT_IN.items() for name in names}
    owners["mine"] = {"loss": "options:Mine"}
    models = [str(local_model(seed=seed)) for seed in (0, 1)]
    owners["timm"] |= {"timm.model": models[0]}
    folders = []
    for key, field in schema.fields.items():
        if key in ("seed", "timm.weights"):  # a study has seeds, and the weights have one hash
            continue
        base = {name: value for name, value in (BASE | owners.get(key.partition(".")[0], {})).items() if name != key}
        first, second = models if key == "timm.model" else two_values(field)
        fixed = [planned_ids(*way) for way in in_each_interface(base, key, second)]
        assert fixed[0] == fixed[1] == fixed[2], key
        if key in PLACEMENT_KEYS and key not in ("protocol", "data.root"):
            continue
        ways = in_each_interface(base, f"search.space.{key}", [first, second])
        axis = [planned_ids(*way) for way in ways]
        assert axis[0] == axis[1] == axis[2] and len(axis[0]) == 2 and fixed[0][0] in axis[0], key
        folders.append(fabricate(*ways[0], Path("out", key), lambda _: 50).folder.path)
        if isinstance(second, list):
            tal_study.report(folders[-1], sections=["ablation", "main"], quiet=True)
    page = tal_study.report(*folders, out="report", sections=["main", "trials"], quiet=True).read_text()
    assert "[5,2,3]" in page and "L2" in Path("report/lambda_r.csv").read_text()
    assert set(tal_study.load(*folders).trials["status"]) == {"done"}


@pytest.mark.parametrize("field", fields_of(StudyOptions).values(), ids=lambda field: field.key)
def test_every_key_of_a_study(field):
    value = OF_A_STUDY[field.key] if field.key in OF_A_STUDY else two_values(field)[1]
    base = {"protocol": "digits", "search.kind": "tpe", "search.candidates": 9, "search.space.tal.r": [1, 2]}
    read = [getattr(load_study(*way).options, field.attribute) for way in in_each_interface(base, field.key, value)]
    assert read[0] == read[1] == read[2] != field.default
    assert text_of(value) == text_of(read[0])


def test_arrays_are_lists():
    overrides = {"tal.r": np.linspace(1, 4, 4), "tal.horizon": np.float64(0.1), "seeds": np.arange(2), "controls": []}
    assert tal_study.plan("quickstart", overrides).new == 8


@pytest.mark.parametrize(("typo", "meant"), [("learning_rate", ""), ("nepochs", "epochs"), ("horizn", "tal.horizon")])
def test_a_typo_gets_the_nearest_keys_and_not_all(typo, meant):
    with pytest.raises(tal_study.InputError, match=f"Did you mean.*{meant}") as refusal:
        load_study("quickstart", {typo: 1})
    assert len(str(refusal.value)) < 200
