import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.images import load
from support.training import TINY_IMAGES, planned

import tal_study
from tal_study import InputError
from tal_study.data.splits import hold_out

PETS = ["cat", "dog", "guinea pig"]
SEARCH = TINY_IMAGES | {"data.root": "photos", "split": "validation"}


def seen(dataset, rows):
    return {image.tobytes() for image in dataset.read(rows)}


def test_noise_with_copies_scores_at_chance_on_validation():
    noise = np.random.RandomState(0).randint(0, 256, (4, 60, 8, 8, 3), np.uint8)
    for label, index, copy in np.ndindex(4, 60, 4):
        images.save(Path(f"photos/{label}/{index}-{copy}.png"), noise[label, index])
    stream = planned(SEARCH)[1]
    train, scored = np.concatenate(stream.train_rows), np.concatenate(stream.scored_rows)
    known, asked = (stream.dataset.read(rows).reshape(len(rows), -1).astype(float) for rows in (train, scored))
    nearest = np.argmin((known**2).sum(1) - 2 * asked @ known.T, axis=1)  # a perfect memoriser
    assert len(scored) == 4 * 5 * 4
    assert np.mean(stream.dataset.labels[train[nearest]] == stream.dataset.labels[scored]) < 0.5


def test_copies_in_other_classes_and_formats_stay_on_one_side_of_both_splits():
    for index in range(20):
        for name, suffix in (("a", "png"), ("b", "bmp")):
            images.save(Path(f"photos/{name}/{index}.{suffix}"), images.picture(0, index))
    stream = planned(SEARCH)[1]
    dataset = stream.dataset
    parts = np.concatenate(stream.train_rows), np.concatenate(stream.scored_rows), np.arange(dataset.train_count, 40)
    assert [len(seen(dataset, rows)) for rows in parts] == [14, 2, 4]
    assert len(set.union(*(seen(dataset, rows) for rows in parts))) == 20
    assert "copies of one in another class: 20" in dataset.notes[0]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1))
def test_no_image_is_ever_on_both_sides(rows):
    labels, originals = np.array(rows).T
    held = hold_out(labels, originals, 0.2)
    assert not set(originals[held]) & set(originals[~held])


def test_only_a_split_that_copies_moved_gets_another_fingerprint():
    images.split_folders(Path("photos"), ["a", "b"], train=10)
    assert planned(SEARCH)[1].fingerprint == load("photos").fingerprint
    for path in sorted(Path("photos/train/a").iterdir()):
        shutil.copy(path, path.with_name(f"again {path.name}"))
    trial, stream, _ = planned(SEARCH)
    assert trial.plan.code["validation"] == stream.fingerprint != load("photos").fingerprint
    assert planned(SEARCH | {"split": "test"})[1].fingerprint == load("photos").fingerprint


def test_digits_keep_the_fingerprint_and_validation_rows_that_stored_trials_have():
    stream = planned({"protocol": "digits", "split": "validation", "order_seed": "null"})[1]
    assert stream.fingerprint == "1a4b4a2d21cde647"
    rows = stream.dataset.rows_by_class[3]
    rows = rows[rows < stream.dataset.train_count]
    assert set(stream.scored_rows[3]) == set(rows[np.random.RandomState(3).permutation(len(rows))[:15]])


def test_a_class_of_one_image_and_its_copies_cannot_be_split():
    images.class_folders(Path("photos"), ["a"])
    for copy in range(5):
        images.save(Path(f"photos/b/{copy}.png"), images.picture(1, 0))
    with pytest.raises(InputError, match=r"two different images.*: b"):
        load("photos")


def test_copies_of_a_photo_are_never_split_between_training_and_test(tmp_path):
    for path in images.class_folders(tmp_path / "photos", PETS, 10):
        shutil.copy(path, path.with_name(f"Copy of {path.name}"))
    dataset = load("photos")
    pixels = [image.tobytes() for image in dataset.read(np.arange(60))]
    assert dataset.test_count == 12
    assert not set(pixels[: dataset.train_count]) & set(pixels[dataset.train_count :])


def test_copies_across_the_users_own_split_are_pointed_out(tmp_path):
    photos = images.split_folders(tmp_path / "photos", PETS)
    assert load(photos).notes == []
    shutil.copy(photos / "train/cat/0000.png", photos / "test/cat/again.png")
    (note,) = load(photos).notes
    assert "exact copies of training images: 1" in note and "again.png" in note


def test_a_split_that_copies_moved_is_not_reported_as_edited_code():
    images.split_folders(Path("photos"), ["a", "b"], train=10)
    for path in sorted(Path("photos/train/a").iterdir()):
        shutil.copy(path, path.with_name(f"again {path.name}"))
    for split in ("validation", "test"):
        tal_study.train(SEARCH | {"split": split}, "out", quiet=True)
    assert "code=" not in tal_study.report("out", sections=["main"], quiet=True).read_text()
