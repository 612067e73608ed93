"""What the name of a folder, a file or a column says about it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tal_study.util.errors import InputError
from tal_study.util.wording import capped

# In order of preference.
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    "test": "test",
    **dict.fromkeys(("val", "validation", "valid", "eval"), "val"),
    "testing": "test",
}
NAME_THE_CLASSES = (
    "Name the folder that holds the class folders, or label each image in a train.csv with the columns path and label."
)
_PLAIN_WORDS = "set|data|dataset|list|labels?|images?|imgs?|files|split|annotations"
_SHARD = re.compile(r"(part|shard|batch|chunk|fold|split|images?|imgs?|data)[-_. ]?\d+")
_LABEL = re.compile(r"(label|class|target|category)[\w ]*")
_PATH = re.compile(r"(img|image|file|photo)?[_ ]?(file|file_?name|name|path|id)?")


def split_of(name: str, strict: bool = False) -> str | None:
    """Train, test or val, for a name such as Training, testSet, val2017 and, unless `strict`, seg_train."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = [re.sub(f"({_PLAIN_WORDS})$", "", word) for word in re.findall(r"[^\W\d_]+", spaced)]
    found = {SPLITS.get(word) for word in words if word in SPLITS or (strict and word)}
    return found.pop() if len(found) == 1 else None


def is_container(name: str) -> bool:
    return name.lower() in ("images", "imgs", "img", "image", "jpegimages", "data")


def refuse_false_classes(where: Path, names: Collection[str], within_split: bool) -> None:
    """Folders with such names are far more often a way to store images than their classes."""
    shards = [name for name in names if _SHARD.fullmatch(name.lower())]
    splits = [name for name in names if split_of(name, strict=True)]
    # A train is also a vehicle, and "valid" a verdict.
    named_splits = len(splits) > 1 or any(name.lower().startswith(("test", "validation")) for name in splits)
    suspects = [name for name in names if is_container(name) and name.lower() != "data"]
    suspects += shards * (len(shards) > 1) + splits * (named_splits and not within_split)
    if suspects:
        raise InputError(
            f"data.root: in {where}, {', '.join(capped(suspects, 5))} may be a split or a part of the images, and "
            f"no class. {NAME_THE_CLASSES}"
        )


def is_label_column(name: str) -> bool:
    return name == "fine_label" or bool(_LABEL.fullmatch(name))


def is_path_column(name: str) -> bool:
    return bool(name and _PATH.fullmatch(name))


def label_column(where: Path, columns: Sequence[str]) -> int | None:
    """`columns` are in lower case."""
    exact = [name for name in ("label", "labels", "fine_label") if name in columns][:1]
    named = [name for name in columns if name in exact or (not exact and is_label_column(name))]
    if len(named) > 1:
        raise InputError(f"{where}: any of {', '.join(named)} could be the label; name that column label")
    return columns.index(named[0]) if named else None
