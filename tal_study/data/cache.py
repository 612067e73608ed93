"""Decode a data set once per machine, however many trials ask for it at the same time."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tal_study import __version__
from tal_study.data.build import build
from tal_study.data.dataset import Dataset
from tal_study.data.listing import Listing, printable
from tal_study.data.shelf import ensure_entry, find_entry
from tal_study.data.sources import list_images
from tal_study.settings.config import RunConfig
from tal_study.util.errors import InputError
from tal_study.util.files import digest, read_json

_CACHE_VERSION = 2


def cache_home() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tal_study")
    return Path(os.environ.get("TAL_STUDY_CACHE") or default).expanduser().absolute()


def data_root(config: RunConfig) -> Path:
    if config.data_root is None and config.data_name not in ("digits", "cifar100"):
        raise InputError(f"data.root: name the folder that holds the {config.data_name} data")
    return Path(config.data_root) if config.data_root else cache_home() / "downloads"


def _kind(config: RunConfig) -> str:
    resized = "" if config.stored_interpolation == "bilinear" else f"_{config.stored_interpolation}"
    return f"{config.data_name}-{config.stored_size}px{resized}"


def shelf_of(config: RunConfig) -> Path:
    """The folder for one source at one size. Its entries are called data-*."""
    source = "" if config.data_name == "digits" else str(data_root(config))
    return cache_home() / f"{_kind(config)}-{digest([_CACHE_VERSION, source], 8)}"


def prepare(config: RunConfig) -> Dataset:
    """The data as it is on disk now, decoded first if it is new, has changed or its cache is damaged."""
    if config.data_name == "digits":  # they never change, and listing them imports scikit-learn
        return _open(config, __version__, lambda: _list(config))
    listing = _list(config)
    dataset = _open(config, _stamp(listing), lambda: listing)
    return replace(dataset, notes=[*map(printable, listing.notes), *dataset.notes])


def _list(config: RunConfig) -> Listing:
    try:
        return list_images(config.data_name, data_root(config))
    except OSError as error:
        raise InputError(f"data.root: cannot read {error.filename}: {error.strerror}") from None


def _open(config: RunConfig, stamp: str, listing: Callable[[], Listing]) -> Dataset:
    def fill(folder: Path) -> None:
        build(listing(), folder, config.stored_size, config.data_name == "images", config.stored_interpolation)

    return Dataset.open(ensure_entry(shelf_of(config) / f"data-{stamp}", fill))


def find_cached(config: RunConfig, fingerprint: str) -> Dataset | None:
    """The cached data, wherever its source was and whether or not that can be seen from here."""
    for meta in cache_home().glob(f"{_kind(config)}-*/data-*/meta.json"):
        with suppress(OSError, ValueError):
            if read_json(meta, {}).get("fingerprint") == fingerprint and (entry := find_entry(meta.parent)):
                return Dataset.open(entry)
    return None


def reopen(config: RunConfig, fingerprint: str) -> Dataset:
    """The very data that a trial was planned on, on whichever node it runs."""
    dataset = find_cached(config, fingerprint) or prepare(config)
    if dataset.fingerprint != fingerprint:
        raise InputError(f"the data in {config.data_root} is not what this trial was planned on; run it again")
    return dataset


def _stamp(listing: Listing) -> str:
    """Includes the release, since a new one may read or split the same files in another way."""
    files = [(part.labels, [_version(path) for path in part.files]) for part in listing.parts]
    return digest([__version__, listing.classes, listing.renamed, files])


def _version(path: Path) -> tuple[object, ...]:
    try:
        found = path.stat()
    except (OSError, ValueError):  # decoding names it, with every other unreadable file
        return (str(path),)
    return str(path), found.st_size, found.st_mtime_ns
