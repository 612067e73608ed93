"""What runs on Ray's workers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ray import tune

from tal_study import __version__
from tal_study.data.cache import reopen
from tal_study.storage.folder import StudyFolder
from tal_study.trials.planner import Trial, make_method
from tal_study.trials.runner import TrialRunner
from tal_study.trials.schema import Schema
from tal_study.util.errors import InputError


@dataclass(frozen=True)
class Setup:
    """What a worker cannot take from its own environment."""

    folder: Path
    code: Path  # a copy of the user's modules, as they were when the trials got their ids
    cache: str | None
    threads: int
    device: str

    def apply(self) -> Schema:
        if self.cache:
            os.environ["TAL_STUDY_CACHE"] = self.cache
        torch.set_num_threads(self.threads)
        return Schema([self.code])


class TrialActor(tune.Trainable):
    """One step is one whole trial. Its progress and result travel through the study folder."""

    def step(self) -> dict[str, Any]:
        setup, folder = self.config["setup"], StudyFolder.open(self.config["setup"].folder)
        trial = Trial(folder.trial(self.config["id"]).plan, dict(self.config["placement"]))
        TrialRunner(trial, setup.apply(), folder, echo=None).run(setup.device)
        return {"done": True, **folder.trial(trial.id).metrics}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


def find_problem(setup: Setup, version: str, samples: list[Trial]) -> str | None:
    """Why this node could not run such trials. Also decodes their data into the node's cache."""
    if version != __version__:
        return f"it has tal-study {__version__}, and the driver {version}"
    if not (setup.code.is_dir() and os.access(setup.code, os.W_OK)):
        return f"it cannot see or write to {setup.folder}. Put --out on storage that all nodes share"
    if setup.device == "cuda" and not torch.cuda.is_available():
        return "Ray says that it has a GPU, but PyTorch there finds none"
    try:
        schema = setup.apply()
        for trial in samples:
            make_method(schema, trial.settings)
            reopen(trial.config, trial.plan.fingerprint)
    except (InputError, OSError) as error:
        return str(error)
    return None
