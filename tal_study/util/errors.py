"""The errors that the package raises on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher, get_close_matches

_MOST_LISTED = 16


class InputError(ValueError):
    """Something that the user gave is wrong. The command line prints it and exits with 2."""


class Diverged(ArithmeticError):
    """Training produced a NaN or an infinity."""

    def __init__(self, task: int, epoch: int) -> None:
        super().__init__(f"the loss or the network stopped being finite in task {task}, epoch {epoch}")
        self.task = task
        self.epoch = epoch


class CaptureBroke(RuntimeError):
    """A CUDA graph's capture failed, which can leave the process's generator and allocator unusable.

    The trial is sound up to its last checkpoint, and can go on in a fresh process with `cuda_graph=false`.
    """


@contextmanager
def blaming(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choices, or all of them if they are few and none is near."""
    valid, wrong = sorted(set(choices)), wrong[:100]
    related = [choice for choice in valid if wrong in choice.split(".")]
    nearest = related or get_close_matches(wrong, valid, n=1)
    if not nearest and len(valid) > _MOST_LISTED:
        # A key is often typed without its section, so its last part counts too.
        def likeness(choice: str) -> float:
            return max(SequenceMatcher(None, wrong, text).ratio() for text in (choice, choice.rpartition(".")[2]))

        nearest = sorted(valid, key=likeness, reverse=True)[:3]
    return f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(valid)}."
