import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.training import TINY_IMAGES, planned

import tal_study
from tal_study import InputError
from tal_study.data.cache import prepare, reopen
from tal_study.data.stream import task_sizes
from tal_study.settings.config import RunConfig

SETTINGS = TINY_IMAGES | {"data.root": "photos"}


@pytest.fixture
def photos(tmp_path):
    return images.split_folders(tmp_path / "photos", list("abcd"), train=7)


@pytest.mark.parametrize("name", ["images.u8", "labels.npy", "meta.json"])
def test_a_damaged_cache_is_rebuilt_for_a_plan_and_for_a_trial(photos, name):
    config = RunConfig(data_root=str(photos), image_size=8)
    dataset = prepare(config)
    whole, path = images.contents(dataset), dataset.folder / name
    for again in (lambda: prepare(config), lambda: reopen(config, dataset.fingerprint)):
        path.write_bytes(bytes(path.stat().st_size))
        assert images.contents(again()) == whole


def test_data_in_use_is_still_found_by_its_fingerprint_after_its_source_changed(photos, monkeypatch):
    monkeypatch.setenv("TAL_STUDY_CACHE", "cache")
    config = RunConfig(data_root=str(photos), image_size=8)
    planned_on = prepare(config)
    images.save(photos / "train" / "a" / "0000.png", images.picture(9, 9))
    assert prepare(config).fingerprint != planned_on.fingerprint
    found = reopen(RunConfig(data_root="/not/mounted", image_size=8), planned_on.fingerprint)
    assert np.array_equal(found.read(np.array([0]))[0], images.picture(0, 0))


def test_changed_data_is_decoded_again_and_never_pooled_but_moved_data_is_the_same(photos):
    before = tal_study.train(SETTINGS, "out", quiet=True)
    shutil.copytree(photos, "elsewhere")
    assert planned(SETTINGS | {"data.root": "elsewhere"})[0].id == before.id
    images.save(photos / "train" / "a" / "0000.png", images.picture(9, 9))
    assert tal_study.train(SETTINGS, "out", quiet=True).id != before.id
    cells = tal_study.load("out").cells
    assert set(cells["n"]) == {1}
    assert cells["variant"].nunique() == 2


def test_a_class_smaller_than_its_quota_is_kept_whole(photos):
    _, stream, _ = planned(SETTINGS | {"memory.per_class": 20})
    assert stream.task(1).counts == (7, 7, 7, 7)


def test_a_quota_that_rounds_to_zero_is_refused(photos):
    with pytest.raises(InputError, match=r"memory\.total: 3"):
        planned(SETTINGS | {"memory.total": 3})


def test_validation_images_are_a_stratified_tenth_kept_out_of_training():
    _, stream, _ = planned({"protocol": "digits", "split": "validation"})
    for train, scored in zip(stream.train_rows, stream.scored_rows, strict=True):
        assert not set(train) & set(scored)
        assert len(scored) == round((len(train) + len(scored)) / 10)
        assert scored.max() < stream.dataset.train_count


def test_order_seed_can_follow_the_seed():
    orders = [planned({"protocol": "digits", "order_seed": "seed", "seed": n})[1].class_order for n in (1, 2)]
    assert orders == [np.random.RandomState(n).permutation(10).tolist() for n in (1, 2)]


@given(st.integers(1, 200), st.integers(1, 200))
def test_there_are_exactly_the_tasks_asked_for(tasks, extra):
    sizes = task_sizes(tasks + extra, tasks)
    assert (len(sizes), sum(sizes)) == (tasks, tasks + extra)
    assert set(sizes[1:]) <= {(tasks + extra) // tasks}


def test_known_and_unequal_splits():
    assert task_sizes(101, 10) == [11] + [10] * 9
    assert task_sizes(101, 20) == [6] + [5] * 19
    assert task_sizes(10, (5, 3, 2)) == [5, 3, 2]
    with pytest.raises(InputError, match="add up to 9"):
        task_sizes(10, (5, 4))


def test_the_cache_is_outside_the_data_folder(photos):
    before = sorted(Path(photos).rglob("*"))
    planned(SETTINGS)
    assert sorted(Path(photos).rglob("*")) == before
