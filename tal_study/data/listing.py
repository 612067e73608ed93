"""What a data set holds, before any image is decoded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

Content = Path | bytes | np.ndarray


@dataclass(frozen=True)
class Part:
    """The training or the test images, in a fixed order."""

    labels: list[str]  # the class name of each image
    names: list[str]  # what a message calls each image
    contents: Callable[[], Iterable[Content]]
    files: list[Path]  # a change to any of these outdates the cache
    notes: list[str] = field(default_factory=list)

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
    unlabelled: list[str] = field(default_factory=list)  # test splits that were passed over

    @classmethod
    def of(cls, train: Part, test: Part | None) -> "Listing":
        return cls(train, test, in_label_order(train.labels), train.notes + (test.notes if test else []))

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
