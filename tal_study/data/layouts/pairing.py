"""Pick the training and the test split among the folders or files that are named as one."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tal_study.data.layouts.names import SPLITS, split_of
from tal_study.data.listing import Listing, Part
from tal_study.util.errors import InputError


def pair_splits(where: Path, names: Iterable[str], read: Callable[[str], Part]) -> Listing | None:
    """None without a training split. The test split is the first that has labels."""
    ranked = sorted(filter(split_of, names), key=_rank)
    trains = [name for name in ranked if split_of(name) == "train"]
    if not trains:
        return None
    if len(trains) > 1 and _rank(trains[0]) >= len(SPLITS):
        raise InputError(f"data.root: in {where}, any of {', '.join(trains)} could be the training split; keep one")
    train = read(trains[0])
    if not train.labels:
        raise InputError(f"{where / trains[0]} has no labels. It needs a folder per class, or a column named label")
    classes, unlabelled = set(train.labels), []
    test, used = None, trains[:1]
    for name in (name for name in ranked if name not in trains):
        part = read(name)
        # One label that training lacks is a placeholder, such as -1 or a folder called images.
        if len(found := set(part.labels)) > 1 or found & classes:
            test, used = part, [*used, name]
            break
        unlabelled.append(name)
    listing = Listing.of(train, test)
    listing.unlabelled = unlabelled
    if unused := [f"{name}{' (no labels)' * (name in unlabelled)}" for name in ranked if name not in used]:
        scored = f" and scoring on {used[1]}" if test else ""
        listing.notes.append(f"Training on {used[0]}{scored}. Not used: {', '.join(unused)}.")
    return listing


def _rank(name: str) -> int:
    plain = name.lower().removesuffix(".txt").removesuffix(".csv")
    return list(SPLITS).index(plain) if plain in SPLITS else len(SPLITS) + (split_of(name) == "val")
