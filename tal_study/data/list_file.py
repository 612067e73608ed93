"""Read a text file of image paths and labels, as people and spreadsheets write it."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from tal_study.data.folders import IMAGE_SUFFIXES
from tal_study.util.errors import InputError

# The path ends at its image suffix, so both it and the label may hold spaces.
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LINE = re.compile(rf"""["']?(.+(?:{_SUFFIX}))["']?([\s,;]+["']?)(.*[^\s"',;])["'\s,;]*""", re.IGNORECASE)
_LABEL_COLUMN = re.compile(r"(label|class|target|category)\w*")
_HEADER = re.compile(rf"""[\w"' ]+[\s,;]+["']?{_LABEL_COLUMN.pattern}["'\s,;]*""", re.IGNORECASE)
MAX_LINE = 4096
Lines = list[tuple[int, str]]  # each with its number


def numbered_lines(path: Path) -> Lines:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip().strip(",;\t") and not line.lstrip().startswith("#"):
            if len(line) > MAX_LINE:
                raise InputError(f"{path}, line {number}: is longer than {MAX_LINE} characters")
            lines.append((number, line))
    return lines


def _plain_pairs(path: Path, lines: Lines) -> Iterator[tuple[str, str]]:
    for index, (number, padded) in enumerate(lines):
        line = padded.strip()
        match = _LINE.fullmatch(line)
        if match is None and index == 0 and _HEADER.fullmatch(line):
            continue
        if match is None:
            raise InputError(f"{path}, line {number}: expected an image path and a label, found {line[:80]!r}")
        image, separator, label = match.groups()
        if set(separator) & set(label) & set(",;\t") and (separator[-1] not in "\"'" or separator[-1] in label):
            raise InputError(f"{path}, line {number}: has more than the two columns path and label, and no header")
        yield image, label


def _table_pairs(path: Path, lines: Lines) -> Iterator[tuple[str, str]] | None:
    """For a header that names the label among other columns, or before the path."""
    delimiter = max(",;\t", key=lines[0][1].count)

    def cells(line: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]

    header = cells(lines[0][1].lower())
    named = ["label"] if "label" in header else [name for name in header if _LABEL_COLUMN.fullmatch(name)]
    if not named or any(name.endswith(IMAGE_SUFFIXES) for name in header):
        return None
    if header[0] and header[1:2] in ([], named) and not any(header[2:]):  # the plain form, which is more forgiving
        return None
    if len(named) > 1:
        raise InputError(f"{path}: any of {', '.join(named)} could be the label; name that column label")
    label_column = header.index(named[0])

    def pair(number: int, row: list[str]) -> tuple[str, str]:
        images = [cell for cell in row if cell.lower().endswith(IMAGE_SUFFIXES)]
        if len(images) != 1 or len(row) != len(header) or not row[label_column]:
            raise InputError(f"{path}, line {number}: expected {len(header)} columns, with one image path and a label")
        return images[0], row[label_column]

    return (pair(number, cells(line)) for number, line in lines[1:])


def read_entries(path: Path) -> list[tuple[Path, str]]:
    lines, entries = numbered_lines(path), []
    table = _table_pairs(path, lines) if lines else None
    for image, label in table or _plain_pairs(path, lines):
        # Spreadsheets write the label 3 as 3.0, and people as 03.
        whole = re.fullmatch(r"0*(\d+)(\.0+)?", label)
        entries.append((path.parent / image.replace("\\", "/"), whole[1] if whole else label))
    if not entries:
        raise InputError(f"{path} lists no image")
    spellings: dict[str, str] = {}
    for _, label in entries:
        if spellings.setdefault(label.casefold(), label) != label:
            raise InputError(f"{path} has both {spellings[label.casefold()]!r} and {label!r}; spell each class one way")
    return entries
