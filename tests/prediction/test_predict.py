import csv
import io
import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import images
from support.commands import REPOSITORY
from support.training import planned

import tal_study
from tal_study import InputError
from tal_study.cli import main
from tal_study.storage.stored_trial import StoredTrial
from tal_study.trials.plugins import BUILT_IN

DIGITS = {"protocol": "digits", "data.classes": 3, "tasks": 3, "epochs": 1}


def predict(capsys, *words, status=0):
    capsys.readouterr()
    assert main(["predict", *map(str, words)]) == status
    printed = capsys.readouterr()
    return list(csv.reader(io.StringIO(printed.out))), printed.err


def write_scored_digits(trial):
    stream = planned({"protocol": "digits", **{key: trial.settings[key] for key in ("data.classes", "tasks")}})[1]
    for name, rows in zip(trial.plan.class_names, stream.scored_rows, strict=True):
        for index, pixels in enumerate(stream.read(rows)):
            images.save(Path("test", name, f"{index}.png"), pixels)


def assert_reproduces(capsys, trial, folder="test"):
    stored = trial.tasks[-1]["per_class"]
    for classifier in ("head", "nme") if "nme_correct" in stored else ("head",):
        (header, *rows), _ = predict(capsys, trial.path, folder, "--classifier", classifier)
        assert header == ["path", "label"]
        correct = Counter(label for path, label in rows if Path(path).parent.name == label)
        predicted = Counter(label for _, label in rows)
        assert [correct[name] for name in trial.plan.class_names] == stored[f"{classifier}_correct"]
        assert [predicted[name] for name in trial.plan.class_names] == stored[f"{classifier}_predicted"]


@pytest.mark.parametrize("method", BUILT_IN["method"])
def test_it_reproduces_the_last_score_of_every_method(capsys, method):
    trial = tal_study.train(DIGITS | {"method": method}, "out", quiet=True)
    write_scored_digits(trial)
    assert_reproduces(capsys, trial)


def test_it_reproduces_a_trial_that_0_2_stored(capsys):
    trial = StoredTrial(REPOSITORY / "tests/stored_by_0_2/trials/b6ae0a31fd51b499")
    write_scored_digits(trial)
    assert_reproduces(capsys, trial)


@pytest.mark.parametrize("train", ["none", "last"])
def test_a_pretrained_model_needs_neither_the_cache_nor_the_data(capsys, local_model, train, monkeypatch):
    images.split_folders(Path("photos"), ["cat", "crème, brûlée", "-1"], test=3, side=40)
    settings = {"protocol": "images-frozen", "data.root": "photos", "image_size": 32, "epochs": 3, "timm.train": train}
    trial = tal_study.train(settings | {"timm.model": local_model()}, "out", quiet=True)
    shutil.rmtree("photos/train")
    monkeypatch.setenv("TAL_STUDY_CACHE", "elsewhere")
    assert_reproduces(capsys, trial, "photos/test")

    model, path = tal_study.load_model(trial.path), next(Path("photos/test/cat").iterdir())
    assert (model.training, model.classes) == (False, trial.plan.class_names)
    forms = [path, str(path), path.read_bytes(), Image.open(path), np.asarray(Image.open(path))]
    batch = torch.stack([model.preprocess(form) for form in forms])
    assert (batch == batch[0]).all()
    assert model.predict(forms) == [model.classes[model(batch)[0].argmax()]] * 5
    assert torch.equal(pickle.loads(pickle.dumps(model))(batch), model(batch))


def test_bad_input_is_named_and_the_rest_is_labelled(capsys):
    images.split_folders(Path("photos"), ["=cmd()", "b"])
    settings = {
        "protocol": "images",
        "data.root": "photos",
        "backbone": "resnet8",
        "image_size": 8,
        "method": "finetune",
    }
    trial = tal_study.train(settings | {"epochs": 10, "tasks": 1, "augment": []}, "out", quiet=True)
    Path("broken.png").write_text("not a picture")
    shutil.copy(next(Path("photos/test/=cmd()").iterdir()), "=1.png")
    rows, errors = predict(capsys, trial.path, "broken.png", "=1.png", status=1)
    assert rows[1:] == [["./=1.png", "'=cmd()"]]
    assert "broken.png: not an image" in errors
    Path("empty").mkdir()
    assert "holds no image" in predict(capsys, trial.path, "empty", status=2)[1]
    assert "no such file" in predict(capsys, trial.path, "absent.png", status=2)[1]
    assert str(trial.id) in predict(capsys, "out", "=1.png", status=2)[1]
    assert "has no memory" in predict(capsys, trial.path, "=1.png", "--classifier", "nme", status=2)[1]


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


OWN = """
from pathlib import Path
from tal_study.methods.replay import Replay
Path("ran").touch()
class Own(Replay):
    pass
"""


def test_it_runs_nothing_that_the_folder_holds(monkeypatch):
    trial = tal_study.train(DIGITS | {"method": "replay", "loss": "ce"}, "out", quiet=True)
    plan = json.loads((trial.path / "trial.json").read_text())
    plan["settings"]["method"] = "stored_plugin:Own"
    (trial.path / "trial.json").write_text(json.dumps(plan))
    (trial.path / "stored_plugin.py").write_text(OWN)
    folder, home = trial.path.resolve(), Path.cwd()
    for place in (folder, home):
        monkeypatch.chdir(place)
        with pytest.raises(InputError, match="--code"):
            tal_study.load_model(folder)
        assert not Path("ran").exists()

    Path("stored_plugin.py").write_text(OWN)  # the user's own copy, where they stand
    assert type(tal_study.load_model(folder).method).__name__ == "Own"
    Path("ran").unlink()
    torch.save({"method": Touching()}, folder / "checkpoint.pt")
    with pytest.raises(InputError, match="holds more than tensors"):
        tal_study.load_model(folder)
    assert not Path("ran").exists()
