"""From a trial's per-task records to its summary metrics, all in percent."""

from typing import Any

import numpy as np

CLASSIFIERS = ("head", "nme")
METRICS = tuple(
    f"{classifier}_{measure}"
    for measure in ("a_mean", "a_last", "forgetting", "top5_mean")
    for classifier in CLASSIFIERS
)


def lower_is_better(metric: str) -> bool:
    return "forgetting" in metric


def by_arrival(tasks: list[dict[str, Any]], name: str) -> np.ndarray:
    """Entry [t, j]: the per-class count `name` after task t, summed over the classes of task j. NaN for j > t."""
    starts = [0] + [task["classes"] for task in tasks[:-1]]
    sums = np.full((len(tasks), len(tasks)), np.nan)
    for index, task in enumerate(tasks):
        sums[index, : index + 1] = np.add.reduceat(task["per_class"][name], starts[: index + 1])
    return sums


def accuracy_matrix(tasks: list[dict[str, Any]], classifier: str) -> np.ndarray:
    return 100 * by_arrival(tasks, f"{classifier}_correct") / by_arrival(tasks, "images")


def summarise(tasks: list[dict[str, Any]]) -> dict[str, float]:
    summary = {}
    for classifier in CLASSIFIERS:
        if f"{classifier}_top1" not in tasks[0]["accuracy"]:
            continue
        top1, top5 = ([task["accuracy"][f"{classifier}_top{k}"] for task in tasks] for k in (1, 5))
        summary[f"{classifier}_a_mean"] = float(np.mean(top1))
        summary[f"{classifier}_a_last"] = top1[-1]
        summary[f"{classifier}_top5_mean"] = float(np.mean(top5))
        if len(tasks) > 1:
            earlier = accuracy_matrix(tasks, classifier)[:, :-1]
            summary[f"{classifier}_forgetting"] = float(np.mean(np.nanmax(earlier, axis=0) - earlier[-1]))
    adjusted = [task["accuracy"].get("adjusted_top1") for task in tasks]
    if None not in adjusted:  # tasks that an earlier release finished have none
        summary |= {"adjusted_a_mean": float(np.mean(adjusted)), "adjusted_a_last": adjusted[-1]}
    return summary
