"""Folders that are costly to make: built once under a lock, checked when opened, and never deleted while in use."""

import fcntl
import json
import os
import shutil
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import uuid4

from tal_study.util.errors import InputError
from tal_study.util.files import locked, read_json, write_json

MANIFEST = "manifest.json"  # each file's checksum; a shared lock on it means "in use"
_CHECKED = "checked.json"  # how the files stood when their checksums last matched
_ALWAYS_CHECKED_BYTES = 2**24


class Entry:
    """A whole folder, held for as long as this object lives. Raises OSError or ValueError if it is not whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with ExitStack() as opened:
            manifest = opened.enter_context((folder / MANIFEST).open("rb"))
            fcntl.flock(manifest, fcntl.LOCK_SH)
            self.checksums: dict[str, int] = dict(json.load(manifest))
            self._files = {name: opened.enter_context((folder / name).open("rb", 0)) for name in self.checksums}
            self._states = {name: _state(stream) for name, stream in self._files.items()}
            if not os.path.samestat(os.fstat(manifest.fileno()), (folder / MANIFEST).stat()):
                raise ValueError(f"{folder} was replaced")
            self._verify()
            weakref.finalize(self, opened.pop_all().close)

    def file(self, name: str) -> IO[bytes]:
        """The open file, at its start. It stays open, and readable even if someone removes the folder."""
        stream = self._files[name]
        if (state := _state(stream))[:2] != self._states[name][:2]:
            if _checksum(stream) != self.checksums[name]:
                raise OSError(f"{self.folder / name} was damaged while in use; the next run builds it again")
            self._states[name] = state
        stream.seek(0)
        return stream

    def _verify(self) -> None:
        """A large file is read through only if something has touched it since it was last found whole."""
        checked = {}
        with suppress(ValueError):
            checked = read_json(self.folder / _CHECKED, {})
        for name, state in self._states.items():
            trusted = state[0] > _ALWAYS_CHECKED_BYTES and checked.get(name) == state
            if not trusted and _checksum(self._files[name]) != self.checksums[name]:
                raise ValueError(f"{self.folder / name} is damaged")
        if checked != self._states:
            with suppress(OSError):  # a cache may be read-only
                write_json(self.folder / _CHECKED, self._states, durable=False)


def find_entry(folder: Path) -> Entry | None:
    """None if the folder is absent or damaged."""
    try:
        return Entry(folder)
    except (FileNotFoundError, ValueError):
        return None


def ensure_entry(folder: Path, fill: Callable[[Path], None]) -> Entry:
    """The entry at `folder`. If it is absent or damaged, `fill` writes its files into an empty folder first.

    The parent folder is a shelf for versions of one thing, so the other entries on it go once they are unused.
    """
    shelf = folder.parent
    with _explained(shelf):
        if (entry := find_entry(folder)) is None:
            shelf.mkdir(parents=True, exist_ok=True)
            with locked(shelf / "lock"):
                entry = find_entry(folder) or _build(folder, fill)
    sweep(folder)
    return entry


def sweep(kept: Path) -> None:
    """Delete the unused entries beside `kept`."""
    with suppress(OSError), locked(kept.parent / "lock", wait=False):
        for other in kept.parent.iterdir():
            if other != kept and other.is_dir():
                _delete_if_unused(other)


@contextmanager
def sole_builder(shelf: Path) -> Iterator[None]:
    """For one who builds entry upon entry: others wait for the last, and do not repeat the work."""
    with _explained(shelf):
        shelf.mkdir(parents=True, exist_ok=True)
        with locked(shelf / "builder"):
            yield


@contextmanager
def _explained(shelf: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write or lock the cache in {shelf.parent}: {error.strerror or error}. "
            "Set TAL_STUDY_CACHE to another folder."
        ) from None


def _build(folder: Path, fill: Callable[[Path], None]) -> Entry:
    if folder.exists():  # damaged, though a trial may still be reading the files that are not
        _delete_if_unused(folder.rename(folder.with_name(f"damaged-{uuid4().hex[:8]}")))
    partial = folder.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        fill(partial)
        checksums, states = {}, {}
        for path in sorted(partial.iterdir()):
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
                checksums[path.name], states[path.name] = _checksum(stream), _state(stream)
        write_json(partial / MANIFEST, checksums)
        write_json(partial / _CHECKED, states, durable=False)
        return Entry(partial.rename(folder))
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _delete_if_unused(folder: Path) -> None:
    with suppress(BlockingIOError), locked(folder / MANIFEST, wait=False):
        (folder / MANIFEST).unlink()
    # Only once the lock's file is closed: NFS keeps a folder that has an open file.
    if not (folder / MANIFEST).exists():
        shutil.rmtree(folder, ignore_errors=True)


def _state(stream: IO[bytes]) -> list[int]:
    found = os.fstat(stream.fileno())
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def _checksum(stream: IO[bytes]) -> int:
    checksum = 0
    stream.seek(0)
    while block := stream.read(2**18):
        checksum = zlib.crc32(block, checksum)
    return checksum
