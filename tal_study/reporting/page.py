"""The one self-contained HTML page."""

from base64 import b64encode
from importlib import resources
from pathlib import Path

from tal_study.reporting.context import Block, Context
from tal_study.reporting.sections.trials import tally

Section = tuple[str, str, list[Block]]  # its name, its heading and what it holds


def render(title: str, context: Context, notes: list[str], sections: list[Section], figures: Path) -> str:
    import jinja2

    source = (resources.files("tal_study.reporting") / "page.html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        answers=context.verdict.answers(),
        tally=tally(context),
        notes=notes,
        sections=sections,
        encoded=lambda name: b64encode((figures / f"{name}.png").read_bytes()).decode(),
        most_rows=300,
        most_answers=30,
    )
