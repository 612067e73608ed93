"""A decoded data set in the cache."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tal_study.files import read_json


@dataclass(frozen=True)
class Dataset:
    folder: Path
    fingerprint: str
    classes: list[str]
    side: int
    train_count: int  # rows from here on are the test images
    held_out: list[str]  # the test images, where the data came without a test split
    notes: list[str]

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        return cls(folder, **read_json(folder / "meta.json"))

    @cached_property
    def labels(self) -> np.ndarray:
        return np.load(self.folder / "labels.npy")

    @property
    def test_count(self) -> int:
        return len(self.labels) - self.train_count

    @cached_property
    def rows_by_class(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(np.bincount(self.labels))[:-1])

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Images as (rows, side, side, 3) bytes. The map is dropped again, so memory does not build up."""
        shape = (len(self.labels), self.side, self.side, 3)
        return np.memmap(self.folder / "images.u8", np.uint8, "r", shape=shape)[rows]
