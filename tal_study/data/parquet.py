"""Data sets in the Parquet layout of Hugging Face."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tal_study.data.listing import TEST_NAMES, Listing, Part, in_label_order, visible
from tal_study.util.errors import InputError


def find_parquet(root: Path) -> Listing | None:
    for folder in (root, root / "data", root / "cifar100"):
        shards: dict[str, list[Path]] = {}
        for path in visible(folder) if folder.is_dir() else ():
            if path.suffix == ".parquet":
                shards.setdefault(re.split(r"[-_.]", path.name.lower())[0], []).append(path)
        if "train" in shards:
            train = _part(shards["train"])
            test = next((_part(shards[name]) for name in TEST_NAMES if name in shards), None)
            return Listing(train, test, in_label_order(train.labels))
    return None


def _part(shards: list[Path]) -> Part:
    expected = re.search(r"-of-(\d+)", shards[0].name)
    if expected and int(expected[1]) != len(shards):
        raise InputError(f"{shards[0]} is one of {int(expected[1])} shards, but {len(shards)} are present")
    labels, names = [], []
    for shard in shards:
        shard_labels = _labels(shard)
        labels += shard_labels
        names += [f"{shard}, row {row}" for row in range(len(shard_labels))]
    return Part(labels, names, lambda: _encoded_images(shards), shards)


def _column(shard: Path, *candidates: str) -> str:
    present = pq.read_schema(shard).names
    for name in candidates:
        if name in present:
            return name
    raise InputError(f"{shard} has no column {' or '.join(candidates)}; it has {', '.join(present)}")


def _labels(shard: Path) -> list[str]:
    try:
        column = _column(shard, "fine_label", "label")
        table = pq.ParquetFile(shard).read([column])
    except pa.ArrowInvalid as error:
        raise InputError(f"{shard} is not a whole Parquet file: {error}") from None
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names")
    labels = table[column].to_pylist()
    if None in labels or (names and not all(0 <= label < len(names) for label in labels)):
        raise InputError(f"{shard} has rows without a valid {column}")
    return [names[label] if names else str(label) for label in labels]


def _encoded_images(shards: list[Path]) -> Iterator[bytes]:
    for shard in shards:
        column = _column(shard, "img", "image")
        for batch in pq.ParquetFile(shard, buffer_size=2**20).iter_batches(256, columns=[column]):
            for image in batch[column].to_pylist():
                yield (image["bytes"] if isinstance(image, dict) else image) or b""
