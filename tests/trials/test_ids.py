"""An id changes with everything that changes a result, and with nothing else."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from support.commands import REPOSITORY
from support.training import SHORT

from tal_study import setting
from tal_study.methods.der import DER
from tal_study.settings.config import PLACEMENT_KEYS
from tal_study.settings.fields import fields_of
from tal_study.trials import source
from tal_study.trials.ids import recipe_and_cell
from tal_study.trials.planner import Planner
from tal_study.trials.schema import Schema

READS_WEIGHTS = """
from dataclasses import dataclass
from pathlib import Path
import torch
from tal_study import Criterion

AT_IMPORT = torch.load(Path(__file__).parent / "weights" / "first.pt")

class Mine(Criterion):
    @dataclass(frozen=True)
    class Options:
        file: str = "option.pt"
        size: str = "small"

    def begin_task(self, task):
        self.weights = torch.load(self.options.file) + torch.load(f"weights/{self.options.size}_net.pth")
        torch.save(self.weights, "output.pt")
        open("notes.txt", "a").write("began")
"""


def id_of(settings):
    planner = Planner(Schema([Path.cwd()]))
    return planner.trial(planner.schema.parse_all(settings.items())).id


def test_the_released_source_is_recorded():
    assert not source.edited(), "If these edits change no result, run: python -m tal_study.trials.source"


def test_a_new_setting_changes_an_id_only_where_it_is_used():
    @dataclass(frozen=True)
    class Later(DER.Options):
        __module__ = DER.__module__
        margin: float = setting(0.0)

    def recipe(**added):
        settings = {"der.aux_weight": 1.0, **{f"der.{key}": value for key, value in added.items()}}
        return recipe_and_cell(settings, fields_of(Later, "der."), [], "data", {})[0]

    assert recipe() == recipe(margin=0.0) != recipe(margin=0.5)


@pytest.mark.parametrize("file", ["weights/first.pt", "weights/small_net.pth", "elsewhere/given.pt", "output.pt"])
def test_swapping_a_file_that_a_plug_in_reads_makes_another_trial(file):
    Path("reader.py").write_text(READS_WEIGHTS)
    for name in ("weights/first.pt", "weights/small_net.pth", "elsewhere/given.pt"):
        Path(name).parent.mkdir(exist_ok=True)
        torch.save(torch.zeros(1), name)
    settings = SHORT | {"loss": "reader:Mine", "mine.file": "elsewhere/given.pt"}
    before = id_of(settings)
    Path("notes.txt").write_text("began")
    torch.save(torch.ones(1), file)
    assert (id_of(settings) == before) == (file == "output.pt")
    assert sys.modules["reader"].AT_IMPORT.item() == (file == "weights/first.pt")


def test_editing_a_shipped_part_in_a_clone_changes_the_ids_that_use_it():
    arms = [("icarl", "ce"), ("icarl", "tal"), ("der", "ce"), ("memo", "ce"), ("replay", "ce")]
    trials = [SHORT | {"method": method, "loss": loss} for method, loss in arms]
    shutil.copytree(REPOSITORY / "tal_study", "clone/tal_study")
    for name in ("losses/tal_math.py", "methods/der.py"):
        with Path("clone/tal_study", name).open("a") as file:
            file.write("\nEDITED = True\n")
    code = f"""
import json
from tal_study.trials.planner import Planner, Schema
planner = Planner(Schema())
print(json.dumps([planner.trial(planner.schema.parse_all(given.items())).id for given in {trials}]))
"""
    printed = subprocess.run([sys.executable, "-c", code], cwd="clone", capture_output=True, check=True).stdout
    changed = [edited != id_of(given) for edited, given in zip(json.loads(printed), trials, strict=True)]
    assert changed == [False, True, True, True, False]


RELEASED_CELLS = {
    "digits": ["510eec166becbeb4", "5583e38fad8c97da"],
    "cifar100-small": ["6e8fd6b1d1b2d4c8", "1ee782425df5de7d"],
    "cifar100-10": ["dc068453e55ce2dd", "52444c8221b7301b"],
    "cifar100-20": ["ec9765fdd2491364", "ab1919faacab8ab3"],
    "imagenet100-10": ["ce99ee08bb298caa", "4415424d73fd9904"],
    "imagenet100-20": ["b3b344d78e8814be", "aa7ad2bf61de2ac6"],
    "food101-10": ["2041cb4ef19e9bfd", "a96ec73a5d1ef527"],
    "food101-20": ["bb82366a1681eaa7", "13a12152f3c9c1d2"],
    "images": ["206cac0446f8b3e6", "92637691dc2b8bb4"],
}


@pytest.mark.parametrize("protocol", RELEASED_CELLS)
def test_a_shipped_protocol_keeps_its_ids(protocol):
    schema, cells = Schema(), []
    for method in ("icarl", "foster"):
        complete = schema.complete({"protocol": protocol, "method": method, "tal.lambda": 0.995})
        settings = {key: value for key, value in complete.items() if key not in PLACEMENT_KEYS}
        cells.append(recipe_and_cell(settings, schema.fields, ["tal.lambda", "tal.r", "tal.update"], "data", {})[1])
    assert cells == RELEASED_CELLS[protocol]
