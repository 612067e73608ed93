"""Images in class folders, with or without split folders above them."""

import unicodedata
from collections.abc import Collection
from pathlib import Path

from tal_study.data.listing import TEST_NAMES, Listing, Part, in_label_order, is_workspace, subfolders, visible
from tal_study.util.errors import InputError

# HEIC is listed although Pillow cannot read it, so that such photos are named and not silently left out.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".heic", ".heif"),
)


def find_folders(root: Path, preferred: Collection[str] = ()) -> Listing | None:
    """If every `preferred` class has a folder, the other folders are not even scanned."""
    splits = {path.name.lower(): path for path in subfolders(root)}
    # A `train` folder with images of its own, and no test folder beside it, is a class.
    tests = [splits[name] for name in TEST_NAMES if name in splits]
    if "train" not in splits or not (tests or _class_folders(splits["train"])):
        train = _scan(root, preferred)
        return Listing(train, None, in_label_order(train.labels)) if len(set(train.labels)) > 1 else None
    train = _scan(splits["train"], preferred)
    if not train.labels:
        raise InputError(f"{splits['train']} needs one folder of images per class")
    test = next((part for folder in tests if (part := _scan(folder, preferred)).labels), None)
    if tests and test is None:
        raise InputError(f"{tests[0]} has no class folders; sort its images as in {splits['train']}")
    return Listing(train, test, in_label_order(train.labels))


def _class_folders(split: Path) -> dict[str, Path]:
    # macOS stores accented names decomposed.
    return {unicodedata.normalize("NFC", path.name): path for path in subfolders(split)}


def _scan(split: Path, preferred: Collection[str]) -> Part:
    folders = _class_folders(split)
    if preferred and folders.keys() >= set(preferred):
        folders = {name: folders[name] for name in preferred}
    return Part.of_files([(path, name) for name, folder in folders.items() for path in _images(folder)])


def _images(folder: Path, entered: tuple[Path, ...] = ()) -> list[Path]:
    """All images below `folder`. A link back to where the walk has been is not followed."""
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in entered):
        return []
    found = []
    for path in visible(folder):
        if path.name.lower().endswith(IMAGE_SUFFIXES):
            found.append(path)
        elif path.is_dir() and not is_workspace(path):
            found += _images(path, (*entered, real))
    return found
