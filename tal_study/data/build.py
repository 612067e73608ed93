"""From a listing to the files of a `Dataset`."""

import hashlib
from itertools import chain, compress
from pathlib import Path

import numpy as np

from tal_study.data.listing import Listing, printable
from tal_study.data.pixel_file import PixelFile
from tal_study.data.splits import TEST_SHARE, check_own_split, hold_out
from tal_study.util.errors import InputError
from tal_study.util.files import digest, write_json
from tal_study.util.wording import capped


def build(listing: Listing, folder: Path, side: int, own_photos: bool, interpolation: str = "bilinear") -> None:
    check_own_split(listing)
    classes = [printable(listing.renamed.get(name, name)) for name in listing.classes]
    class_index = {name: index for index, name in enumerate(listing.classes)}
    listed = np.array([class_index.get(label, -1) for part in listing.parts for label in part.labels])
    wanted = listed >= 0
    labels = listed[wanted]
    names = [printable(name) for name in compress(chain.from_iterable(part.names for part in listing.parts), wanted)]

    file = PixelFile(folder / "images.u8", names, side, own_photos, interpolation)
    file.write(lambda: compress(chain.from_iterable(part.contents() for part in listing.parts), wanted))
    originals = file.originals()
    notes = [f"Pixel values from {low:g} to {high:g} are black to white." for low, high in file.ranges.values()]
    blanks = _blank_notes(file, labels, originals, classes)
    if listing.test:
        is_test = np.flatnonzero(wanted) >= len(listing.train.labels)
    else:
        is_test = hold_out(labels, originals, TEST_SHARE)
        if unsplit := np.setxor1d(labels[is_test], labels[~is_test]).tolist():
            named = ", ".join(capped([classes[label] for label in unsplit]))
            raise InputError(f"these classes need two different images of their own, to hold one out: {named}")

    positions, train_count = np.argsort(is_test, kind="stable"), int((~is_test).sum())
    for name, values in (("labels", labels[positions]), ("originals", originals[positions]), ("positions", positions)):
        np.save(folder / f"{name}.npy", values)
    sources = hashlib.sha256(b"".join(file.identities[position] for position in positions)).hexdigest()
    meta = {
        "fingerprint": digest([sources, labels[positions].tolist(), train_count, classes]),
        "classes": classes,
        "side": side,
        "train_count": train_count,
        "ranges": file.ranges,
        "held_out": [] if listing.test else list(compress(names, is_test)),
        # Benchmarks have known copies, and are used as they are published.
        "notes": notes + blanks + _copy_notes(names, labels, originals, is_test) if own_photos else notes,
    }
    write_json(folder / "meta.json", meta)


def _blank_notes(file: PixelFile, labels: np.ndarray, originals: np.ndarray, classes: list[str]) -> list[str]:
    """Images that lose their content come out alike, so only copies need be looked at."""
    repeated = np.flatnonzero(np.bincount(originals) > 1).tolist()
    blank = np.isin(originals, [index for index in repeated if not np.ptp(file.read(index), axis=0).any()])
    if not blank.any():
        return []
    cause = f"their central square is one flat colour at {file.side} pixels, as in {file.names[blank.argmax()]}"
    if lost := [classes[label] for label in np.setdiff1d(labels, labels[~blank])]:
        raise InputError(f"these classes have only blank images: {', '.join(capped(lost))}; {cause}")
    return [f"{blank.sum()} images are blank: {cause}."]


def _copy_notes(names: list[str], labels: np.ndarray, originals: np.ndarray, is_test: np.ndarray) -> list[str]:
    """The user's own split and labels are theirs to keep, but they should know what flatters or caps a score."""
    kinds = {
        "Test images that are exact copies of training images": is_test & np.isin(originals, originals[~is_test]),
        "Images that are exact copies of one in another class": labels != labels[originals],
    }
    return [f"{kind}: {found.sum()}, such as {names[found.argmax()]}." for kind, found in kinds.items() if found.any()]
