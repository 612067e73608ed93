"""Label files and folders of images, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

from PIL import UnidentifiedImageError
from torch import Tensor

from tal_study.data.layouts.walk import images_below
from tal_study.prediction.model import Model
from tal_study.training.extract import batch_size_for
from tal_study.util.errors import InputError
from tal_study.util.machine import available_cpus


def image_files(places: list[Path]) -> Iterator[Path]:
    """Folders are walked as they are needed, but a place with nothing in it is refused at once."""
    walks: list[Iterable[Path]] = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place}: no such file or folder")
        walk = images_below(place) if place.is_dir() else iter([place])
        if (first := next(walk, None)) is None:
            raise InputError(f"{place} holds no image")
        walks.append(chain([first], walk))
    return chain.from_iterable(walks)


def labelled(model: Model, paths: Iterator[Path], on_unreadable: Callable[[str], None]) -> Iterator[tuple[Path, str]]:
    def read(path: Path) -> Tensor | str:
        try:
            return model.preprocess(path)
        except UnidentifiedImageError:
            return f"{path}: not an image that Pillow can read"
        except Exception as error:  # Pillow's decoders raise many kinds
            return f"{path}: {getattr(error, 'strerror', None) or error}"

    size, full_size = 1, batch_size_for(model.config, next(model.parameters()).device)
    with ThreadPoolExecutor(available_cpus()) as pool:
        # Tiny images spend their time holding the GIL.
        read_all = pool.map if model.config.stored_size > 32 else map
        while batch := list(islice(paths, size)):
            images = list(zip(batch, read_all(read, batch), strict=True))
            for _, problem in images:
                if isinstance(problem, str):
                    on_unreadable(problem)
            good = [(path, image) for path, image in images if isinstance(image, Tensor)]
            yield from zip((path for path, _ in good), model.names([image for _, image in good]), strict=True)
            size = min(4 * size, full_size)  # the first line comes at once
