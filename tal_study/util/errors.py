"""The errors that the package raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user gave is wrong. The command line prints it and exits with 2."""


class Diverged(ArithmeticError):
    """Training produced a NaN or an infinity."""

    def __init__(self, task: int, epoch: int) -> None:
        super().__init__(f"the loss or the network stopped being finite in task {task}, epoch {epoch}")
        self.task = task
        self.epoch = epoch


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice, or all of them if none is near."""
    valid = sorted(choices)
    related = [choice for choice in valid if wrong in choice.split(".")]
    nearest = related or get_close_matches(wrong[:100], valid, n=1)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(valid)}."
