"""Try each layout on a folder, and then on the folder that it wraps."""

from collections.abc import Collection
from pathlib import Path

from tal_study.data.layouts import walk
from tal_study.data.layouts.cifar import find_pickles
from tal_study.data.layouts.folders import find_class_folders, find_split_folders
from tal_study.data.layouts.lists import find_food_lists, find_lists
from tal_study.data.layouts.names import is_container
from tal_study.data.layouts.parquet import find_parquet
from tal_study.data.listing import Listing
from tal_study.util.errors import InputError


def find_described(folder: Path) -> Listing | None:
    """The layouts in which files give the labels. They come before any reading of folders' names."""
    return find_pickles(folder) or find_food_lists(folder) or find_parquet(folder) or find_lists(folder)


def find_layout(folder: Path, preferred: Collection[str] = ()) -> Listing | None:
    listing = find_described(folder) or find_split_folders(folder, preferred) or find_class_folders(folder, preferred)
    if listing:
        return listing
    children = walk.subfolders(folder)
    inner = children if len(children) == 1 else walk.image_folders(folder)
    if len(inner) != 1 or folder.resolve().is_relative_to(inner[0].resolve()):
        return None
    listing = find_layout(inner[0], preferred)
    # Beside others, it may be the one class whose files can be read.
    if listing and len(children) > 1 and not is_container(inner[0].name):
        raise InputError(f"data.root: in {folder}, only {inner[0]} holds images. If that is the data set, name it.")
    if listing:
        listing.notes += walk.passed_over(folder, inner)
    return listing
