"""Find a named data set under `data.root`, in whichever layout it has."""

from importlib import resources
from pathlib import Path

import numpy as np

from tal_study.data.dataset import Dataset
from tal_study.data.layouts import cifar, walk
from tal_study.data.layouts.find import find_described, find_layout
from tal_study.data.listing import Listing, Part
from tal_study.util.errors import InputError

_IMAGENET_STATISTICS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CHANNEL_STATISTICS = {
    "digits": ((0.305,) * 3, (0.376,) * 3),
    "cifar100": ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    "food101": ((0.5071, 0.4867, 0.4409), (0.2009, 0.1984, 0.2023)),
    "imagenet100": _IMAGENET_STATISTICS,
    "images": _IMAGENET_STATISTICS,
}
# What the data set's own folder may be called, without punctuation, when `data.root` is its parent.
_FOLDER_NAMES = {
    "cifar100": ("cifar100python", "cifar100"),
    "food101": ("food101",),
    "imagenet100": ("imagenet100", "imagenetsubset", "imagenet", "imagenet1k", "ilsvrc2012"),
    "images": (),
}


def shipped_classes(name: str) -> list[str]:
    return (resources.files("tal_study.data") / "classes" / f"{name}.txt").read_text().split()


def is_the_published_set(name: str, dataset: Dataset) -> bool:
    """Whether the classes and the numbers of images are those that published figures refer to."""
    counts = (dataset.train_count, dataset.test_count)
    if name == "imagenet100":
        # ImageNet has 732 to 1,300 training images per class.
        return dataset.classes == shipped_classes(name) and counts[0] > 120_000 and counts[1] == 5000
    is_named = not dataset.classes[0].isdecimal()
    return is_named and counts == {"cifar100": (50_000, 10_000), "food101": (75_750, 25_250)}[name]


def list_images(name: str, root: Path) -> Listing:
    if name == "digits":
        return _digits()
    listing = _search(name, root)
    if listing is None and name == "cifar100":
        listing = cifar.find_pickles(cifar.download(root))
    if listing is None:
        problem = "holds no data set" if root.is_dir() else "is not a folder"
        raise InputError(
            f"data.root: {root} {problem}. For {name}, expected two or more class folders, train/ and test/ "
            "with class folders, train.txt with `path label` lines, metadata.csv or train-*.parquet."
        )
    if name != "images" and listing.unlabelled and not listing.test:
        raise InputError(
            f"data.root: {name} is scored on its own test split, but {listing.unlabelled[0]} in {root} has no labels. "
            "Sort its images into class folders."
        )
    if name == "cifar100":
        _name_cifar_classes(listing, root)
    elif name == "imagenet100":
        _pick_imagenet_classes(listing)
    elif name == "food101" and not listing.renamed and listing.classes[0].isdecimal():
        listing.notes.append("These Food-101 classes have no names, so their order may not be the paper's.")
    return listing


def _search(name: str, root: Path) -> Listing | None:
    if not root.is_dir():
        return None
    children = {"".join(filter(str.isalnum, path.name.lower())): path for path in walk.subfolders(root)}
    named = [children[folder] for folder in _FOLDER_NAMES[name] if folder in children]
    if name == "cifar100":
        # A folder of other data sets, such as ~/data, must not be taken for CIFAR-100's class folders.
        folders = (*named, root, *(children.values() if len(children) == 1 else ()))
        found = (find_layout(folder) if _has_cifar_folders(folder) else find_described(folder) for folder in folders)
    else:
        preferred = shipped_classes(name) if name == "imagenet100" else []
        found = (find_layout(folder, preferred) for folder in (*named, root))
    return next(filter(None, found), None)


def _has_cifar_folders(folder: Path) -> bool:
    return any(path.name.lower() in ("train", "aquarium_fish", "99") for path in walk.subfolders(folder))


def _digits() -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    part = Part.of_array(np.round(digits.images * 255 / 16).astype(np.uint8), digits.target, [])
    return Listing.of(part, None)


def _name_cifar_classes(listing: Listing, root: Path) -> None:
    # Label order is alphabetical order, so position identifies a class however a copy spells it.
    names = shipped_classes("cifar100")
    if len(listing.classes) != len(names):
        raise InputError(
            f"data.root: {root} holds {len(listing.classes)} classes, not CIFAR-100's 100. "
            "For other images, use protocol=images."
        )
    if set(listing.renamed.values()) == set(names):
        listing.classes.sort(key=listing.renamed.__getitem__)
    listing.renamed = dict(zip(listing.classes, names, strict=True))


def _pick_imagenet_classes(listing: Listing) -> None:
    wanted = shipped_classes("imagenet100")
    present = {listing.renamed.get(label, label): label for label in listing.classes}
    # The authors' own lists name a class by its position among ImageNet's 1,000.
    positions = [str(position) for position in np.random.RandomState(1993).permutation(1000)[:100]]
    for keys in (wanted, positions):
        if present.keys() >= set(keys):
            listing.classes = [present[key] for key in keys]
            listing.renamed = dict(zip(listing.classes, wanted, strict=True))
            return
    shared = len(present.keys() & set(wanted))
    if len(present) > len(wanted):
        raise InputError(f"data.root: of its {len(present)} classes, only {shared} are among the paper's 100")
    listing.notes.append(
        f"This is not the paper's ImageNet-100: it shares {shared} of its {len(present)} classes with it. "
        "No published figure will be set beside these results."
    )
