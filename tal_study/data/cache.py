"""Decode a data set once per machine, however many trials ask for it at the same time."""

import os
import shutil
from pathlib import Path

from tal_study import __version__
from tal_study.data.build import build
from tal_study.data.dataset import Dataset
from tal_study.data.listing import Listing
from tal_study.data.sources import list_images
from tal_study.errors import InputError
from tal_study.files import digest, locked
from tal_study.settings.config import RunConfig

_CACHE_VERSION = 1


def cache_home() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tal_study")
    return Path(os.environ.get("TAL_STUDY_CACHE") or default).expanduser().absolute()


def data_root(config: RunConfig) -> Path:
    if config.data_root is None and config.data_name not in ("digits", "cifar100"):
        raise InputError(f"data.root: name the folder that holds the {config.data_name} data")
    return Path(config.data_root) if config.data_root else cache_home() / "downloads"


def _shelf(config: RunConfig) -> Path:
    """The folder for one source at one size. It holds one version of that source."""
    source = "" if config.data_name == "digits" else str(data_root(config))
    return cache_home() / f"{config.data_name}-{config.stored_size}px-{digest([_CACHE_VERSION, source], 8)}"


def prepare(config: RunConfig) -> Dataset:
    """The data as it is on disk now, decoded first if it is new or has changed."""
    shelf = _shelf(config)
    if config.data_name == "digits" and (bundled := find_cached(config)):
        return bundled
    try:
        listing = list_images(config.data_name, data_root(config))
    except OSError as error:
        raise InputError(f"data.root: cannot read {error.filename}: {error.strerror}") from None
    folder = shelf / f"data-{_stamp(listing)}"
    if not folder.exists():
        shelf.mkdir(parents=True, exist_ok=True)
        with locked(shelf / "lock"):
            if not folder.exists():
                _rebuild(listing, folder, config)
    return Dataset.open(folder)


def find_cached(config: RunConfig, fingerprint: str | None = None) -> Dataset | None:
    """The cached data, found without scanning its source."""
    cached = (Dataset.open(folder) for folder in _shelf(config).glob("data-*"))
    return next((dataset for dataset in cached if fingerprint in (None, dataset.fingerprint)), None)


def reopen(config: RunConfig, fingerprint: str) -> Dataset:
    """The very data that a trial was planned on, on whichever node it runs."""
    dataset = find_cached(config, fingerprint) or prepare(config)
    if dataset.fingerprint != fingerprint:
        raise InputError(f"the data in {config.data_root} is not what this trial was planned on; run it again")
    return dataset


def _stamp(listing: Listing) -> str:
    """Includes the release, since a new one may read or split the same files in another way."""
    files = [(part.labels, [_version(path) for path in part.files]) for part in listing.parts]
    return digest([__version__, listing.classes, files])


def _version(path: Path) -> tuple[object, ...]:
    try:
        found = path.stat()
    except OSError:  # decoding names it, with every other unreadable file
        return (str(path),)
    return str(path), found.st_size, found.st_mtime_ns


def _rebuild(listing: Listing, folder: Path, config: RunConfig) -> None:
    partial = folder.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        build(listing, partial, config.stored_size, own_photos=config.data_name == "images")
        outdated = list(folder.parent.glob("data-*"))
        partial.rename(folder)
        for old in outdated:
            shutil.rmtree(old.rename(partial))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
