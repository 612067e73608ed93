"""Small pieces of the sentences that every layer prints."""

import re
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def capped(items: Sequence[str], most: int = 20) -> list[str]:
    """The first few, and a last item that counts the rest."""
    return list(items) if len(items) <= most else [*items[:most], f"... and {len(items) - most:,} more"]


def as_text(cell: str) -> str:
    """A CSV cell that a spreadsheet will not run as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-]\d*\.?\d*", cell)
    return f"'{cell}" if is_formula else cell


def joined(*parts: str, by: str = " ") -> str:
    """The parts that are not empty."""
    return by.join(part for part in parts if part)
