"""Which files are images, and which folders may hold data."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from PIL import Image

from tal_study.util.wording import capped

# Such a file must be readable. HEIC and JPEG XL are not, so they are named rather than left out.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".heic", ".heif", ".jxl"),
)
# Never opened: annotations, and the backups and camera files that repeat a photo beside them.
_OTHER_SUFFIXES = (".txt", ".csv", ".json", ".jsonl", ".xml", ".xmp", ".bak", ".thm", ".dng", ".nef", ".cr2", ".arw")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "PCX", "QOI")
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN", ".ipynb_checkpoints")


def _entries(folder: Path, hidden: bool = False) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if entry.name.startswith(".") == hidden and entry.name not in _CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [folder / e.name for e in _entries(folder) if e.name.lower().endswith(suffixes) and not e.is_dir()]


def subfolders(folder: Path) -> list[Path]:
    folders = (folder / entry.name for entry in _entries(folder) if entry.is_dir())
    return [path for path in folders if not _is_workspace(path)]


def _is_workspace(folder: Path) -> bool:
    """Studies, reports and virtual environments hold pictures too, and people keep them beside their photos."""
    if folder.name == "runs" and any(folder.glob("*/study.json")):
        return True
    is_study = (folder / "study.json").exists() and (folder / "trials").is_dir()
    return is_study or (folder / "lambda_r.csv").exists() or (folder / "pyvenv.cfg").exists()


def broken_links(folder: Path) -> list[Path]:
    """Links that may have led to a folder, as on a disk that is not mounted."""
    links = (e for e in _entries(folder) if e.is_symlink() and not e.name.lower().endswith(_OTHER_SUFFIXES))
    return [Path(link) for link in links if not Path(link).exists()]


def _is_image(entry: os.DirEntry[str]) -> bool:
    """By its suffix, or else by its content. A broken link counts, so that decoding names it."""
    name = entry.name.lower()
    if name.endswith(IMAGE_SUFFIXES + _OTHER_SUFFIXES):
        return name.endswith(IMAGE_SUFFIXES)
    if not entry.is_file():
        return not Path(entry).exists()
    try:
        Image.open(entry.path, formats=_FORMATS).close()
    except Image.UnidentifiedImageError:
        return False
    except Exception:  # it starts as an image does, or cannot be opened; decoding says which
        pass
    return True


def images_below(folder: Path, entered: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In the order of their names. A link back to where the walk has been is not followed."""
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in entered):
        return
    for entry in _entries(folder):
        if not entry.is_dir():
            if _is_image(entry):
                yield folder / entry.name
        elif not _is_workspace(folder / entry.name):
            yield from images_below(folder / entry.name, (*entered, real))


def has_own_images(folder: Path) -> bool:
    return any(not entry.is_dir() and _is_image(entry) for entry in _entries(folder))


def image_folders(folder: Path) -> list[Path]:
    """The subfolders that have an image somewhere below them."""
    return [path for path in subfolders(folder) if any(images_below(path))]


def innermost(folder: Path) -> Path:
    """Past the folders that only wrap another, as unpacking an archive leaves them."""
    while len(inner := subfolders(folder)) == 1 and not has_own_images(folder) and not has_own_images(inner[0]):
        if folder.resolve().is_relative_to(inner[0].resolve()):
            break
        folder = inner[0]
    return folder


def passed_over(folder: Path, used: Collection[Path]) -> list[str]:
    """A note on all that could have been a class or a split, and is not among the `used`."""
    entries = _entries(folder)
    hidden = (Path(entry) for entry in _entries(folder, hidden=True) if entry.is_dir() and os.access(entry, os.R_OK))
    folders = [*(Path(entry) for entry in entries if entry.is_dir()), *filter(has_own_images, hidden)]
    left = [f"{path.name}/" for path in folders if path not in used]
    left += [entry.name for entry in entries if not entry.is_dir() and _is_image(entry)]
    return [f"Not used, in {folder}: {', '.join(capped(left, 10))}"] if left else []
