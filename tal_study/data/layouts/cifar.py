"""CIFAR-100 as its authors and torchvision ship it."""

import pickle
import shutil
import socket
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tal_study.data.listing import Listing, Part
from tal_study.util.errors import InputError

FOLDER = "cifar-100-python"
_DOWNLOAD_TIMEOUT_S = 30


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and nothing else, so a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        is_array = module.split(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        )
        if not is_array and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def find_pickles(root: Path) -> Listing | None:
    if not ((root / "train").is_file() and (root / "test").is_file()):
        return None
    return Listing.of(_part(root / "train"), _part(root / "test"))


def _part(path: Path) -> Part:
    try:
        with path.open("rb") as stream:
            stored = _ArrayUnpickler(stream, encoding="latin1").load()
        images = stored["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Part.of_array(images, stored["fine_labels"], [path])
    except (pickle.UnpicklingError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a whole CIFAR-100 file: {error}") from None


def download(root: Path) -> Path:
    """The folder appears under `root` whole or not at all, however many processes ask for it."""
    from torchvision.datasets import CIFAR100

    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_S)
    try:
        with TemporaryDirectory() as scratch:
            CIFAR100(scratch, download=True)
            root.mkdir(parents=True, exist_ok=True)
            # A move between file systems is a copy, which a kill could cut short.
            with TemporaryDirectory(prefix=".partial-", dir=root) as beside:
                moved = Path(shutil.move(Path(scratch, FOLDER), beside))
                if not (root / FOLDER / "train").exists():
                    moved.rename(root / FOLDER)
        return root / FOLDER
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"data.root: no CIFAR-100 in {root}, and the download failed ({error}). Unpack {CIFAR100.url} "
            f"there, or put Hugging Face's train-*.parquet and test-*.parquet files there."
        ) from None
    finally:
        socket.setdefaulttimeout(previous_timeout)
