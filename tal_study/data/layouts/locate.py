"""Find the files that a list or a Parquet column names."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from tal_study.data.layouts.names import split_of
from tal_study.data.layouts.walk import images_below
from tal_study.util.errors import InputError


def locate(names: list[str], folder: Path, split: str | None) -> list[Path]:
    """Names start at `folder`. If none does, each is the end of the path of one image below it.

    A name may lack its suffix, or differ in case. One that fits nothing stays as it is, and decoding reports it.
    """
    paths = [folder / name for name in names]
    for index, name in enumerate(names):
        if "\\" in name and not os.path.lexists(paths[index]):
            paths[index] = folder / name.replace("\\", "/")
    missing = [index for index, path in enumerate(paths) if not os.path.lexists(path)]
    fits = _spellings(folder, split, whole=len(missing) < len(paths)) if missing else {}
    for index in missing:
        found = fits.get(_key(names[index]), [paths[index]])
        if len(found) > 1:
            raise InputError(f"{names[index]} could be {found[0]} or {found[1]}; list each image by its whole path")
        paths[index] = found[0]
    return paths


def _key(name: str) -> str:
    """The same for spellings that Windows, macOS or a spreadsheet does not keep apart."""
    parts = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").split("/")
    return "/".join(part.strip() for part in parts if part != ".")


def _spellings(folder: Path, split: str | None, whole: bool) -> dict[str, list[Path]]:
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in images_below(folder):
        by_folder[path.parent].append(path)
    parts = {parent: parent.relative_to(folder).parts for parent in by_folder}
    splits = {parent: {split_of(part, strict=True) for part in parts[parent]} - {None} for parent in by_folder}
    has_own = any(split in found for found in splits.values())
    spellings = defaultdict(list)
    for parent, paths in by_folder.items():
        if has_own and not whole and splits[parent] and split not in splits[parent]:
            continue  # test/1.png is not the 1.png of train.csv
        for start in range(1 if whole else len(parts[parent]) + 1):
            for path in paths:
                for name in {path.name, path.stem}:
                    spellings[_key("/".join([*parts[parent][start:], name]))].append(path)
    return spellings
