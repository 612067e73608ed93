"""Decode a listing, in parallel, into the files of a `Dataset`."""

import hashlib
import os
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from tal_study.data.decode import decode
from tal_study.data.listing import Content, Listing
from tal_study.data.splits import leak_notes, mark_test_images
from tal_study.errors import InputError
from tal_study.files import digest, write_json
from tal_study.machine import available_cpus

_CHUNK = 64
_SMALL_SIDE = 32


def build(listing: Listing, folder: Path, side: int, own_photos: bool) -> None:
    names = [name for part in listing.parts for name in part.names]
    class_index = {name: index for index, name in enumerate(listing.classes)}
    labels = np.array([class_index.get(label, -1) for part in listing.parts for label in part.labels])
    is_test = mark_test_images(listing, labels)

    train, test = np.flatnonzero((labels >= 0) & ~is_test), np.flatnonzero((labels >= 0) & is_test)
    positions = np.concatenate([train, test])
    row_of = {position: row for row, position in enumerate(positions.tolist())}
    contents = enumerate(chain.from_iterable(part.contents() for part in listing.parts))
    jobs = ((row_of[position], names[position], content) for position, content in contents if position in row_of)
    hashes = _decode_all(jobs, len(positions), folder / "images.u8", side, own_photos)

    np.save(folder / "labels.npy", labels[positions])
    classes = [listing.renamed.get(name, name) for name in listing.classes]
    pixels = hashlib.sha256(b"".join(hashes)).hexdigest()
    test_names = [names[position] for position in test]
    # Benchmarks have known copies, and are used as they are published.
    leaks = leak_notes(hashes, len(train), test_names) if own_photos else []
    meta = {
        "fingerprint": digest([pixels, labels[positions].tolist(), len(train), classes]),
        "classes": classes,
        "side": side,
        "train_count": len(train),
        "held_out": [] if listing.test else test_names,
        "notes": listing.notes + leaks,
    }
    write_json(folder / "meta.json", meta)


def _decode_all(
    jobs: Iterator[tuple[int, str, Content]], count: int, target: Path, side: int, own_photos: bool
) -> list[bytes]:
    hashes = [b""] * count
    unreadable = []

    def store(chunk: list[tuple[int, str, Content]]) -> int:
        for row, name, content in chunk:
            try:
                pixels, hashes[row] = decode(content, side, own_photos)
            except UnidentifiedImageError:
                unreadable.append(f"{name}: not an image that Pillow can read")
            except Exception as error:  # Pillow's decoders raise many kinds
                unreadable.append(f"{name}: {getattr(error, 'strerror', None) or error}")
            else:
                # Writing through a map would turn a full disk into SIGBUS.
                if os.pwrite(stream.fileno(), pixels.tobytes(), row * pixels.size) < pixels.size:
                    raise OSError(f"no space left for {target}")
        return len(chunk)

    # Pillow decodes without the GIL, but tiny images spend their time holding it.
    threads = available_cpus() if side > _SMALL_SIDE else 1
    chunks = iter(lambda: list(islice(jobs, _CHUNK)), [])
    done, started = 0, time.monotonic()
    with target.open("wb") as stream, ThreadPoolExecutor(threads) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        while window := list(islice(chunks, 8 * threads)):
            done += sum(pool.map(store, window))
            _show_progress(done, count, time.monotonic() - started)
        os.fsync(stream.fileno())
    if unreadable:
        raise InputError("\n  ".join([f"{len(unreadable)} of {count} images cannot be read:", *sorted(unreadable)]))
    return hashes


def _show_progress(done: int, count: int, seconds: float) -> None:
    if sys.stderr.isatty():
        bar = "#" * (30 * done // count)
        line = f"Decoding images [{bar:30}] {done}/{count}, {seconds * (count - done) / done:.0f} s left"
        print(f"\r\033[K{line if done < count else ''}", end="", file=sys.stderr, flush=True)
