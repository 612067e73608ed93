"""A data set cut into a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tal_study.data.dataset import Dataset
from tal_study.data.features import View, read_views
from tal_study.data.splits import long_tail
from tal_study.settings.config import RunConfig
from tal_study.util.errors import InputError


@dataclass(frozen=True)
class Task:
    index: int  # from 0
    known: int  # labels below this are old classes
    total: int  # labels from `known` up to this are new
    counts: tuple[int, ...]  # training images per class in this task, exemplars included

    @property
    def new(self) -> int:
        return self.total - self.known


class TaskStream:
    """Labels are positions in the class order; rows index the data set."""

    def __init__(self, dataset: Dataset, config: RunConfig) -> None:
        self.dataset = dataset
        self.views: Sequence[View] = ()  # cached features, which stand in for the images
        self._per_class, self._total = config.memory_per_class, config.memory_total
        self.class_order = _class_order(len(dataset.classes), config)
        self.sizes = task_sizes(len(self.class_order), config.tasks)
        if self._total is not None and self._total < len(self.class_order):
            raise InputError(f"memory.total: {self._total} leaves no exemplar for each of {sum(self.sizes)} classes")
        self.fingerprint = dataset.fingerprint if config.split == "test" else dataset.validation[1]
        splits = [self._split(original, config.split) for original in self.class_order]
        self.train_rows = [train for train, _ in splits]
        if config.data_imbalance is not None:
            self.train_rows = long_tail(
                dict(zip(self.class_order, self.train_rows, strict=True)), config.data_imbalance
            )
        self.scored_rows = [scored for _, scored in splits]

    def _split(self, original: int, split: str) -> tuple[np.ndarray, np.ndarray]:
        rows = self.dataset.rows_by_class[original]
        train, test = rows[rows < self.dataset.train_count], rows[rows >= self.dataset.train_count]
        if split == "test":
            return train, test
        validation = self.dataset.validation[0][train]
        if validation.all() or not validation.any():
            name = self.dataset.classes[original]
            raise InputError(f"class {name} has too few different images for a validation split")
        return train[~validation], train[validation]

    def read(self, rows: np.ndarray) -> np.ndarray:
        return read_views(self.views, rows) if self.views else self.dataset.read(rows)

    def quota(self, classes: int) -> int:
        """Exemplars per class once `classes` have been seen."""
        return self._per_class or (self._total or 0) // max(classes, 1)

    def task(self, index: int) -> Task:
        known, total = list(accumulate(self.sizes, initial=0))[index : index + 2]
        old = [min(len(rows), self.quota(known)) for rows in self.train_rows[:known]]
        return Task(index, known, total, (*old, *map(len, self.train_rows[known:total])))


def _class_order(available: int, config: RunConfig) -> list[int]:
    if (config.data_classes or 0) > available:
        raise InputError(
            f"data.classes: {config.protocol} needs {config.data_classes} classes, but {config.data_root} holds "
            f"{available}. For your own images, use protocol=images."
        )
    seed = config.seed if config.order_seed == "seed" else config.order_seed
    # The field's customary orders come from NumPy's legacy generator.
    order = np.arange(available) if seed is None else np.random.RandomState(seed).permutation(available)
    return order[: config.data_classes].tolist()


def task_sizes(classes: int, tasks: int | tuple[int, ...] | None) -> list[int]:
    if isinstance(tasks, tuple):
        if sum(tasks) != classes:
            raise InputError(f"tasks: the sizes add up to {sum(tasks)}, but there are {classes} classes")
        return list(tasks)
    # By default five tasks, or fewer where five would leave tasks of one class.
    count = tasks or min(classes, max(2, min(5, classes // 2)))
    if count > classes:
        raise InputError(f"tasks: {count} tasks need at least {count} classes, but there are {classes}")
    return [classes // count + classes % count] + [classes // count] * (count - 1)
