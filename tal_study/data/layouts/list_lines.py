"""Read the lines of a list that has no columns but a path and, perhaps, a label."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from tal_study.data.layouts.walk import IMAGE_SUFFIXES
from tal_study.util.errors import InputError

MAX_LINE = 4096
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
NAMES_AN_IMAGE = re.compile(rf"(?:{_SUFFIX})\b", re.IGNORECASE)
# The path ends at its image suffix, so both it and the label may hold spaces.
_LINE = re.compile(rf"""(.+(?:{_SUFFIX})["']?)([\s,;]+)(.*[^\s,;])""", re.IGNORECASE)
_SEPARATORS = " \t,;"
Lines = list[tuple[int, str]]  # each with its number


class Row(NamedTuple):
    path: str
    label: str | None  # None where paths stand alone, and empty in a table without labels
    split: str = ""


def numbered_lines(path: Path) -> Lines:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip().strip(_SEPARATORS)]
    for number, line in lines:
        if len(line) > MAX_LINE:
            raise InputError(f"{path}, line {number}: is longer than {MAX_LINE} characters")
    return lines


def is_comment(line: str) -> bool:
    """A line such as `#1.png cat` may be one too. That shows only once its file is looked for."""
    # Excel's `sep=;` names the separator.
    return line.lstrip().startswith(("#", "sep=")) and not NAMES_AN_IMAGE.search(line)


def plain_rows(path: Path, lines: Lines, has_header: bool) -> list[Row]:
    trimmed = [(number, line.strip().rstrip(_SEPARATORS)) for number, line in lines if not is_comment(line)]
    if all(_is_path(path, _unquoted(line)) for _, line in trimmed if not line.startswith("#")):
        return [Row(_unquoted(line), "" if has_header else None) for _, line in trimmed]
    rows, spaced = [], []
    for number, line in trimmed:
        image, separator, label = _cut(path, line)
        is_quoted = label != _unquoted(label) and label[0] not in label[1:-1]
        extra = not is_quoted and set(label) & (set(separator) - {" "} or set(",;\t"))
        if line.startswith("#") and (extra or not label):
            continue
        if not label:
            raise InputError(f"{path}, line {number}: expected an image path and a label, found {line[:80]!r}")
        rows.append(Row(_unquoted(image), _unquoted(label)))
        if extra and not _is_folder_name(rows[-1]):
            raise InputError(f"{path}, line {number}: has more than the two columns path and label, and no header")
        if " " in label and not (is_quoted or has_header or separator.strip(" ") or line.startswith("#")):
            spaced.append((number, rows[-1]))
    _check_spaced_labels(path, spaced, {row.label for row in rows if row.label and " " not in row.label})
    return rows


def _is_path(path: Path, name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) or os.path.lexists(path.parent / name)


def _cut(path: Path, line: str) -> tuple[str, ...]:
    if match := _LINE.fullmatch(line):
        return match.groups()
    cut = max(map(line.rfind, _SEPARATORS))
    image = line[: max(cut, 0)].rstrip(_SEPARATORS)
    is_file = image and os.path.lexists(path.parent / _unquoted(image))
    return (image, line[len(image) : cut + 1], line[cut + 1 :]) if is_file else (line, "", "")


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].replace('""', '"').strip() if is_quoted else text


def _is_folder_name(row: Row) -> bool:
    folders = re.split(r"[/\\]", row.path.replace("_", " ").casefold())[:-1]
    return (row.label or "").replace("_", " ").casefold() in folders


def _check_spaced_labels(path: Path, spaced: list[tuple[int, Row]], single_words: set[str]) -> None:
    """Between spaces, `a.png guinea pig` and `a.png cat blurred` look alike. The other lines may tell which it is."""
    for number, row in spaced:
        first, *_, last = (row.label or "").split(" ")
        if (not single_words or first in single_words or last[-1:].isdigit()) and not _is_folder_name(row):
            raise InputError(
                f"{path}, line {number}: {row.label!r} may be one label or several columns. Put labels with spaces "
                "in quotes, or add a header that names the columns, such as `path label` or `path label notes`"
            )
