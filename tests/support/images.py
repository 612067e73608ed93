"""Small data sets, written in each of the layouts that users have."""

import io
import json
import pickle
import re
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tal_study.data.cache import prepare
from tal_study.settings.config import RunConfig


def picture(label, index, side=8):
    """Noise around a colour of the class's own."""
    colour = np.random.RandomState(label).randint(40, 216, 3)
    noise = np.random.RandomState([label, index]).randint(-40, 40, (side, side, 3))
    return (colour + noise).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def labelled(names, per_class, first=0, side=8):
    return [(name, picture(label, first + i, side)) for label, name in enumerate(names) for i in range(per_class)]


def class_folders(root, names, per_class=6, first=0, side=8):
    images = labelled(names, per_class, first, side)
    return [save(root / name / f"{index:04}.png", pixels) for index, (name, pixels) in enumerate(images)]


def at(*patterns):
    """A different image at each path. A pattern's `{a,b}` stands for each of its words, as in a shell."""
    paths = []
    for pattern in patterns:
        choices = (piece.split(",") if index % 2 else [piece] for index, piece in enumerate(re.split("[{}]", pattern)))
        paths += [Path("".join(pieces)) for pieces in product(*choices)]
    return [save(path, picture(0, zlib.crc32(bytes(path))), format="PNG") for path in paths]


def split_folders(root, names, train=6, test=2, side=8, folders=("train", "test")):
    class_folders(root / folders[0], names, train, side=side)
    class_folders(root / folders[1], names, test, first=1000, side=side)
    return root


def parquet(path, images, names, columns):
    def encoded(pixels):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    table = pa.table([[encoded(p) for _, p in images], [names.index(name) for name, _ in images]], names=columns)
    described = {"info": {"features": {columns[1]: {"names": names}}}}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(described)}), path)


def cifar_pickle(path, images, names):
    data = np.stack([pixels.transpose(2, 0, 1).ravel() for _, pixels in images])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps({"data": data, "fine_labels": [names.index(name) for name, _ in images]}, 2))


def load(root, name="images", side=8):
    return prepare(RunConfig(data_name=name, data_root=str(Path(root).resolve()), image_size=side))


def contents(dataset):
    pixels = dataset.read(np.arange(len(dataset.labels)))
    return dataset.classes, dataset.train_count, dataset.labels.tolist(), pixels.tobytes()
