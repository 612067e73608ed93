"""Read a list of images into rows, by its header if it has one."""

import csv
import json
from itertools import islice
from pathlib import Path

from tal_study.data.layouts.list_lines import NAMES_AN_IMAGE, Lines, Row, is_comment, numbered_lines, plain_rows
from tal_study.data.layouts.names import is_label_column, is_path_column, label_column
from tal_study.data.layouts.walk import IMAGE_SUFFIXES
from tal_study.util.errors import InputError

_MOST_TITLE_LINES = 10
Records = list[tuple[int, list[str]]]  # each row's line number and cells


def read_rows(path: Path) -> list[Row]:
    lines = numbered_lines(path)
    if path.suffix.lower() == ".jsonl":
        return _table_rows(path, *_json_records(path, lines))
    start = _header_index(lines)
    if start is None:
        return plain_rows(path, lines, has_header=False)
    try:
        (_, header), *records = _records(lines[start:])
    except csv.Error as error:
        raise InputError(f"{path} has a quote that is never closed: {error}") from None
    header = [name.lower() for name in header]
    # Under `path label`, people leave separators in a path unquoted.
    is_spaced = header == lines[start][1].lower().split(" ")
    is_pair = (len(header) == 2 and header[0]) or (is_spaced and is_path_column(" ".join(header[:-1])))
    in_order = is_pair and is_label_column(header[-1])
    if in_order and any(len(cells) != 2 or cells[0].startswith("'") for _, cells in records):
        return plain_rows(path, lines[start + 1 :], has_header=True)
    return _table_rows(path, header, records)


def _records(lines: Lines) -> Records:
    """Cut where the first line is, and without the empty cells at the end that spreadsheets add."""
    delimiter = max(",;\t", key=lines[0][1].count)
    if delimiter not in lines[0][1] and not is_path_column(lines[0][1].strip().lower()):
        delimiter = " "
    reader = csv.reader((f"{line}\n" for _, line in lines), delimiter=delimiter, skipinitialspace=True)
    records = [(lines[reader.line_num - 1][0], [cell.strip() for cell in cells]) for cells in reader]
    for _, cells in records:
        while cells and not cells[-1]:
            cells.pop()
    return [record for record in records if record[1]]


def _header_index(lines: Lines) -> int | None:
    """The last line before the first image that names a column. What stands above it is a title."""
    found: list[int] = []
    for index, line in islice(
        ((i, line) for i, line in enumerate(lines) if not is_comment(line[1])), _MOST_TITLE_LINES
    ):
        if NAMES_AN_IMAGE.search(line[1]):
            return found[-1] if found else None
        names = [cell.lower() for _, cells in _records([line]) for cell in cells]
        if any(is_label_column(name) or is_path_column(name) for name in names):
            found.append(index)
    return found[0] if found else None


def _json_records(path: Path, lines: Lines) -> tuple[list[str], Records]:
    header: list[str] = []
    records = []
    for number, line in lines:
        try:
            values = {
                key.lower(): value for key, value in json.loads(line).items() if isinstance(value, str | int | float)
            }
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{path}, line {number}: is not a JSON object") from None
        header = header or list(values)
        records.append((number, [str(values.get(key, "")).strip() for key in header]))
    return header, records


def _table_rows(path: Path, header: list[str], records: Records) -> list[Row]:
    if not records:
        return []
    label = label_column(path, header)
    image = _path_column(path, header, [cells for _, cells in records[:100]], label)
    has_labels = label is not None and any(cells[label : label + 1] not in ([], [""]) for _, cells in records)
    rows = []
    for number, given in records:
        cells = given + [""] * (len(header) - len(given))
        row = Row(
            cells[image],
            cells[label] if label is not None else "" if sum(map(bool, header)) > 1 else None,
            cells[header.index("split")] if "split" in header else "",
        )
        is_whole = len(cells) == len(header) and row.path and (row.label or not has_labels)
        if cells[0].startswith("#") and not (is_whole and 0 in (image, label)):
            continue
        if not is_whole:
            raise InputError(f"{path}, line {number}: expected {len(header)} columns, with an image path and a label")
        rows.append(row)
    return rows


def _path_column(path: Path, header: list[str], sample: list[list[str]], label: int | None) -> int:
    others = [index for index in range(len(header)) if index != label]
    with_images = {i for cells in sample for i, cell in enumerate(cells) if cell.lower().endswith(IMAGE_SUFFIXES)}
    found = [index for index in others if index in with_images] or others
    if len(found) > 1:
        found = [i for i in found if header[i] == "path"] or [i for i in found if is_path_column(header[i])]
    if len(found) != 1:
        raise InputError(f"{path}: cannot tell which of {', '.join(header)} holds the images; name that column path")
    return found[0]
