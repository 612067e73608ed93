"""A table, as terminal text, CSV and Markdown. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from tal_study.reporting.values import Value, field_of, parts_of
from tal_study.util.wording import capped, joined

Row = list[list[str]]  # each entry's parts


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    grouping: int = 0  # so many leading columns become headings where width is scarce
    tidy: Table | None = None  # for the CSV, if this layout spreads one variable over several columns

    @cached_property
    def shown(self) -> list[Row]:
        return [list(map(parts_of, row)) for row in self.rows]

    def groups(self, limit: int | None = None) -> list[tuple[str, list[Row]]]:
        """Each heading, with its rows less the columns that the heading holds."""
        runs = groupby(self.shown[:limit], lambda row: ", ".join(map(" ".join, row[: self.grouping])))
        return [(heading, [row[self.grouping :] for row in rows]) for heading, rows in runs]

    def _lines(self) -> list[list[str]]:
        return [list(self.columns), *(list(map(" ".join, row)) for row in self.shown)]

    def text(self, limit: int) -> str:
        lines = self._lines()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        header, *body = ("   ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines)
        return "\n  ".join([self.title, header, *capped(body, limit)])

    def csv(self) -> str:
        if self.tidy:
            return self.tidy.csv()
        records = [_record(self.columns, row) for row in self.rows]
        columns = list(dict.fromkeys(key for record in records for key in record)) or self.columns
        return csv_text(columns, (map(record.get, columns) for record in records))

    def markdown(self) -> str:
        header, *body = (" | ".join(map(_markdown, line)) for line in self._lines())
        lines = [f"| {line} |" for line in (header, " | ".join("---" for _ in self.columns), *body)]
        return joined(f"**{_markdown(self.title)}**", "\n".join(lines), _markdown(self.note), by="\n\n") + "\n"


def csv_text(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    output = io.StringIO()
    csv.writer(output).writerows(map(field_of, row) for row in (columns, *rows))
    return output.getvalue()


def _record(columns: Sequence[str], row: Sequence[Any]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for column, entry in zip(columns, row, strict=True):
        fields = entry.fields if isinstance(entry, Value) else {"{}": entry}
        record |= {key.replace("{}", column): value for key, value in fields.items()}
    return record


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
