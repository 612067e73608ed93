"""A table as LaTeX that fits a paper's column at footnote size: long text wraps, and further columns go below."""

import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache

from tal_study.reporting.table import Row, Table

_COLUMN, _PAGE, _GAP = 234, 468, 6  # in points; 3.25 and 6.5 inches, as most two-column styles have them
_LINES_PER_PAGE = 55
_LABEL_CHARACTERS, _TEXT_CHARACTERS, _SCORE_CHARACTERS, _HEADER_CHARACTERS = 18, 28, 13, 12
# Close to those of Computer Modern at 8 points. Times is narrower.
_WIDTHS = dict.fromkeys(".,:[]il'", 2.4) | dict.fromkeys(" ()jft-", 3.4) | dict.fromkeys("+=±×≈−%mw<>", 7.1)
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
        **{"λ": r"$\lambda$", "α": r"$\alpha$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$", "–": "--"},
        **{"≈": r"$\approx$", "†": r"$\dagger$", "·": r"$\cdot$"},
    }
)


def latex(table: Table) -> str:
    header = [textwrap.wrap(name, _HEADER_CHARACTERS) for name in table.columns[table.grouping :]]
    groups = [(heading, list(map(_wrapped, rows))) for heading, rows in table.groups()]
    rows = [header, *(row for _, own in groups for row in own)]
    widths = [max(_width(line) for row in rows for line in row[index] or [""]) for index in range(len(header))]
    caption = f"{table.title}. {table.note}"
    # A last column that says the same in every row, such as the number of seeds, is not worth a block of its own.
    if _blocks(widths, _COLUMN)[1:][-1:] == [[0, len(widths) - 1]] and len({tuple(row[-1]) for row in rows[1:]}) == 1:
        caption += f" Throughout, {table.columns[-1]} is {' '.join(rows[1][-1])}."
        widths.pop()
    # A table that would be taller than a page in one column takes both.
    stacked = len(_blocks(widths, _COLUMN))
    is_wide = stacked > 1 and stacked * (len(rows) + len(groups)) > _LINES_PER_PAGE
    room, environment = (_PAGE, "table*") if is_wide else (_COLUMN, "table")
    blocks = ["\n".join(_tabular(header, groups, block, room)) for block in _blocks(widths, room)]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            rf"\begin{{{environment}}}\centering",
            rf"\caption{{{escaped(caption)}}}\label{{tab:{table.name}}}\smallskip",
            rf"\footnotesize\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}",
            "\n\\par\\medskip\n".join(blocks),
            rf"\end{{{environment}}}",
            "",
        ]
    )


@lru_cache(maxsize=4096)
def escaped(text: str) -> str:
    text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", " ".join(text.split()).translate(_ESCAPES))
    # pdfLaTeX stops at a script that it does not know, so only the Unicode engines are given the letters.
    text = re.sub(r"[^\0-\u017f]", lambda m: rf"\ifdefined\Umathcode {m[0]}\else U+{ord(m[0]):04X}\fi{{}}", text)
    return re.sub(r"\bA\\_(Mean|Last)\b", r"$A_\\mathrm{\1}$", text)


def _wrapped(row: Row) -> Row:
    limits = [_LABEL_CHARACTERS, *(_SCORE_CHARACTERS if len(parts) > 1 else _TEXT_CHARACTERS for parts in row[1:])]
    return [
        [line for part in parts for line in (textwrap.wrap(part, limit) if len(part) > limit else [part])]
        for parts, limit in zip(row, limits, strict=True)
    ]


def _width(text: str) -> float:
    return sum(_WIDTHS.get(c, 6.6 if c.isupper() else 4.25 if c.isdigit() else 4.6) for c in text)


def _blocks(widths: list[float], room: float) -> list[list[int]]:
    """The columns of each tabular. All start with the first, which names the rows."""
    blocks = [[0]]
    for index in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(widths[i] + _GAP for i in blocks[-1]) + widths[index] > room:
            blocks.append([0])
        blocks[-1].append(index)
    return blocks


def _tabular(header: Row, groups: list[tuple[str, list[Row]]], block: list[int], room: int) -> Iterator[str]:
    def line(row: Row) -> str:
        return " & ".join(_stacked(row[index]) for index in block) + r" \\"

    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{% for a still narrower column"
    yield from (rf"\begin{{tabular}}{{@{{}}{'l' * len(block)}@{{}}}}", r"\toprule", line(header))
    for heading, rows in groups:
        yield r"\midrule"
        if heading:
            text = _stacked(textwrap.wrap(heading, room // 5))
            yield rf"\multicolumn{{{len(block)}}}{{@{{}}l@{{}}}}{{\itshape {text}}} \\"
        filled = [row for row in rows if any(row[index] for index in block[1:] or block)]
        is_tall = any(len(row[index]) > 1 for row in filled for index in block)
        yield ("\n\\addlinespace[2pt]\n" if is_tall else "\n").join(map(line, filled))
    yield from (r"\bottomrule", r"\end{tabular}}")


def _stacked(lines: list[str]) -> str:
    text = r"\\".join(map(escaped, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text
