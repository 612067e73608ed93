"""Images named by text files: `path label` lists, and Food-101's `meta/` lists."""

import re
from pathlib import Path

from tal_study.data.folders import IMAGE_SUFFIXES
from tal_study.data.listing import TEST_NAMES, Listing, Part, in_label_order, visible
from tal_study.errors import InputError

# The path ends at its image suffix, so both it and the label may hold spaces.
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LINE = re.compile(rf"""["']?(.+(?:{_SUFFIX}))["']?([\s,;]+["']?)(.*[^\s"',;])["'\s,;]*""", re.IGNORECASE)
_HEADER = re.compile(r"""[\w"' ]+[\s,;]+["']?(label|class|target|category)\w*["'\s,;]*""", re.IGNORECASE)
MAX_LINE = 4096


def find_food_lists(root: Path) -> Listing | None:
    if not ((root / "images").is_dir() and (root / "meta" / "train.txt").is_file()):
        return None
    train, test = (
        Part.of_files([(root / "images" / f"{line}.jpg", line.split("/")[0]) for _, line in _lines(path)])
        for path in (root / "meta" / "train.txt", root / "meta" / "test.txt")
    )
    return Listing(train, test, in_label_order(train.labels))


def find_lists(root: Path) -> Listing | None:
    lists = {path.stem.lower(): path for path in visible(root) if path.suffix.lower() in (".txt", ".csv")}
    if "train" not in lists:
        return None
    train = _entries(lists["train"])
    test = next((_entries(lists[name]) for name in TEST_NAMES if name in lists), None)
    classes = in_label_order(label for _, label in train)
    return Listing(Part.of_files(train), Part.of_files(test) if test else None, classes, renamed=_names(train))


def _names(entries: list[tuple[Path, str]]) -> dict[str, str]:
    """Numeric labels are named after their images' folders, where the two match one to one."""
    pairs = {(label, path.parent.name) for path, label in entries}
    names = dict(pairs)
    one_to_one = len(pairs) == len(names) == len(set(names.values()))
    return names if one_to_one and all(label.isdecimal() for label in names) else {}


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    stripped = enumerate((line.strip() for line in text.split("\n")), 1)
    return [(number, line) for number, line in stripped if line.strip(",;\t") and not line.startswith("#")]


def _entries(path: Path) -> list[tuple[Path, str]]:
    entries: list[tuple[Path, str]] = []
    for number, line in _lines(path):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}, line {number}: is longer than {MAX_LINE} characters")
        match = _LINE.fullmatch(line)
        if match is None and not entries and _HEADER.fullmatch(line):
            continue
        if match is None:
            raise InputError(f"{path}, line {number}: expected an image path and a label, found {line[:80]!r}")
        image, separator, label = match.groups()
        if set(separator) & set(label) & set(",;\t") and (separator[-1] not in "\"'" or separator[-1] in label):
            raise InputError(f"{path}, line {number}: has more than the two columns path and label")
        # Spreadsheets write the label 3 as 3.0, and people as 03.
        if whole := re.fullmatch(r"0*(\d+)(\.0+)?", label):
            label = whole[1]
        entries.append((path.parent / image.replace("\\", "/"), label))
    if not entries:
        raise InputError(f"{path} lists no image")
    spellings: dict[str, str] = {}
    for _, label in entries:
        if spellings.setdefault(label.casefold(), label) != label:
            raise InputError(f"{path} has both {spellings[label.casefold()]!r} and {label!r}; spell each class one way")
    return entries
