"""One trial in this process, with no Ray, Optuna or MLflow."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch

from tal_study.settings.fields import text_of
from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.tables import write_tables
from tal_study.training.events import Ended
from tal_study.trials.device import choose_device
from tal_study.trials.planner import Planner, Trial
from tal_study.trials.recorder import Recorder
from tal_study.trials.schema import Overrides, Schema, override_pairs
from tal_study.trials.stream import TrialStream


def train_one(settings: Overrides, out: Path | str, echo: Callable[[str], None]) -> StoredTrial:
    folder = StudyFolder(out)
    schema = Schema([Path.cwd()])
    given = schema.parse_trial(override_pairs(settings))
    device = choose_device(given.get("device", "auto"))
    planner = Planner(schema)
    trial = planner.trial(given)

    folder.create(folder.path.name)
    planner.record_data(folder)
    folder.add(trial.plan)
    for note in (*planner.notes(), *planner.feature_notes([trial]), *trial.plan.doubts()):
        echo(note)
    echo(f"Trial {trial.id}: {trial.plan.name}")
    if folder.trial(trial.id).running:
        echo("Another process is training this trial; waiting for it.")
    ended = train_into(folder, trial, schema, device, echo)
    if ended and ended.blame == "graph" and trial.config.cuda_graph:
        echo("A CUDA graph broke this process, so a fresh one goes on without graphs.")
        words = [f"{key}={text_of(value)}" for key, value in (given | {"cuda_graph": False}).items()]
        command = [sys.executable, "-m", "tal_study", "train", *words, "--out", str(folder.path)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    write_tables(folder, folder.trials())
    return folder.trial(trial.id)


def train_into(
    folder: StudyFolder, trial: Trial, schema: Schema, device: torch.device, echo: Callable[[str], None] | None = None
) -> Ended | None:
    """None if the trial had ended already."""
    with closing(Recorder(folder.trial(trial.id).path, echo=echo)) as recorder:
        if not recorder.has_ended:
            saved = {path.name: path.read_bytes() for path in recorder.checkpoints()}
            stream = TrialStream(trial, schema, device, saved)
            saved.clear()
            for event in stream:
                recorder.record(event)
                if isinstance(event, Ended):
                    return event
    return None
