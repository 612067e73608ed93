import hashlib
import os
import pickle
import shutil
import threading
import urllib.request
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from support import images
from support.images import contents, load
from support.training import planned

from tal_study import InputError
from tal_study.data.sources import shipped_classes

CIFAR, WNIDS = shipped_classes("cifar100"), shipped_classes("imagenet100")


def test_cifar_is_the_same_in_every_layout_named_directly_or_by_its_parent(tmp_path):
    train, test = images.labelled(CIFAR, 2, side=32), images.labelled(CIFAR, 1, first=1000, side=32)
    for split, part in (("train", train), ("test", test)):
        images.cifar_pickle(tmp_path / "a" / "cifar-100-python" / split, part, CIFAR)
        images.parquet(
            tmp_path / "b" / "cifar100" / f"{split}-00000-of-00001.parquet", part, CIFAR, ["img", "fine_label"]
        )
    images.split_folders(tmp_path / "c" / "CIFAR-100", CIFAR, 2, 1, side=32)
    roots = ["a", "a/cifar-100-python", "b", "b/cifar100", "c", "c/CIFAR-100"]
    found = [contents(load(root, "cifar100", 32)) for root in roots]
    assert found == found[:1] * 6
    assert found[0][:2] == (CIFAR, 200)
    _, stream, _ = planned({"protocol": "cifar100-10", "data.root": "a"})
    assert stream.class_order[:5] == [68, 56, 78, 8, 23]
    assert stream.sizes == [10] * 10


def test_absent_cifar_offline_says_what_to_put_where(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("Network is unreachable")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    with pytest.raises(InputError, match=r"no CIFAR-100 in .*empty.*cifar-100-python\.tar\.gz"):
        load("empty", "cifar100")
    assert not (tmp_path / "empty").exists()


def test_absent_cifar_is_downloaded_through_torchvision_once(tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR100

    def md5(path):
        return hashlib.md5(Path(path).read_bytes()).hexdigest()

    served = tmp_path / "served" / "cifar-100-python"
    for split, first in (("train", 0), ("test", 1000)):
        images.cifar_pickle(served / split, images.labelled(CIFAR, 1, first, side=32), CIFAR)
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, md5(served / split)]])
    (served / "meta").write_bytes(pickle.dumps({"fine_label_names": CIFAR}))
    monkeypatch.setitem(CIFAR100.meta, "md5", md5(served / "meta"))
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5(shutil.make_archive(served, "gztar", served.parent, served.name)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{server.server_port}/{CIFAR100.filename}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        downloaded = contents(load("new/data", "cifar100", 32))
        server.shutdown()
    assert downloaded == contents(load(served, "cifar100", 32)) == contents(load("new/data", "cifar100", 32))
    assert [path.name for path in Path("new/data").iterdir()] == ["cifar-100-python"]


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for split in ("train", "test"):
        (tmp_path / split).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="not a whole CIFAR-100 file"):
        load(tmp_path, "cifar100")
    assert not (tmp_path / "ran").exists()


def test_food_is_the_same_from_lists_parquet_and_folders(tmp_path):
    names = ["apple_pie", "cheese_plate", "cheesecake"]
    (tmp_path / "a" / "food-101" / "meta").mkdir(parents=True)
    for split, hub_split, part in (
        ("train", "train", images.labelled(names, 3)),
        ("test", "validation", images.labelled(names, 1, 1000)),
    ):
        for index, (name, pixels) in enumerate(part):
            images.save(tmp_path / "a" / "food-101" / "images" / name / f"{split}{index}.jpg", pixels, format="PNG")
        lines = (f"{name}/{split}{index}\n" for index, (name, _) in enumerate(part))
        (tmp_path / "a" / "food-101" / "meta" / f"{split}.txt").write_text("".join(lines))
        hub_order = ["apple_pie", "cheesecake", "cheese_plate"]
        images.parquet(tmp_path / "b" / "data" / f"{hub_split}-00000.parquet", part, hub_order, ["image", "label"])
    images.split_folders(tmp_path / "c", names, 3, 1)
    assert contents(load("a", "food101")) == contents(load("b", "food101")) == contents(load("c", "food101"))
    assert load("b", "food101").classes == names


def test_the_papers_imagenet_classes_are_picked_in_order_from_folders_and_lists(tmp_path):
    root = images.split_folders(tmp_path / "all", [*WNIDS, "n00000001", "n99999999"], 1, 1, folders=("train", "val"))
    (root / "train" / "n00000001" / "broken.JPEG").write_text("never opened")
    images.split_folders(tmp_path / "only", WNIDS, 1, 1, folders=("train", "val"))
    (tmp_path / "lists").mkdir()
    for split in ("train", "val"):
        paths = sorted((tmp_path / "only" / split).glob("*/*"), key=lambda path: path.name)
        (tmp_path / "lists" / f"{split}.txt").write_text("".join(f"{path} {n}\n" for n, path in enumerate(paths)))
    for dataset in (load(name, "imagenet100") for name in ("all", "only", "lists")):
        assert (dataset.classes, dataset.notes) == (WNIDS, [])
        assert np.array_equal(dataset.read(dataset.rows_by_class[7])[0], images.picture(7, 0))


def test_another_imagenet_100_is_called_so_and_gets_no_published_figures(tmp_path):
    images.split_folders(tmp_path / "data", [*WNIDS[:8], *(f"n{n:08}" for n in range(92))], 1, 1)
    trial, _, planner = planned({"protocol": "imagenet100-10", "data.root": "data"})
    assert "shares 8 of its 100 classes" in planner.notes()[0]
    assert trial.plan.paper_protocol is None


def test_a_benchmark_is_never_scored_on_a_split_made_for_it():
    images.at("data/train/{n1,n2}/{1,2,3}.JPEG", "data/val/{1,2}.JPEG")
    with pytest.raises(InputError, match=r"val in .* has no labels"):
        load("data", "imagenet100")


def test_the_real_cifar_100_is_whole_and_counts_as_the_papers(reference_material):
    trial, stream, _ = planned({"protocol": "cifar100-10", "data.root": reference_material / "data"})
    assert stream.dataset.read(np.arange(50_000)).sum(dtype=np.int64) == 18_729_378_732
    assert trial.plan.paper_protocol == "cifar100-10"
    changed, _, _ = planned({"protocol": "cifar100-10", "data.root": reference_material / "data", "epochs": 5})
    assert changed.plan.paper_protocol is None
