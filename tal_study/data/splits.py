"""Which images are held out, and whether a split is sound."""

from collections import defaultdict

import numpy as np

from tal_study.data.listing import Listing
from tal_study.util.errors import InputError
from tal_study.util.wording import capped

TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1


def hold_out(labels: np.ndarray, originals: np.ndarray, share: float) -> np.ndarray:
    """Which images to hold out: `share` of each class's different ones, at least one and never all if that can be.

    Images with the same number in `originals` are copies. They stay on one side, also across classes.
    """
    members: dict[int, dict[int, None]] = defaultdict(dict)
    for label, original in zip(labels.tolist(), originals.tolist(), strict=True):
        members[label][original] = None
    held: dict[int, bool] = {}
    # Small classes choose first, since a large one can make up for what they decide.
    for label in sorted(members, key=lambda label: len(members[label])):
        own = list(members[label])
        wanted = min(max(1, round(len(own) * share)), len(own) - 1) - sum(held.get(image, False) for image in own)
        undecided = [own[i] for i in np.random.RandomState(label).permutation(len(own)) if own[i] not in held]
        held.update((image, rank < wanted) for rank, image in enumerate(undecided))
    return np.array([held[original] for original in originals.tolist()])


def long_tail(rows: dict[int, np.ndarray], ratio: float) -> list[np.ndarray]:
    """Thin each class's rows so that sizes fall geometrically, by `ratio` from the largest class to the smallest.

    Classes of one size fall in the order of their numbers, with the draws of the long-tailed CIFAR sets.
    """
    ranked = sorted(rows, key=lambda number: (-len(rows[number]), number))
    shares = [(1 / ratio) ** (rank / max(1, len(rows) - 1)) for rank in range(len(rows))]
    largest = min(len(rows[number]) / share for number, share in zip(ranked, shares, strict=True))
    sizes = {number: int(largest * share + 1e-9) for number, share in zip(ranked, shares, strict=True)}
    if not sizes[ranked[-1]]:
        raise InputError(
            f"data.imbalance: {ratio:g} leaves the smallest class no image, since the largest has {sizes[ranked[0]]}"
        )
    random = np.random.RandomState(0)
    kept = {number: np.sort(random.permutation(rows[number])[: sizes[number]]) for number in sorted(rows)}
    return [kept[number] for number in rows]


def check_own_split(listing: Listing) -> None:
    if listing.test is None:
        return
    tested = set(listing.test.labels)
    if unknown := tested - set(listing.train.labels):
        raise InputError(f"these test classes have no training image: {', '.join(capped(sorted(unknown)))}")
    paths = set(listing.train.files)
    if shared := [path for path in listing.test.files if path in paths]:
        raise InputError(f"{len(shared)} images are listed for both training and test, such as {shared[0]}")
    if untested := [name for name in listing.classes if name not in tested]:
        raise InputError(f"these classes have no test image: {', '.join(capped(untested))}")
