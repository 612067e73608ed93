"""Which images are held out, and whether a split is sound."""

import hashlib
from collections import Counter, defaultdict

import numpy as np

from tal_study.data.decode import source_bytes
from tal_study.data.listing import Content, Listing
from tal_study.errors import InputError
from tal_study.wording import capped

TEST_SHARE = 0.2


def held_out(count: int, share: float, seed: int) -> np.ndarray:
    """Which of a class's `count` images to hold out: at least one, and never all."""
    chosen = np.zeros(count, bool)
    chosen[np.random.RandomState(seed).permutation(count)[: min(max(1, round(count * share)), count - 1)]] = True
    return chosen


def mark_test_images(listing: Listing, labels: np.ndarray) -> np.ndarray:
    """The data's own test split, or else a stratified one in which copies of an image stay on one side."""
    is_test = np.arange(len(labels)) >= len(listing.train.labels)
    if listing.test is None:
        copies: dict[int, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, (label, content) in enumerate(zip(labels.tolist(), listing.train.contents(), strict=True)):
            if label >= 0:
                copies[label][_identity(content)].append(position)
        for label, groups in copies.items():
            for positions, chosen in zip(groups.values(), held_out(len(groups), TEST_SHARE, seed=label), strict=True):
                is_test[positions] = chosen
    _check(listing, labels, is_test)
    return is_test


def _identity(content: Content) -> object:
    try:
        return hashlib.sha256(source_bytes(content)).digest()
    except OSError:  # decoding names it, with every other unreadable file
        return content


def _check(listing: Listing, labels: np.ndarray, is_test: np.ndarray) -> None:
    if listing.test:
        if unknown := set(listing.test.labels) - set(listing.train.labels):
            raise InputError(f"these test classes have no training image: {', '.join(capped(sorted(unknown)))}")
        paths = set(listing.train.files)
        if shared := [path for path in listing.test.files if path in paths]:
            raise InputError(f"{len(shared)} images are listed for both training and test, such as {shared[0]}")
    tested = Counter(labels[is_test].tolist())
    if untested := [name for label, name in enumerate(listing.classes) if not tested[label]]:
        cause = "have no test image" if listing.test else "need two different images, to hold one out"
        raise InputError(f"these classes {cause}: {', '.join(capped(untested))}")


def leak_notes(hashes: list[bytes], train_count: int, test_names: list[str]) -> list[str]:
    """A split that the user made is theirs to keep, but they should know if it flatters every score."""
    trained = set(hashes[:train_count])
    leaked = [name for name, hashed in zip(test_names, hashes[train_count:], strict=True) if hashed in trained]
    if not leaked:
        return []
    return [f"Test images that are exact copies of training images: {len(leaked)}, such as {leaked[0]}."]
