"""The SQLite files of a study folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from tal_study.util.files import atomic_write


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


@contextmanager
def drafting(target: Path, start_from: Path | None = None) -> Iterator[str]:
    """The URI of a new database on local disk, which becomes `target` once it is whole."""
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, target.name)
        if start_from:
            shutil.copyfile(start_from, draft)
        yield sqlite_uri(draft)
        with draft.open("rb") as source, atomic_write(target) as copy:
            shutil.copyfileobj(source, copy)
