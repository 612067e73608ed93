"""The part of the report that is printed."""

import textwrap
from collections.abc import Collection

from tal_study.reporting.context import MOST_PLOTTED, Context
from tal_study.reporting.sections import ablation, main_table

_WIDTH = 118
_MOST_ROWS = 60
_MOST_ANSWERS = 25


def summary(context: Context, recipes: Collection[str] | None) -> str:
    """The tables and answers that concern `recipes`, or all of them."""
    wanted = [recipe for recipe in context.results.compared if recipes is None or recipe.id in recipes]
    panels = [panel for panel in context.panels if set(panel.recipes) & set(wanted)][:MOST_PLOTTED]
    tables = [table for panel in panels for table in ablation.grid_tables("grid", panel)]
    if not set(wanted) <= {recipe for panel in panels for recipe in panel.recipes}:
        tables += main_table.comparison_tables(context, wanted)
    parts = [table.text(_MOST_ROWS) for table in tables]
    parts += [textwrap.fill(note, _WIDTH) for note in dict.fromkeys(table.note for table in tables)]
    for answer in [answer for answer in context.verdict.answers() if answer.recipe in wanted][:_MOST_ANSWERS]:
        lines = (textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ") for text in answer.findings)
        parts.append("\n".join([answer.subject, *lines]))
    return "\n\n".join(parts) or "There is nothing to compare yet. A search answers once its winners are confirmed."
