"""`results.parquet`, `trials.parquet`, and the table of classes that `load` adds."""

import json
import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tal_study.storage.folder import StudyFolder
from tal_study.storage.metrics import CLASSIFIERS, METRICS
from tal_study.storage.stored_trial import StoredTrial
from tal_study.util.files import atomic_write

_TEXT, _NUMBER, _WHOLE = pa.string(), pa.float64(), pa.int64()
_SHARED = {
    **dict.fromkeys(("trial_id", "protocol", "method", "loss"), _TEXT),
    **{"lambda": _NUMBER, "r": _NUMBER, "update": _TEXT, "seed": _WHOLE, "split": _TEXT},
}
_GROUPING = {"recipe": _TEXT, "cell": _TEXT}
RESULTS_SCHEMA = pa.schema(
    {
        **_SHARED,
        **dict.fromkeys(("task", "classes"), _WHOLE),
        **dict.fromkeys(("head_top1", "nme_top1", "head_top5", "nme_top5", "seconds", "student_top1"), _NUMBER),
        **_GROUPING,
        **dict.fromkeys(("adjusted_top1", "uncorrected_top1"), _NUMBER),
    }
)
TRIALS_SCHEMA = pa.schema(
    {
        **_SHARED,
        "status": _TEXT,
        **dict.fromkeys((*METRICS, "seconds", "peak_host_mb", "peak_gpu_mb"), _NUMBER),
        **{"q_below_zero": pa.bool_(), "error": _TEXT, **_GROUPING, "settings": _TEXT},
        **dict.fromkeys(("adjusted_a_mean", "adjusted_a_last"), _NUMBER),
    }
)
CLASSES_SCHEMA = pa.schema(
    {
        **_SHARED,
        **{"class": _TEXT, "task": _WHOLE, "classifier": _TEXT},
        **dict.fromkeys(("images", "correct", "predicted"), _WHOLE),
        **{"recall": _NUMBER, "precision": _NUMBER, **_GROUPING},
    }
)


def _shared(trial: StoredTrial) -> dict[str, Any]:
    settings = trial.settings
    return {
        "trial_id": trial.id,
        **{key: getattr(trial.plan, key) for key in ("protocol", "recipe", "cell")},
        **{key: settings[key] for key in ("method", "loss", "seed", "split")},
        **{name: settings.get(key) for name, key in trial.plan.tal_keys.items()},
    }


def results_table(trials: list[StoredTrial]) -> pa.Table:
    # What a trial's tasks share is converted once, and repeated by Arrow.
    shared = pa.Table.from_pylist(list(map(_shared, trials)), pa.schema(_SHARED | _GROUPING))
    repeated = shared.take(pa.array([index for index, trial in enumerate(trials) for _ in trial.tasks], _WHOLE))
    tasks = [task | task["accuracy"] for trial in trials for task in trial.tasks]
    own = {name: [task.get(name) for task in tasks] for name in RESULTS_SCHEMA.names if name not in shared.schema.names}
    return pa.table({name: repeated[name] for name in shared.schema.names} | own, RESULTS_SCHEMA)


def trials_table(trials: list[StoredTrial]) -> pa.Table:
    rows = [
        _shared(trial) | trial.result | trial.metrics | {"settings": json.dumps(trial.settings)} for trial in trials
    ]
    return pa.Table.from_pylist(rows, TRIALS_SCHEMA)


def class_rows(trial: StoredTrial, classifier: str) -> Iterator[dict[str, Any]]:
    """How each class fares after the last task of a trial that is done. Precision is NaN if it is never predicted."""
    counts = trial.tasks[-1]["per_class"]
    arrivals = [task for task, size in enumerate(trial.plan.task_sizes, 1) for _ in range(size)]
    columns = (counts["images"], counts[f"{classifier}_correct"], counts[f"{classifier}_predicted"])
    for name, task, images, correct, predicted in zip(trial.plan.class_names, arrivals, *columns, strict=True):
        yield {
            **{"class": name, "task": task, "classifier": classifier, "images": images, "correct": correct},
            **{"predicted": predicted, "recall": 100 * correct / images if images else math.nan},
            "precision": 100 * correct / predicted if predicted else math.nan,
        }


def classes_table(trials: list[StoredTrial]) -> pa.Table:
    batches = []
    for trial in (trial for trial in trials if trial.status == "done"):
        shared, own = _shared(trial), [name for name in CLASSIFIERS if f"{name}_a_mean" in trial.metrics]
        rows = [shared | row for classifier in own for row in class_rows(trial, classifier)]
        batches.append(pa.RecordBatch.from_pylist(rows, CLASSES_SCHEMA))
    return pa.Table.from_batches(batches, CLASSES_SCHEMA)


def write_tables(folder: StudyFolder, trials: list[StoredTrial]) -> None:
    for name, table in (("results", results_table(trials)), ("trials", trials_table(trials))):
        with atomic_write(folder.path / f"{name}.parquet") as stream:
            pq.write_table(table, stream)
