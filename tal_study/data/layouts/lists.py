"""Images named by text files: a list per split, one list for all, or Food-101's `meta/` lists."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from tal_study.data.layouts import walk
from tal_study.data.layouts.list_lines import NAMES_AN_IMAGE, Row, numbered_lines
from tal_study.data.layouts.list_table import read_rows
from tal_study.data.layouts.locate import locate
from tal_study.data.layouts.names import SPLITS, refuse_false_classes, split_of
from tal_study.data.layouts.pairing import pair_splits
from tal_study.data.listing import Listing, Part
from tal_study.util.errors import InputError
from tal_study.util.wording import capped

_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")
_WHOLE = ("metadata", "labels")
Located = list[tuple[Path, Row]]


def find_food_lists(root: Path) -> Listing | None:
    if not ((root / "images").is_dir() and (root / "meta" / "train.txt").is_file()):
        return None

    def part(split: str) -> Part:
        names = [line.strip() for _, line in numbered_lines(root / "meta" / f"{split}.txt")]
        return Part.of_files([(root / "images" / f"{name}.jpg", name.split("/")[0]) for name in names])

    return Listing.of(part("train"), part("test"))


def find_lists(root: Path) -> Listing | None:
    lists = [path for path in reversed(walk.files(root, _SUFFIXES)) if split_of(path.stem, strict=True)]
    names = [path.name for path in lists if path.stem.lower() in SPLITS or _names_images(path)]
    listing = pair_splits(root, names, lambda name: _part(_read(root / name, split_of(name)))) or _one_list(root)
    if listing:
        listing.renamed = _folder_names(listing.train)
        listing.notes += _unlisted_folders(root, listing)
    return listing


def read_metadata(split: Path) -> Part | None:
    """The images of a split folder, if a list in it labels them."""
    return _part(located) if (located := _metadata(split)) else None


def _metadata(folder: Path) -> Located:
    lists = (path for path in walk.files(folder, _SUFFIXES) if path.stem.lower() in _WHOLE and _names_images(path))
    return next(filter(None, (_read(path, None) for path in lists)), [])


def _names_images(path: Path) -> bool:
    """Such a name may also belong to a table of classes, or to a log."""
    with path.open("rb") as stream:
        return bool(NAMES_AN_IMAGE.search(stream.read(2**16).replace(b"\0", b"").decode("latin1")))


def _one_list(root: Path) -> Listing | None:
    """Its rows may give their split, in a column or as their first folder."""
    located, by_split = _metadata(root), defaultdict(list)
    depth = len(root.parts)
    for path, row in located:
        by_split[row.split.lower() or path.parts[min(depth, len(path.parts) - 1)]].append((path, row))
    if any(row.split for _, row in located) or all(split_of(name, strict=True) for name in by_split):
        if unknown := [name for name in by_split if not split_of(name)]:
            raise InputError(f"the list in {root} has the split {unknown[0]!r}; expected train, val or test")
        return pair_splits(root, by_split, lambda name: _part(by_split[name]))
    return Listing.of(_part(located), None)


def _read(path: Path, split: str | None) -> Located:
    """Nothing if the list has no labels."""
    rows = read_rows(path)
    if not rows:
        raise InputError(f"{path} lists no image")
    if all(row.label == "" for row in rows):
        return []
    located = zip(locate([row.path for row in rows], path.parent, split), rows, strict=True)
    kept = [(file, row) for file, row in located if not row.path.startswith("#") or os.path.lexists(file)]
    if rows[0].label is None:
        folders = {file.parent.name for file, _ in kept}
        if len(folders) < 2:
            return []
        refuse_false_classes(path, folders, within_split=True)
        return [(file, row._replace(label=unicodedata.normalize("NFC", file.parent.name))) for file, row in kept]
    labels = {label: _tidied(label or "") for label in dict.fromkeys(row.label for _, row in kept)}
    spellings: dict[str, str] = {}
    for label in labels.values():
        if (other := spellings.setdefault(_as_read_aloud(label), label)) != label:
            raise InputError(f"{path} has both {other!r} and {label!r}; spell each class one way")
    return [(file, Row(row.path, labels[row.label], row.split)) for file, row in kept]


def _tidied(label: str) -> str:
    """Spreadsheets write the label 3 as 3.0, NumPy as 3.000e+00, and people as 03."""
    if whole := re.fullmatch(r"(\d+)(,00?|\.0+)?", label):
        return str(int(whole[1]))
    if re.fullmatch(r"\d(\.\d+)?[eE]\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return unicodedata.normalize("NFC", label)


def _as_read_aloud(label: str) -> str:
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label)))
    return " ".join(visible.casefold().rstrip(".").split())


def _part(located: Located) -> Part:
    return Part.of_files([(path, row.label or "") for path, row in located])


def _folder_names(train: Part) -> dict[str, str]:
    """Numeric labels are named after their images' folders, where the two match one to one."""
    pairs = {(label, path.parent.name) for path, label in zip(train.files, train.labels, strict=True)}
    names = dict(pairs)
    one_to_one = len(pairs) == len(names) == len(set(names.values()))
    return names if one_to_one and all(label.isdecimal() for label in names) else {}


def _unlisted_folders(root: Path, listing: Listing) -> list[str]:
    listed = {path.parts[len(root.parts) :][:1] for part in listing.parts for path in part.files}
    left = [f"{path.name}/" for path in walk.subfolders(root) if (path.name,) not in listed]
    return [f"Not in the lists used, in {root}: {', '.join(capped(left, 10))}"] if left else []
