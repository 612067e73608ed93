import json
import shutil
import subprocess
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import images
from support.commands import COMMAND
from support.training import make_run, planned, same_state, scores

import tal_study
from tal_study import InputError
from tal_study.networks import timm_parts
from tal_study.settings.fields import text_of
from tal_study.training.incremental import TaskResult


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = images.split_folders(tmp_path_factory.mktemp("photos"), list("abcd"), train=5, side=40)
    small = {"image_size": 32, "epochs": 1, "tasks": 2, "memory.per_class": 3}
    return {"protocol": "images", "data.root": str(root), "backbone": "timm", **small}


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
@pytest.mark.parametrize(
    ("method", "train"),
    [("icarl", "all"), ("foster", "last"), ("der", "last"), ("memo", "all"), ("memo", "last"), ("tagfex", "all")],
)
def test_each_method_fine_tunes_and_resumes_exactly(photos, local_model, architecture, method, train):
    settings = photos | {"timm.model": local_model(architecture), "timm.train": train, "method": method}
    unbroken, checkpoints = make_run(settings), []
    before = [parameter.clone() for parameter in unbroken.method.backbones()[0].parameters()]
    for event in unbroken:
        if isinstance(event, TaskResult):
            checkpoints.append(deepcopy(unbroken.state_dict()))
    moved = [not torch.equal(*pair) for pair in zip(before, unbroken.method.backbones()[0].parameters(), strict=True)]
    assert moved[0] == (train == "all")
    assert moved[-1] == (method != "memo" or train == "all")  # MEMO's first part is its trunk
    resumed = make_run(settings)
    resumed.load_state_dict(checkpoints[0])
    scores(resumed)
    assert same_state(resumed.method, unbroken.method)


@pytest.mark.parametrize(
    ("architecture", "stage"),
    [
        ("resnet10t", "layer4"),
        ("test_vit", "blocks.5"),
        ("test_convnext", "stages.3"),
        ("mobilenetv3_small_050", "blocks.5"),
    ],
)
def test_the_last_stage_is_timms_own_and_the_halves_share_nothing(architecture, stage):
    import timm

    model = timm.create_model(architecture, num_classes=0)
    count = sum(parameter.numel() for parameter in model.parameters())
    assert timm_parts.last_stage(model) == stage
    trunk, top = timm_parts.split_at_last_stage(model, 160)
    assert sum(parameter.numel() for half in (trunk, top) for parameter in half.parameters()) == count


@pytest.mark.parametrize("method", ["der", "memo", "foster", "tagfex"])
def test_methods_that_add_backbones_refuse_a_frozen_one(photos, method):
    with pytest.raises(InputError, match=f"{method} trains a new backbone .* same features"):
        planned(photos | {"method": method, "timm.train": "none"})


def test_features_equal_those_of_timms_own_pipeline(photos, pretrained_model):
    import timm

    settings = {"protocol": "images-frozen", "data.root": "smooth", "timm.model": pretrained_model}
    for label, name in enumerate("ab"):
        for index, split in enumerate(("train", "test")):
            picture = Image.fromarray(images.picture(label, index)).resize((300, 260), Image.Resampling.BICUBIC)
            Path("smooth", split, name).mkdir(parents=True)
            picture.save(Path("smooth", split, name, "0.png"))
    model = timm.create_model(f"local-dir:{pretrained_model}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    run = make_run(settings | {"order_seed": None})
    ours = torch.from_numpy(run.stream.read(run.stream.train_rows[0]))[:, 0]
    with torch.no_grad():
        theirs = model(transform(Image.open("smooth/train/a/0.png"))[None])
    assert (ours - theirs).norm() < 0.1 * theirs.norm()


def test_preprocessing_follows_the_weights_unless_it_is_given(photos, local_model):
    base = {"protocol": "images", "data.root": photos["data.root"], "backbone": "timm", "timm.model": local_model()}
    own = planned(base)[0].config
    assert (own.image_size, own.crop_ratio, own.interpolation, own.mean) == (160, 0.95, "bilinear", (0.5,) * 3)
    assert (own.input_size, own.backbone_lr) == (None, 1e-3)
    given = planned(base | {"image_size": 32, "crop_ratio": 1, "normalise.mean": [0, 0, 0], "lr": 0.01})[0].config
    assert (given.image_size, given.crop_ratio, given.mean, given.backbone_lr) == (32, 1, (0, 0, 0), None)
    small = planned({"protocol": "digits", "backbone": "timm", "timm.model": local_model()})[0].config
    assert (small.image_size, small.input_size, small.crop_ratio) == (8, 160, 1)


def test_the_id_follows_the_weights_and_not_their_place(photos, local_model):
    first = planned(photos | {"timm.model": local_model()})[0]
    shutil.copytree(local_model(), "copy")
    assert planned(photos | {"timm.model": "copy"})[0].id == first.id
    shutil.copy(Path(local_model(seed=1), "model.safetensors"), "copy")
    assert planned(photos | {"timm.model": "copy"})[0].id != first.id
    with pytest.raises(InputError, match="needs the weights 0123"):
        planned(photos | {"timm.model": "copy", "timm.weights": "0123"})


def test_bad_models_are_named(photos, local_model, monkeypatch):
    from safetensors.torch import load_file, save_file

    def refusal(model, **more):
        with pytest.raises(InputError) as raised:
            planned(photos | {"timm.model": model} | more)
        return str(raised.value)

    assert "Did you mean resnet18.a1_in1k?" in refusal("resnet18.a1_in1kk")
    assert "not a folder that holds config.json" in refusal("./absent")
    assert "cannot take images of 8 pixels" in refusal(local_model("test_vit"), image_size=8)
    shutil.copytree(local_model(), "partial")
    tensors = load_file("partial/model.safetensors")
    save_file({key: value for key, value in tensors.items() if "layer4" not in key}, "partial/model.safetensors")
    assert "Missing key" in refusal("partial")
    Path("partial/config.json").write_text(json.dumps({"model_type": "vit"}))
    assert "not a timm model" in refusal("partial")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "model.safetensors from https://huggingface.co/timm/resnet10t.c3_in1k into a folder" in refusal("resnet10t")


FLAT = """
from torch import nn
from tal_study import Backbone
class Flat(Backbone):
    def __init__(self, options):
        super().__init__(options)
        self.trunk, self.top, self.width = nn.Flatten(), nn.Linear(192, 16), 16
class Tokens(Flat):
    def __init__(self, options):
        super().__init__(options)
        self.trunk, self.top = nn.Flatten(2), nn.Linear(64, 16)
"""


def test_a_users_top_may_return_vectors_and_is_told_if_it_returns_neither():
    Path("flat.py").write_text(FLAT)
    settings = {"protocol": "digits", "epochs": 1, "tasks": 2, "data.classes": 4}
    assert tal_study.train(settings | {"backbone": "flat:Flat"}, "out", quiet=True).metrics["nme_a_last"] > 80
    failed = tal_study.train(settings | {"backbone": "flat:Tokens"}, "out", quiet=True)
    assert "Tokens.top must return the shape (batch, 16) or (batch, 16, rows, columns)" in failed.result["error"]


def test_the_command_ends_without_noise_from_the_libraries_that_timm_loads(photos, local_model):
    settings = photos | {"timm.model": local_model("test_resnet"), "timm.train": "none", "method": "replay"}
    words = [f"{key}={text_of(value)}" for key, value in settings.items()]
    done = subprocess.run([*COMMAND, "train", *words, "--out", "out"], capture_output=True, text=True)
    assert done.returncode == 0 and "leaked" not in done.stderr, done.stderr
