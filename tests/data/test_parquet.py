from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import images
from support.images import contents, load

from tal_study import InputError

LABELS = ["ant"] * 3 + ["bee"] * 3
CELLS = {
    "bytes": Path.read_bytes,
    "paths": str,
    "bare names": lambda path: path.name,
    "whole paths": lambda path: {"bytes": None, "path": str(path.resolve())},
    "some of each": lambda path: {"bytes": path.read_bytes() if "1" in path.name else None, "path": str(path)},
}


def write(path, /, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.fixture
def photos():
    return images.at("photos/ant/{1,2,3}.png", "photos/bee/{4,5,6}.png")


@pytest.mark.parametrize("kind", CELLS)
def test_rows_may_hold_images_or_their_paths(photos, kind):
    write("data/train-00000-of-00001.parquet", image=list(map(CELLS[kind], photos)), labels=LABELS)
    assert contents(load(".")) == contents(load("photos"))


def test_a_named_file_that_changes_or_goes_is_noticed(photos):
    write("train/0000.parquet", path=list(map(str, photos)), label=LABELS)
    before = load(".").fingerprint
    images.save(photos[0], images.picture(9, 9, side=9))
    assert load(".").fingerprint != before
    photos[0].unlink()
    with pytest.raises(InputError, match=r"row 0, with the path .*1\.png"):
        load(".")


@pytest.mark.parametrize("unlabelled", [{"label": [-1] * 6}, {"label": [None] * 6}, {}])
def test_a_test_split_without_labels_gives_way_to_validation(unlabelled):
    for split, first in (("train", 0), ("validation", 9)):
        part = images.labelled(["ant", "bee"], 2, first)
        images.parquet(Path(f"{split}-0.parquet"), part, ["ant", "bee"], ["image", "label"])
    write("test-0.parquet", image=[b"unread"] * 6, **unlabelled)
    assert load(".").notes == ["Training on train and scoring on validation. Not used: test (no labels)."]


@pytest.mark.parametrize(("labels", "message"), [([[0, 1]] * 6, "several values"), ([*LABELS[1:], None], "row 5")])
def test_rows_without_one_class_are_refused(photos, labels, message):
    write("train.parquet", image=list(map(str, photos)), labels=labels)
    with pytest.raises(InputError, match=message):
        load(".")
