"""Decode many images, in parallel, into one file of bytes."""

import hashlib
import os
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from tal_study.data.decode import Depth, decode
from tal_study.data.depth import Range, range_around
from tal_study.data.listing import Content
from tal_study.util.errors import InputError
from tal_study.util.machine import available_cpus
from tal_study.util.progress import Progress

_CHUNK = 64
_SMALL_SIDE = 32


class PixelFile:
    """Images in the order of their `names`, and what decoding them found out."""

    def __init__(self, path: Path, names: list[str], side: int, own_photos: bool, interpolation: str) -> None:
        self.path, self.names, self.side, self.own_photos = path, names, side, own_photos
        self.interpolation = interpolation
        self.identities = [b""] * len(names)
        self.ranges: dict[str, Range] = {}
        self._checksums = [0] * len(names)
        self._depths: dict[int, Depth] = {}
        self._unreadable: list[str] = []

    def write(self, contents: Callable[[], Iterator[Content]]) -> None:
        self.path.touch()
        self._decode(enumerate(contents()), len(self.names))
        found = defaultdict(list)
        for depth in self._depths.values():
            found[depth.kind].append(depth.extremes)
        self.ranges = {kind: range_around(found[kind]) for kind in sorted(found)}
        if again := {index for index, depth in self._depths.items() if depth.shown != self.ranges[depth.kind]}:
            self._decode((job for job in enumerate(contents()) if job[0] in again), len(again))

    def read(self, index: int) -> np.ndarray:
        size = 3 * self.side**2
        return np.fromfile(self.path, np.uint8, size, offset=index * size).reshape(-1, 3)

    def originals(self) -> np.ndarray:
        """For each image, the first that has the same pixels, whatever file they came from."""
        alike, originals = Counter(self._checksums), np.arange(len(self.names))
        first: dict[bytes, int] = {}
        for index, checksum in enumerate(self._checksums):
            if alike[checksum] > 1:
                originals[index] = first.setdefault(hashlib.sha256(self.read(index).data).digest(), index)
        return originals

    def _decode(self, jobs: Iterator[tuple[int, Content]], count: int) -> None:
        # Pillow decodes without the GIL, but tiny images spend their time holding it.
        threads = available_cpus() if self.side > _SMALL_SIDE else 1
        chunks = iter(lambda: list(islice(jobs, _CHUNK)), [])
        progress = Progress("Decoding images", count)
        with self.path.open("r+b") as stream, ThreadPoolExecutor(threads) as pool, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            while window := list(islice(chunks, 8 * threads)):
                progress.advance(sum(pool.map(lambda chunk: self._store(chunk, stream.fileno()), window)))
        if self._unreadable:
            heading = f"{len(self._unreadable)} of {count} images cannot be read:"
            raise InputError("\n  ".join([heading, *sorted(self._unreadable)]))

    def _store(self, chunk: list[tuple[int, Content]], descriptor: int) -> int:
        for index, content in chunk:
            try:
                pixels, self.identities[index], depth = decode(
                    content, self.side, self.own_photos, self.ranges, self.interpolation
                )
            except UnidentifiedImageError:
                self._unreadable.append(f"{self.names[index]}: not an image that Pillow can read")
            except Exception as error:  # Pillow's decoders raise many kinds
                self._unreadable.append(f"{self.names[index]}: {getattr(error, 'strerror', None) or error}")
            else:
                self._checksums[index] = zlib.crc32(pixels.data)
                if depth:
                    self._depths[index] = depth
                # Writing through a map would turn a full disk into SIGBUS.
                if os.pwrite(descriptor, pixels.data, index * pixels.size) < pixels.size:
                    raise OSError("No space left on device")
        return len(chunk)
