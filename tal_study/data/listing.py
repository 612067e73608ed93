"""What a data set holds, before any image is decoded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

Content = Path | bytes | np.ndarray
TEST_NAMES = ("test", "val", "validation", "valid", "eval")
_CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir")


@dataclass(frozen=True)
class Part:
    """The training or the test images, in a fixed order."""

    labels: list[str]  # the class name of each image
    names: list[str]  # what a message calls each image
    contents: Callable[[], Iterable[Content]]
    files: list[Path]  # a change to any of these outdates the cache

    @classmethod
    def of_files(cls, labelled: list[tuple[Path, str]]) -> "Part":
        paths = [path for path, _ in labelled]
        return cls([label for _, label in labelled], [str(path) for path in paths], lambda: paths, paths)

    @classmethod
    def of_array(cls, images: np.ndarray, labels: Iterable[object], files: list[Path]) -> "Part":
        names = [f"image {row}" for row in range(len(images))]
        return cls([str(label) for label in labels], names, lambda: images, files)


@dataclass
class Listing:
    train: Part
    test: Part | None
    classes: list[str]  # in label order; images of other classes are passed over
    notes: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def parts(self) -> list[Part]:
        return [self.train, self.test] if self.test else [self.train]


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text. They are spelled out, as \\xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def in_label_order(names: Iterable[str]) -> list[str]:
    """Class names sorted as torchvision sorts them, except that numbers go by value."""
    unique = set(names)
    if all(name.isdecimal() for name in unique):
        return sorted(unique, key=lambda name: (int(name), name))
    return sorted(unique)


def visible(folder: Path) -> list[Path]:
    """The entries of a folder by name, without hidden ones and what archivers and Python leave behind."""
    entries = (path for path in folder.iterdir() if not path.name.startswith(_CLUTTER))
    return sorted(entries, key=lambda path: path.name)


def subfolders(folder: Path) -> list[Path]:
    """The folders in `folder` that may hold data."""
    return [path for path in visible(folder) if path.is_dir() and not is_workspace(path)]


def is_workspace(folder: Path) -> bool:
    """Studies, reports and virtual environments hold pictures too, and people keep them beside their photos."""
    if folder.name == "runs" and any(folder.glob("*/study.json")):
        return True
    is_study = (folder / "study.json").exists() and (folder / "trials").is_dir()
    return is_study or (folder / "lambda_r.csv").exists() or (folder / "pyvenv.cfg").exists()
