"""A decoded data set in the cache."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tal_study.data.depth import Range
from tal_study.data.shelf import Entry
from tal_study.data.splits import VALIDATION_SHARE, hold_out
from tal_study.util.files import digest


@dataclass(frozen=True)
class Dataset:
    """Its files are not deleted while it lives."""

    entry: Entry
    fingerprint: str
    classes: list[str]
    side: int
    train_count: int  # rows from here on are the test images
    ranges: dict[str, Range]  # what `decode` needs to treat another image as these were
    held_out: list[str]  # the test images, where the data came without a test split
    notes: list[str]

    @classmethod
    def open(cls, entry: Entry) -> "Dataset":
        return cls(entry, **json.load(entry.file("meta.json")))

    @property
    def folder(self) -> Path:
        return self.entry.folder

    @cached_property
    def labels(self) -> np.ndarray:
        return np.load(self.entry.file("labels.npy"))

    @property
    def test_count(self) -> int:
        return len(self.labels) - self.train_count

    @cached_property
    def rows_by_class(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(np.bincount(self.labels))[:-1])

    @cached_property
    def validation(self) -> tuple[np.ndarray, str]:
        """Which training rows a search scores, and a fingerprint that is the data's own unless copies moved them."""
        labels = self.labels[: self.train_count]
        originals = np.load(self.entry.file("originals.npy"))[: self.train_count]
        held = hold_out(labels, np.arange(self.train_count), VALIDATION_SHARE)
        if not np.isin(originals[held], originals[~held]).any():
            return held, self.fingerprint
        held = hold_out(labels, originals, VALIDATION_SHARE)
        return held, digest([self.fingerprint, np.flatnonzero(held).tolist()])

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Images as (rows, side, side, 3) bytes. The map is dropped again, so memory does not build up."""
        shape = (len(self.labels), self.side, self.side, 3)
        return np.memmap(self.entry.file("images.u8"), np.uint8, "r", shape=shape)[self._positions[rows]]

    @cached_property
    def _positions(self) -> np.ndarray:
        """Images are stored as they were listed, since the split is known only once copies have been found."""
        return np.load(self.entry.file("positions.npy"))
