import os
from pathlib import Path

import numpy as np
import pytest
from support import images
from support.images import load
from support.training import TINY_IMAGES, planned

import tal_study
from tal_study import InputError

PETS = ["cat", "dog", "guinea pig"]


@pytest.mark.parametrize("folders", [("train", "test"), ("Train", "VAL"), ("TRAIN", "Validation")])
def test_split_folders_in_any_letter_case(tmp_path, folders):
    dataset = load(images.split_folders(tmp_path, PETS, folders=folders))
    assert (dataset.classes, dataset.train_count, dataset.test_count, dataset.held_out) == (PETS, 18, 6, [])


def test_a_missing_test_split_is_made_once_stratified_and_recorded(tmp_path):
    images.class_folders(tmp_path / "photos", PETS, 10)
    dataset = load("photos")
    assert np.bincount(dataset.labels[dataset.train_count :]).tolist() == [2, 2, 2]
    trials = [tal_study.train(TINY_IMAGES | {"data.root": "photos", "seed": n}, "out", quiet=True) for n in (0, 1)]
    assert [trial.status for trial in trials] == ["done", "done"]
    (record,) = Path("out/datasets").iterdir()
    assert all(name in record.read_text() for name in dataset.held_out)


@pytest.mark.parametrize("photos", [".", "photos"])
def test_what_a_study_writes_beside_the_photos_does_not_become_a_class(photos):
    images.class_folders(Path(photos), PETS)
    settings = TINY_IMAGES | {"data.root": "."}
    first = tal_study.train(settings, "runs/mine", quiet=True)
    for report in ("runs/mine/report", "figures"):
        tal_study.report("runs/mine", out=report, sections=("tasks",), quiet=True)
    images.class_folders(Path("venv"), ["matplotlib"])
    Path("venv/pyvenv.cfg").touch()
    assert planned(settings)[0].id == first.id


def test_linked_folders_are_followed_but_never_in_a_circle(tmp_path):
    images.class_folders(tmp_path / "photos", ["cats", "dogs"], 4)
    images.class_folders(tmp_path / "more", ["a"], 3, first=50)
    Path("photos/cats/more").symlink_to(tmp_path / "more/a")
    Path("more/a/back").symlink_to(tmp_path / "photos/cats")
    Path("photos/dogs/all").symlink_to(tmp_path / "photos")
    assert np.bincount(load("photos").labels).tolist() == [7, 4]


def found(*patterns):
    images.at(*(f"d/{pattern}" for pattern in patterns))
    dataset = load("d")
    return dataset.classes, dataset.train_count, dataset.test_count, " ".join(dataset.notes)


SIX = "{ant,bee}/{1,2,3}.png"


@pytest.mark.parametrize(
    "splits", ["{Training,Test}", "{seg_train/seg_train,seg_test/seg_test}", "a/a/{trainSet,val2017}/images"]
)
def test_split_folders_are_known_by_a_word_of_their_name_and_may_be_wrapped(splits):
    assert found(f"{splits}/{SIX}") == (["ant", "bee"], 6, 6, "")


@pytest.mark.parametrize(
    ("patterns", "named"),
    [
        (["{first,second}/" + SIX], "first may be no class"),
        (["a/{ant,bee}/{1,2}.png", "b/{bee,cow}/{3,4}.png"], "a may be no class"),
        (["{train,test}/{x,y}/" + SIX], "x may be no class"),
        (["{ant,bee}/{train,test}/{1,2}.png"], "ant may be no class"),
        ([SIX, "again/" + SIX], "again may be no class"),
        (["{part-0,part-1}/{1,2}.png"], "part-0, part-1 may be"),
        (["{Training,Testing}/{1,2}.png"], "Testing, Training may be"),
        ([SIX, "test/{1,2}.png"], "test may be"),
        (["{images,masks}/{1,2}.png"], "images may be"),
        (["{bus,car,train/steam,train/diesel}/{1,2}.png"], "or a class beside bus, car"),
        (["{train_1,train_2,test}/" + SIX], "any of train_1, train_2"),
    ],
)
def test_folders_that_may_not_be_classes_are_refused_by_name(patterns, named):
    with pytest.raises(InputError, match=named):
        found(*patterns)


@pytest.mark.parametrize("names", ["bus,car,train", "bullet_train,test_tube", "invalid,valid", "class0,class1", "0,1"])
def test_a_class_may_resemble_a_split_or_a_shard(names):
    assert found("{" + names + "}/{1,2}.png")[0] == names.split(",")


def test_any_name_is_a_class_inside_a_split():
    assert found("{train,test}/{test,train,val}/1.png")[0] == ["test", "train", "val"]


def test_the_folders_inside_a_class_are_pooled():
    classes, train, test, notes = found("ant/{day1,day2}/{1,2}.png", "bee/day3/{1,2}.png")
    assert (classes, train + test) == (["ant", "bee"], 6) and "pooled" in notes


@pytest.mark.parametrize("suffix", ["", ".jpe", ".jp2", ".dat", ".2"])
def test_an_image_is_known_by_its_content_whatever_its_suffix(suffix):
    assert found(SIX, "elk/{1,2}" + suffix)[0] == ["ant", "bee", "elk"]


def test_a_folder_that_gives_no_class_is_named_and_the_note_stays_current():
    assert found(SIX)[3] == ""
    for path in ("d/scans/1.dcm", "d/.git/HEAD", "d/elk/pyvenv.cfg"):
        Path(path).parent.mkdir()
        Path(path).write_text("no image")
    assert found(".22/1.png", "elk/1.png", "loose.png")[3].endswith(": elk/, scans/, .22/, loose.png")


@pytest.mark.parametrize("link", ["d/elk", "d/ant/more"])
def test_a_link_to_a_missing_disk_is_refused(link):
    images.at(f"d/{SIX}")
    Path(link).symlink_to("/not/mounted")
    with pytest.raises(InputError, match=link):
        load("d")


def test_images_are_found_beside_annotations_but_a_lone_class_is_not_entered():
    Path("d/parts").mkdir(parents=True)
    assert found(f"images/{SIX}")[0] == ["ant", "bee"]
    Path("d/images").rename("d/insects")
    with pytest.raises(InputError, match=r"only .*insects holds images"):
        load("d")


@pytest.mark.parametrize(
    ("others", "scored", "note"),
    [
        (["val/{ant,bee}/1.png", "test/" + SIX], 6, "scoring on test. Not used: val."),
        (["val/{ant,bee}/1.png", "test/images/{1,2,3}.png"], 2, "scoring on val. Not used: test (no labels)."),
        (["test/{1,2,3}.png"], 2, "Training on train. Not used: test (no labels)."),
    ],
)
def test_the_first_test_split_with_labels_is_scored_and_named(others, scored, note):
    _, _, test, notes = found(f"train/{SIX}", *others)
    assert test == scored and notes.endswith(note)


def test_names_that_are_no_text_reach_the_study_folder():
    latin = os.fsdecode(b"caf\xe9")
    images.at(f"d/{{{latin},#1,a.png}}/{{{latin},new\nline, ,-x}}.png")
    trial = tal_study.train(TINY_IMAGES | {"data.root": "d"}, "out", quiet=True)
    assert (trial.status, load("d").classes) == ("done", ["#1", "a.png", "caf\\xe9"])
