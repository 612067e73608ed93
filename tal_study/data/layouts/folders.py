"""Images in class folders, with or without split folders above them."""

import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tal_study.data.layouts import walk
from tal_study.data.layouts.lists import read_metadata
from tal_study.data.layouts.names import NAME_THE_CLASSES, refuse_false_classes, split_of
from tal_study.data.layouts.pairing import pair_splits
from tal_study.data.listing import Listing, Part
from tal_study.util.errors import InputError
from tal_study.util.wording import capped


def find_split_folders(root: Path, preferred: Collection[str]) -> Listing | None:
    splits = [path for path in walk.subfolders(root) if split_of(path.name)]
    trains = {path.name: _split(path, preferred) for path in splits if split_of(path.name) == "train"}
    # A folder called train with no classes in it may itself be one.
    if not any(len(set(part.labels)) > 1 for part in trains.values()):
        return None
    if len(trains) == len(splits) == 1 and (others := [p.name for p in walk.image_folders(root) if p not in splits]):
        raise InputError(
            f"data.root: {splits[0]} may be the training split, or a class beside {', '.join(capped(others, 5))}. "
            "Name that folder itself, or call the test split test, or move the class folders into a new train/."
        )
    names = [path.name for path in splits]
    listing = pair_splits(root, names, lambda name: trains.get(name) or _split(root / name, preferred))
    if listing:
        listing.notes += walk.passed_over(root, splits)
    return listing


def find_class_folders(root: Path, preferred: Collection[str]) -> Listing | None:
    part = _classes(root, preferred, within_split=False)
    return Listing.of(part, None) if len(set(part.labels)) > 1 else None


def _split(folder: Path, preferred: Collection[str]) -> Part:
    inner = walk.innermost(folder)
    return read_metadata(folder) or read_metadata(inner) or _classes(inner, preferred, within_split=True)


def _classes(parent: Path, preferred: Collection[str], within_split: bool) -> Part:
    """If every `preferred` class has a folder, the other folders are not even scanned."""
    # macOS stores accented names decomposed.
    folders = {unicodedata.normalize("NFC", path.name): path for path in walk.subfolders(parent)}
    if preferred and folders.keys() >= set(preferred):
        return Part.of_files([(path, name) for name in preferred for path in walk.images_below(folders[name])])
    labelled = [(path, name) for name, folder in folders.items() for path in walk.images_below(folder)]
    classes = {name: folders[name] for _, name in labelled}
    notes = walk.passed_over(parent, set(classes.values()))
    if len(classes) > 1:
        if broken := walk.broken_links(parent):
            raise InputError(f"data.root: {broken[0]} links to {broken[0].readlink()}, which is not there")
        notes += _check_inner_folders(parent, classes)
        refuse_false_classes(parent, classes, within_split)
    return replace(Part.of_files(labelled), notes=notes)


def _check_inner_folders(parent: Path, classes: dict[str, Path]) -> list[str]:
    """Folders inside a class are pooled, unless their names recur, as the names of classes would."""
    inner = {name: {p.name for p in walk.image_folders(walk.innermost(folder))} for name, folder in classes.items()}
    count = Counter(child for children in inner.values() for child in children)
    nested = [name for name in classes if len(inner[name]) > 1]
    for name in nested:
        doubled = len(inner[name] & classes.keys()) > 1
        if doubled or (any(count[child] > 1 for child in inner[name]) and not walk.has_own_images(classes[name])):
            raise InputError(
                f"data.root: {classes[name]} may be no class, since the names of its folders recur elsewhere in "
                f"{parent}: {', '.join(capped(sorted(inner[name]), 5))}. {NAME_THE_CLASSES}"
            )
    return [f"The folders inside a class are pooled, as in {classes[nested[0]]}."] if nested else []
