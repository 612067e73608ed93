"""A trial as a Ray Tune trainable, for a Tuner of one's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune

from tal_study.storage.metrics import summarise
from tal_study.storage.stored_trial import CHECKPOINT
from tal_study.studies.study_file import flatten
from tal_study.training.events import Ended, Saved, TaskResult
from tal_study.trials.device import choose_device, keep_to_share
from tal_study.trials.planner import Planner
from tal_study.trials.schema import Schema, override_pairs
from tal_study.trials.stream import TrialStream
from tal_study.util.errors import InputError


def trainable(config: Mapping[str, Any]) -> None:
    """Train the trial that `config` describes in dotted settings. Reports scores and a checkpoint after each task."""
    # Tune has moved to a folder of its own, but relative paths and plug-ins start where the user stood.
    os.chdir(os.environ.get("TUNE_ORIG_WORKING_DIR", "."))
    schema = Schema([Path.cwd()])
    given = schema.parse_trial(override_pairs(flatten(dict(config))))
    allotted = tune.get_context().get_trial_resources().required_resources
    gpus, wanted = allotted.get("GPU", 0), given.get("device", "auto")
    if ":" in wanted or (wanted == "cuda" and not gpus):
        raise InputError(f"device: {wanted} is Tune's to allot. Use tune.with_resources(trainable, {{'gpu': 1}})")
    device = choose_device("cuda" if gpus and wanted != "cpu" else "cpu")
    keep_to_share(allotted.get("CPU", 1), gpus, device)
    # Tune takes a checkpoint only with a result, so there are none inside a task.
    trial = Planner(schema).trial(given | {"checkpoint_minutes": 1e12})

    stream = TrialStream(trial, schema, device, _saved_by_tune())
    with TemporaryDirectory() as scratch:
        for event in stream:
            match event:
                case Saved(name=name) if name == CHECKPOINT:
                    Path(scratch, name).write_bytes(event.content)
                case TaskResult():
                    report = scores(stream.tasks, len(trial.plan.task_sizes))
                    tune.report(report, checkpoint=tune.Checkpoint.from_directory(scratch))
                case Ended(status="diverged" | "failed"):
                    # A NaN in place of this error would leave Optuna's trial running for good.
                    raise RuntimeError(f"{event.status}: {event.details['error']}\n{event.traceback}".strip())


def scores(tasks: list[dict[str, Any]], task_count: int) -> dict[str, float]:
    """What Tune is told after the last of `tasks`."""
    summary = summarise(tasks)
    # Accuracy falls from task to task, so a trial that is stopped early has the best running mean.
    # These count the tasks that it has not reached as 0.
    share = len(tasks) / task_count
    safe = {key.replace("a_mean", "score"): mean * share for key, mean in summary.items() if key.endswith("a_mean")}
    return {"task": len(tasks), **tasks[-1]["accuracy"], **summary, **safe}


def _saved_by_tune() -> dict[str, bytes]:
    if not (checkpoint := tune.get_checkpoint()):
        return {}
    with checkpoint.as_directory() as folder:
        return {CHECKPOINT: Path(folder, CHECKPOINT).read_bytes()}
