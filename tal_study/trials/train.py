"""One trial in this process, with no Ray, Optuna or MLflow."""

from collections.abc import Callable
from pathlib import Path

from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.tables import write_tables
from tal_study.trials.planner import Planner
from tal_study.trials.runner import TrialRunner, choose_device
from tal_study.trials.schema import Overrides, Schema, override_pairs


def train_one(settings: Overrides, out: Path | str, echo: Callable[[str], None]) -> StoredTrial:
    folder = StudyFolder(out)
    schema = Schema([Path.cwd()])
    given = schema.parse_all(override_pairs(settings))
    schema.refuse_idle(given, [schema.complete(given)])
    device = given.get("device", "auto")
    choose_device(device)
    planner = Planner(schema)
    trial = planner.trial(given)

    folder.create(folder.path.name)
    planner.record_data(folder)
    folder.add(trial.plan)
    for note in (*planner.notes(), *trial.plan.doubts()):
        echo(note)
    echo(f"Trial {trial.id}: {trial.plan.name}")
    if folder.trial(trial.id).running:
        echo("Another process is training this trial; waiting for it.")
    TrialRunner(trial, schema, folder, echo).run(device)
    write_tables(folder, folder.trials())
    return folder.trial(trial.id)
