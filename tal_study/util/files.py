"""Writes that survive a kill, locks that die with their holder, and stable hashes."""

import errno
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from tal_study.util.errors import InputError


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one. `durable` makes that hold through a power cut."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    with atomic_write(path, durable) as stream:
        stream.write(json.dumps(value, ensure_ascii=False, allow_nan=False).encode())


def read_json(path: Path, missing: Any = None) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return missing


def read_spare(path: Path, missing: Any = None) -> Any:
    """For a file that can be rebuilt or done without: a damaged one counts as missing."""
    try:
        return read_json(path, missing)
    except ValueError:
        return missing


def append_line(path: Path, value: Any) -> None:
    with path.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(value) + "\n")


def read_lines(path: Path) -> list[Any]:
    """The values that `append_line` wrote, without lines that were cut short or damaged."""
    try:
        lines = path.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
    values = []
    for line in lines:
        with suppress(ValueError):
            values.append(json.loads(line.decode()))
    return values


def write_lines(path: Path, values: list[Any]) -> None:
    with atomic_write(path) as stream:
        stream.write("".join(json.dumps(value) + "\n" for value in values).encode())


def _flock(stream: IO[Any], operation: int) -> None:
    try:
        fcntl.flock(stream, operation)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise InputError(
            f"cannot lock {stream.name}: its file system has no flock. Put --out and TAL_STUDY_CACHE on one that has."
        ) from None


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold `path` exclusively. Without `wait`, raise BlockingIOError if another process does."""
    with path.open("a") as stream:
        _flock(stream, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            # A forked child shares the descriptor, so closing ours would not be enough.
            fcntl.flock(stream, fcntl.LOCK_UN)


def is_locked(path: Path) -> bool:
    try:
        with path.open() as stream:
            _flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def digest(value: Any, length: int = 16) -> str:
    """A hash of a JSON value that is the same on every machine and Python version."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
