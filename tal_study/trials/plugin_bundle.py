"""Users' plug-ins and their files, packed as a cache entry so that a worker can run them with no shared disk."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

from tal_study.data.cache import cache_home
from tal_study.data.shelf import Entry, ensure_entry
from tal_study.trials.named_files import content_hash
from tal_study.trials.planner import Trial
from tal_study.trials.plugins import BASES
from tal_study.trials.schema import Schema
from tal_study.util.files import digest

_ARCHIVE = "files.zip"


@dataclass(frozen=True)
class Bundle:
    """Every file keeps its whole path below the folder where it is unpacked, so relative names still lead to it."""

    path: str  # of its entry, below the cache's home
    current_folder: Path
    module_folders: tuple[Path, ...]

    @classmethod
    def pack(cls, schema: Schema, named: Iterable[Path]) -> tuple[Self, Entry] | None:
        """None if all components are shipped ones."""
        own = [plugin for plugin in schema.plugins.values() if plugin.is_users]
        if not own:
            return None
        files = sorted({*named, *(file for plugin in own for path in plugin.local for file in _files_in(path))})

        def fill(folder: Path) -> None:
            with ZipFile(folder / _ARCHIVE, "w", strict_timestamps=False) as archive:
                for file in files:
                    archive.write(file)

        folders = tuple(schema.folders)
        shelf = f"plugins-{digest(list(map(str, folders)), 8)}"
        path = f"{shelf}/{digest([(str(file), content_hash(file)) for file in files])}"
        return cls(path, Path.cwd(), folders), ensure_entry(cache_home() / path, fill)

    def unpack(self, scratch: Path, trial: Trial) -> tuple[Trial, Schema]:
        """Also moves into the copy of the driver's current folder."""
        with ZipFile(cache_home() / self.path / _ARCHIVE) as archive:
            archive.extractall(scratch)

        def copy_of(path: Path) -> Path:
            return scratch / path.relative_to(path.anchor)

        def relocated(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(relocated, value))
            is_path = isinstance(value, str) and value.startswith("/") and value.strip("/")
            return str(copy) if is_path and os.path.exists(copy := copy_of(Path(value))) else value  # noqa: PTH110

        copy_of(self.current_folder).mkdir(parents=True, exist_ok=True)
        os.chdir(copy_of(self.current_folder))
        schema = Schema(list(map(copy_of, self.module_folders)))
        plugins = [schema.plugin(kind, trial.settings[kind]) for kind in BASES]
        keys = [key for plugin in plugins if plugin.is_users for key in plugin.fields if key in trial.settings]
        settings = trial.settings | {key: relocated(trial.settings[key]) for key in keys}
        return replace(trial, plan=replace(trial.plan, settings=settings)), schema


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    else:
        for child in path.iterdir():
            if not child.name.startswith((".", "__pycache__")) and child.exists():
                yield from _files_in(child)
