"""The cache of a frozen network's features, by row of a data set. It grows as trials ask for more rows."""

import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from tal_study.data.cache import cache_home
from tal_study.data.dataset import Dataset
from tal_study.data.shelf import Entry, ensure_entry, find_entry, sole_builder, sweep
from tal_study.util.files import digest

_ROWS, _VALUES = "rows.npy", "features.f32"
# An interrupted extraction loses one instalment at most. Each copies those before it, so they are few.
_MOST_INSTALMENTS, _SMALLEST_INSTALMENT = 10, 1000

Compute = Callable[[np.ndarray], Iterable[np.ndarray]]  # rows to their features, a batch at a time


@dataclass(frozen=True)
class View:
    """The features of one look of each image."""

    entry: Entry

    @cached_property
    def rows(self) -> np.ndarray:
        return np.load(self.entry.file(_ROWS))

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.rows)

    def read(self, rows: np.ndarray) -> np.ndarray:
        values = np.memmap(self.entry.file(_VALUES), np.float32, "r").reshape(len(self.rows), -1)
        return values[self._order[np.searchsorted(self.rows, rows, sorter=self._order)]]


def read_views(views: Sequence[View], rows: np.ndarray) -> np.ndarray:
    """As (rows, views, width)."""
    return np.stack([view.read(rows) for view in views], axis=1)


def best_view(dataset: Dataset, recipe: str, rows: np.ndarray) -> tuple[View | None, np.ndarray]:
    """The cached view that holds the most of `rows`, and the rows that it lacks."""
    best, lacking = None, rows
    for folder in sorted(cache_home().glob(f"features-{recipe}-*/{dataset.fingerprint}-*")):
        with suppress(OSError):
            if entry := find_entry(folder):
                view = View(entry)
                missing = np.setdiff1d(rows, view.rows)
                if best is None or (len(missing), -len(view.rows)) < (len(lacking), -len(best.rows)):
                    best, lacking = view, missing
    return best, lacking


def ensure_view(dataset: Dataset, recipe: str, rows: np.ndarray, compute: Compute) -> View:
    """`recipe` is a hash of all that turns an image into its features."""
    view, lacking = best_view(dataset, recipe, rows)
    if len(lacking):
        # A shelf per source, so that the features of its earlier versions are deleted as its images are.
        shelf = cache_home() / f"features-{recipe}-{digest(dataset.folder.parent.name, 8)}"
        with sole_builder(shelf):
            view, lacking = best_view(dataset, recipe, rows)
            size = max(_SMALLEST_INSTALMENT, math.ceil(len(lacking) / _MOST_INSTALMENTS))
            for start in range(0, len(lacking), size):
                added = lacking[start : start + size]
                held = added if view is None else np.concatenate([view.rows, added])
                folder = shelf / f"{dataset.fingerprint}-{digest(held.tolist())}"
                view = View(ensure_entry(folder, partial(_extend, view, held, compute(added))))
                sweep(folder)  # only now is the last instalment out of use
    assert view is not None
    return view


def _extend(earlier: View | None, rows: np.ndarray, added: Iterable[np.ndarray], folder: Path) -> None:
    np.save(folder / _ROWS, rows)
    with (folder / _VALUES).open("wb") as stream:
        if earlier is not None:
            shutil.copyfileobj(earlier.entry.file(_VALUES), stream)
        for batch in added:
            stream.write(np.ascontiguousarray(batch, np.float32).data)
