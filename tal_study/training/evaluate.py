"""What follows a task's training: update the memory, then score every class seen so far."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tal_study.data.stream import Task, TaskStream
from tal_study.methods.method import Method
from tal_study.training.augment import Pipeline
from tal_study.training.memory import class_mean, herd, nearest_mean_scores, unit

SAMPLED_CLASSES, SAMPLED_PER_CLASS = 10, 30


def rows_and_labels(rows_by_label: list[np.ndarray]) -> tuple[np.ndarray, Tensor]:
    labels = np.repeat(np.arange(len(rows_by_label)), [len(rows) for rows in rows_by_label])
    return np.concatenate(rows_by_label), torch.from_numpy(labels)


def sparse_confusion(labels: Tensor, predicted: Tensor, classes: int) -> dict[str, list[int]]:
    """The pairs that occur, so that its size follows the number of images and not the square of the classes."""
    pairs, counts = (labels * classes + predicted).unique(return_counts=True)
    return {"true": (pairs // classes).tolist(), "predicted": (pairs % classes).tolist(), "count": counts.tolist()}


@dataclass
class Evaluator:
    """Streams images from the cache in batches. Call it in eval mode, without gradients."""

    method: Method
    pipeline: Pipeline
    stream: TaskStream
    batch_size: int
    device: torch.device

    def batches(self, rows: np.ndarray) -> Iterator[Tensor]:
        for start in range(0, len(rows), self.batch_size):
            images = torch.from_numpy(self.stream.read(rows[start : start + self.batch_size]))
            yield self.pipeline(images.to(self.device))

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self.method(images)
        if not (logits.isfinite().all() and features.isfinite().all()):
            raise FloatingPointError
        return logits, features

    def features(self, rows: np.ndarray) -> Tensor:
        return torch.cat([self.outputs(images)[1] for images in self.batches(rows)])

    def update_memory(self, exemplars: list[np.ndarray], task: Task) -> tuple[list[np.ndarray], Tensor]:
        """Each class's exemplar rows in herding order, and all class means under the network as it is now."""
        quota = self.stream.quota(task.total)
        exemplars = [rows[:quota] for rows in exemplars]
        means = []
        if exemplars:
            old = self.features(np.concatenate(exemplars)).split([len(rows) for rows in exemplars])
            means = [class_mean(features) for features in old]
        for rows in self.stream.train_rows[task.known : task.total]:
            features = self.features(rows)
            picks = herd(features, quota)
            exemplars.append(rows[picks])
            means.append(class_mean(features[picks]))
        return exemplars, torch.stack(means)

    def score(self, task: Task, means: Tensor | None, log_prior: Tensor | None = None) -> dict[str, Any]:
        """Accuracies in percent, and the per-class counts behind them. `log_prior` adds post-hoc logit adjustment."""
        rows, labels = rows_and_labels(self.stream.scored_rows[: task.total])
        side = self.method.side_classifiers()
        ranked = defaultdict(list)
        for images in self.batches(rows):
            logits, features = self.outputs(images)
            scores = {"head": logits, **{name: classifier(images) for name, classifier in side.items()}}
            if means is not None:
                scores["nme"] = nearest_mean_scores(features, means)
            if log_prior is not None:
                scores["adjusted"] = logits - log_prior
            for name, values in scores.items():
                ranked[name].append(values.topk(min(5, task.total)).indices)

        accuracy, per_class = {}, {"images": labels.bincount(minlength=task.total).tolist()}
        confusion = {}
        for name, batches in ranked.items():
            best = torch.cat(batches).cpu()
            hits = best == labels[:, None]
            accuracy[f"{name}_top1"] = 100 * int(hits[:, 0].sum()) / len(labels)
            if name in ("head", "nme"):
                accuracy[f"{name}_top5"] = 100 * int(hits.sum()) / len(labels)
                per_class[f"{name}_correct"] = labels[hits[:, 0]].bincount(minlength=task.total).tolist()
                per_class[f"{name}_predicted"] = best[:, 0].bincount(minlength=task.total).tolist()
                confusion[name] = sparse_confusion(labels, best[:, 0], task.total)
        is_last = task.index == len(self.stream.sizes) - 1
        return {"accuracy": accuracy, "per_class": per_class} | ({"confusion": confusion} if is_last else {})

    def sample_features(self) -> dict[str, np.ndarray]:
        """A few scored images of classes spread from the oldest to the newest, for the report's projection."""
        rows_by_label = self.stream.scored_rows
        chosen = set(np.linspace(0, len(rows_by_label) - 1, SAMPLED_CLASSES).round().tolist())
        sampled = [rows[: SAMPLED_PER_CLASS if label in chosen else 0] for label, rows in enumerate(rows_by_label)]
        rows, labels = rows_and_labels(sampled)
        return {"features": unit(self.features(rows)).half().cpu().numpy(), "labels": labels.numpy()}
