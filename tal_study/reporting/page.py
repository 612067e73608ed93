"""The one self-contained HTML page."""

from base64 import b64encode
from importlib import resources
from pathlib import Path

from tal_study.reporting.answer import answers
from tal_study.reporting.context import Block, Context
from tal_study.reporting.glossary import glossary
from tal_study.reporting.sections import search, trials

Section = tuple[str, str, list[Block]]  # its name, its heading and what it holds
_MOST_ANSWERS = 30


def render(title: str, context: Context, notes: list[str], sections: list[Section], figures: Path) -> str:
    import jinja2

    source = (resources.files("tal_study.reporting") / "page.html").read_text(encoding="utf-8")
    recipes = context.results.compared
    return jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        answers=list(answers(context, recipes[:_MOST_ANSWERS])),
        unanswered=len(recipes[_MOST_ANSWERS:]),
        notes=[trials.tally(context), *search.unfinished(context), *trials.pooling_hint(context), *notes],
        glossary=glossary(context.results),
        sections=sections,
        encoded=lambda name: b64encode((figures / f"{name}.png").read_bytes()).decode(),
        most_rows=300,
    )
