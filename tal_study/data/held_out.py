"""A task stream in which part of the memory is images that the network never trains on."""

import math

import numpy as np

from tal_study.data.stream import Task, TaskStream
from tal_study.util.errors import InputError


class HeldOutStream(TaskStream):
    """A class gives up its first images as it arrives. They are in neither `train_rows` nor `quota`."""

    def __init__(self, whole: TaskStream, share: float) -> None:
        vars(self).update(vars(whole))
        self._whole, self._share = whole, share
        self._refuse_too_few()
        held = [self._held(task.total) for task in map(whole.task, range(len(self.sizes))) for _ in range(task.new)]
        self.train_rows = [rows[count:] for rows, count in zip(whole.train_rows, held, strict=True)]

    def quota(self, classes: int) -> int:
        quota = self._whole.quota(classes)
        return quota - self._share_of(quota)

    def held_out_rows(self, task: Task) -> list[np.ndarray]:
        """By label. The count never rises from task to task, so an old class has trained on none of them."""
        count = self._held(task.total)
        return [rows[:count] for rows in self._whole.train_rows[: task.total]]

    def _held(self, classes: int) -> int:
        """The same for all classes, so the smallest one sets it where that is below the quota."""
        return self._share_of(min(self._whole.quota(classes), *map(len, self._whole.train_rows[:classes])))

    def _share_of(self, count: int) -> int:
        return math.ceil(round(self._share * count, 9))  # 0.1 * 70 is above 7 in binary

    def _refuse_too_few(self) -> None:
        why = "the method holds images of each class out of training"
        if (quota := self._whole.quota(len(self.class_order))) - self._share_of(quota) < 1:
            raise InputError(f"memory: {why}, and {quota} per class leaves it no exemplar; raise the memory")
        for original, rows in zip(self.class_order, self._whole.train_rows, strict=True):
            if len(rows) <= self._share_of(len(rows)):
                raise InputError(f"{why}, and class {self.dataset.classes[original]} has only {len(rows)}")


def holding_out(stream: TaskStream, share: float) -> TaskStream:
    return HeldOutStream(stream, share) if share else stream
