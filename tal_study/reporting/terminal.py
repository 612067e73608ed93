"""The part of the report that is printed."""

import textwrap
from collections.abc import Collection
from itertools import islice

from tal_study.reporting.answer import Answer, answers
from tal_study.reporting.context import MOST_PLOTTED, Context
from tal_study.reporting.sections import ablation, main_table, search

_WIDTH = 118
_MOST_ROWS = 60
_MOST_ANSWERS = 25


def summary(context: Context, recipes: Collection[str] | None) -> str:
    """The tables and answers that concern `recipes`, or all of them. Answers come last, where the eye lands."""
    wanted = [recipe for recipe in context.results.compared if recipes is None or recipe.id in recipes]
    panels = [panel for panel in context.panels if set(panel.recipes) & set(wanted)][:MOST_PLOTTED]
    tables = [table for panel in panels for table in ablation.grid_tables(context, "grid", panel)]
    if not set(wanted) <= {recipe for panel in panels for recipe in panel.recipes}:
        tables += main_table.comparison_tables(context, wanted)
    parts = [table.text(_MOST_ROWS) for table in tables]
    parts += [_filled(note) for note in dict.fromkeys(table.note for table in tables)]
    parts += map(_text, islice(answers(context, wanted), _MOST_ANSWERS))
    parts += map(_filled, search.unfinished(context))
    return "\n\n".join(parts) or "There is nothing to compare yet. A search answers once its winners are confirmed."


def _text(answer: Answer) -> str:
    lines = [answer.subject, *(_filled(doubt, 2) for doubt in answer.doubts)]
    for claim in answer.claims:
        lines += [_filled(claim.headline, 2), *(_filled(finding, 4) for finding in claim.findings)]
    return "\n".join([*lines, *(_filled(remark, 2) for remark in answer.remarks)])


def _filled(text: str, indent: int = 0) -> str:
    margins = {"initial_indent": " " * indent, "subsequent_indent": " " * (indent and indent + 2)}
    return "\n".join(textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False, **margins).wrap(text))  # type: ignore[arg-type]
