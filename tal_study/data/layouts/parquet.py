"""Data sets in the Parquet layout of Hugging Face."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tal_study.data.layouts import walk
from tal_study.data.layouts.locate import locate
from tal_study.data.layouts.names import is_path_column, label_column, split_of
from tal_study.data.layouts.pairing import pair_splits
from tal_study.data.listing import Content, Listing, Part
from tal_study.util.errors import InputError


def find_parquet(root: Path) -> Listing | None:
    for folder in filter(Path.is_dir, (root, root / "data", root / "cifar100")):
        shards = defaultdict(list)
        for path in walk.files(folder, (".parquet",)):
            first_word = re.split(r"[-_.]", path.name.lower())[0]
            shards[first_word if split_of(first_word) else re.sub(r"[-_]\d+.*", "", path.stem)].append(path)
        for split in (path for path in walk.subfolders(folder) if split_of(path.name) and path.name not in shards):
            if inside := [path for path in walk.files(split, (".parquet",)) if path.stem != "metadata"]:
                shards[split.name] = inside
        if listing := pair_splits(folder, shards, lambda name: _part(shards[name], root, name)):  # noqa: B023
            return listing
    return None


@contextmanager
def _opened(shard: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Arrow cannot open a path that is not UTF-8.
        with shard.open("rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=2**20)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{shard} is not a whole Parquet file: {error}") from None


def _part(shards: list[Path], root: Path, split: str) -> Part:
    expected = re.search(r"-of-(\d+)", shards[0].name)
    if expected and int(expected[1]) != len(shards):
        raise InputError(f"{shards[0]} is one of {int(expected[1])} shards, but {len(shards)} are present")
    by_shard = {shard: _labels(shard) for shard in shards}
    if all(label is None for labels in by_shard.values() for label in labels):
        return Part.of_files([])
    labels: list[str] = []
    names: list[str] = []
    paths: dict[int, str] = {}
    for shard, own in by_shard.items():
        if None in own:
            raise InputError(f"{shard}, row {own.index(None)}: has no valid label")
        paths |= {len(labels) + row: path for row, path in _paths(shard).items()}
        labels += map(str, own)
        names += [f"{shard}, row {row}" for row in range(len(own))]
    files = dict(zip(paths, locate(list(paths.values()), root, split_of(split)), strict=True))
    for row, path in files.items():
        names[row] += f", with the path {path}"
    return Part(labels, names, lambda: _contents(shards, files), [*shards, *files.values()])


def _labels(shard: Path) -> list[str | None]:
    with _opened(shard) as file:
        columns = file.schema_arrow.names
        lowered = [name.lower() for name in columns]
        index = lowered.index("fine_label") if "fine_label" in lowered else label_column(shard, lowered)
        if index is None:
            return [None] * file.metadata.num_rows
        column, table = columns[index], file.read([columns[index]])
    if pa.types.is_nested(table[column].type):
        raise InputError(f"{shard}: each row of {column} holds several values, and an image needs one class")
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    names = dict(enumerate(described.get("info", {}).get("features", {}).get(column, {}).get("names") or ()))
    labels = table[column].to_pylist()
    # NaN is how pandas writes a missing number.
    return [
        names.get(label) if names else None if label in (None, "") or label != label else str(label) for label in labels
    ]


def _image_column(shard: Path, file: pq.ParquetFile) -> pa.Field:
    columns = file.schema_arrow.names
    named = [name for name in ("img", "image") if name in columns][:1]
    named = named or [name for name in columns if is_path_column(name.lower()) and not name.lower().endswith("id")]
    if len(named) != 1:
        raise InputError(f"{shard} needs one column named image, of images or paths; it has {', '.join(columns)}")
    return file.schema_arrow.field(named[0])


def _paths(shard: Path) -> dict[int, str]:
    """The rows that name a file instead of holding it."""
    with _opened(shard) as file:
        column = _image_column(shard, file)
        if _is_embedded(file, column.name):
            return {}
        cells = enumerate(map(_held, _cells(file, column.name)))
        return {row: cell for row, cell in cells if isinstance(cell, str)}


def _is_embedded(file: pq.ParquetFile, column: str) -> bool:
    """Whether the footer shows that every row has its bytes, which saves reading them."""
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    found = [chunk.statistics for chunk in chunks if chunk.path_in_schema == f"{column}.bytes"]
    is_binary = pa.types.is_binary(file.schema_arrow.field(column).type)
    return is_binary or (bool(found) and all(s is not None and s.has_null_count and not s.null_count for s in found))


def _cells(file: pq.ParquetFile, column: str) -> Iterator[object]:
    for batch in file.iter_batches(256, columns=[column]):
        yield from batch[column].to_pylist()


def _held(cell: object) -> bytes | str:
    held = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
    return held if held and isinstance(held, bytes | str) else b""


def _contents(shards: list[Path], files: dict[int, Path]) -> Iterator[Content]:
    row = 0
    for shard in shards:
        with _opened(shard) as file:
            for held in map(_held, _cells(file, _image_column(shard, file).name)):
                yield held if isinstance(held, bytes) else files.get(row, b"")
                row += 1
