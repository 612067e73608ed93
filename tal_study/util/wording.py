"""Small pieces of the sentences that every layer prints."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def capped(items: Sequence[str], most: int = 20) -> list[str]:
    """The first few, and a last item that counts the rest."""
    return list(items) if len(items) <= most else [*items[:most], f"... and {len(items) - most:,} more"]


def joined(*parts: str, by: str = " ") -> str:
    """The parts that are not empty."""
    return by.join(part for part in parts if part)
