"""A table, and its forms: terminal text, CSV, Markdown and LaTeX. In each, users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tal_study.reporting.labels import MISSING, number
from tal_study.util.wording import capped, joined

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
        **{"λ": r"$\lambda$", "α": r"$\alpha$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$", "–": "--"},
        **{"≈": r"$\approx$", "†": r"$\dagger$", "·": r"$\cdot$"},
    }
)


class Signed(float):
    """A number that is shown with its sign."""


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""

    def shown(self, limit: int | None = None) -> list[list[str]]:
        return [[_shown(value) for value in row] for row in self.rows[:limit]]

    def text(self, limit: int) -> str:
        lines = [list(self.columns), *self.shown()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        header, *body = ("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n  ".join([self.title, header, *capped(body, limit)])

    def csv(self) -> str:
        return csv_text(self.columns, self.rows)

    def markdown(self) -> str:
        header, *body = (" | ".join(map(_markdown, line)) for line in (self.columns, *self.shown()))
        lines = [f"| {line} |" for line in (header, " | ".join("---" for _ in self.columns), *body)]
        return joined(f"**{_markdown(self.title)}**", "\n".join(lines), _markdown(self.note), by="\n\n") + "\n"

    def latex(self) -> str:
        header, *body = (" & ".join(map(_latex, line)) + r" \\" for line in (self.columns, *self.shown()))
        caption = _latex(f"{self.title}. {self.note}".strip())
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}",
                r"\begin{table}\centering",
                rf"\caption{{{caption}}}\label{{tab:{self.name}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{'l' * len(self.columns)}}}",
                *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}}",
                r"\end{table}",
                "",
            ]
        )


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    output = io.StringIO()
    csv.writer(output).writerows([_csv(value) for value in row] for row in (columns, *rows))
    return output.getvalue()


def _csv(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    # A spreadsheet would run this as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return number(value, isinstance(value, Signed))
    return MISSING if value is None else " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", str(value)).split())


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = re.sub(r"(?<![\w-])-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))
    return re.sub(r"\bA\\_(Mean|Last)\b", r"$A_\\mathrm{\1}$", escaped)
