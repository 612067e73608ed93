import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.training import make_run, planned, same_state, scores

import tal_study
from tal_study.data import features
from tal_study.data.cache import cache_home
from tal_study.studies.definition import load_study
from tal_study.training import loop, taped_step


@pytest.fixture
def frozen(local_model, monkeypatch, tmp_path):
    monkeypatch.setenv("TAL_STUDY_CACHE", str(tmp_path / "cache"))
    images.split_folders(Path("photos"), list("abcd"), train=9, side=20)
    small = {"image_size": 16, "input_size": 32, "epochs": 4, "batch_size": 8, "tasks": 2, "memory.per_class": 3}
    return {"protocol": "images-frozen", "data.root": "photos", "timm.model": local_model(), **small}


@pytest.mark.parametrize(("method", "augment"), [("replay", []), ("icarl", ["flip"]), ("finetune", ["flip"])])
def test_cached_features_train_as_the_images_do(frozen, method, augment):
    settings = frozen | {"method": method, "augment": augment}
    cached, plain = make_run(settings), make_run(settings | {"feature_cache": False})
    assert (len(cached.stream.views), len(plain.stream.views)) == (1 + len(augment), 0)
    assert [accuracy for accuracy, _ in scores(cached)] == [accuracy for accuracy, _ in scores(plain)]
    torch.testing.assert_close(cached.method.state_dict(), plain.method.state_dict(), atol=1e-5, rtol=1e-4)
    assert not any("backbone" in key for key in cached.method.state_dict())


def test_a_trial_needs_only_its_entries(frozen, local_model, monkeypatch):
    shutil.copytree(local_model(), "model")
    trial, _, planner = planned(frozen | {"timm.model": "model"})
    assert "44 passes" in planner.feature_notes([trial])[-1]
    assert not list(cache_home().glob("features-*"))  # planning extracts nothing
    for entry in planner.entries(trial):
        shutil.copytree(entry.folder, Path("node", entry.folder.relative_to(cache_home())))
    for gone in ("model", "photos", cache_home()):
        shutil.rmtree(gone)
    monkeypatch.setenv("TAL_STUDY_CACHE", "node")
    monkeypatch.setattr("tal_study.networks.weights._timm", None)
    from tal_study.trials.stream import TrialStream

    assert list(TrialStream(trial, planner.schema, torch.device("cpu"), {}))[-1].status == "done"


def test_each_look_and_version_of_the_data_has_its_own_features(frozen):
    def read(**changes):
        return make_run(frozen | changes).stream.read(np.arange(3)).tobytes()

    first = read()
    assert read(loss="ce", seed=3) == first
    assert len({first, read(input_size=24), read(interpolation="bicubic"), read(**{"normalise.std": [1, 1, 1]})}) == 4
    images.save(Path("photos/train/a/0000.png"), images.picture(9, 9, 20))
    assert read() != first
    (damaged,) = make_run(frozen).stream.views
    path, whole = damaged.entry.folder / "features.f32", read()
    path.write_bytes(bytes(path.stat().st_size))
    assert read() == whole


class Counting:
    def __init__(self, most=np.inf):
        self.rows, self.most = [], most

    def __call__(self, rows):
        if len(self.rows) >= self.most:
            raise KeyboardInterrupt
        self.rows += rows.tolist()
        return [np.stack([rows, -rows], axis=1)]


def test_rows_are_computed_once_whoever_asks_and_however_often_it_is_interrupted(frozen, monkeypatch):
    monkeypatch.setattr(features, "_SMALLEST_INSTALMENT", 4)
    dataset, compute = images.load("photos"), Counting(most=8)
    with pytest.raises(KeyboardInterrupt):
        features.ensure_view(dataset, "recipe", np.arange(20), compute)
    compute.most = np.inf
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: features.ensure_view(dataset, "recipe", np.arange(20), compute), range(3)))
    assert compute.rows == list(range(20))

    @given(st.lists(st.integers(0, 60), min_size=1))
    def any_rows_read_back(wanted):
        view = features.ensure_view(dataset, "recipe", np.unique(wanted), compute)
        assert view.read(np.array(wanted)).tolist() == [[row, -row] for row in wanted]

    any_rows_read_back()
    assert len(compute.rows) == len(set(compute.rows))
    assert len(list(cache_home().glob("features-recipe-*/*/features.f32"))) == 1


MIXING = """
from tal_study.methods.replay import Replay
class Mixing(Replay):
    def classify(self, images, labels):
        return super().classify((images + images.flip(0)) / 2, labels)
class Declared(Mixing):
    needs_pixels = True
"""


def test_a_method_that_changes_its_images_never_gets_features_unawares(frozen):
    Path("mixing.py").write_text(MIXING)
    assert "needs_pixels" in tal_study.train(frozen | {"method": "mixing:Mixing"}, "out", quiet=True).result["error"]
    assert tal_study.train(frozen | {"method": "mixing:Declared"}, "out", quiet=True).status == "done"


@pytest.mark.parametrize(
    "arm",
    [
        {"loss": "ce"},
        {"loss": "balanced", "optimiser": "adamw", "schedule": "cosine"},
        {"loss": "tal", "tal.r": 0.5, "batch_size": 64},
        {"loss": "tal", "method": "icarl", "augment": ["flip"], "tal.update": "released"},
    ],
    ids=str,
)
def test_a_tape_gives_the_eager_result_bit_for_bit(frozen, arm, monkeypatch):
    steps = []
    monkeypatch.setattr(taped_step, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(loop, "TapedStep", lambda step: steps.append(taped_step.TapedStep(step)) or steps[-1])
    settings = frozen | arm | {"epochs": 8}
    taped, eager = make_run(settings), make_run(settings | {"cuda_graph": False})
    assert scores(taped) == scores(eager)
    assert same_state(taped.method, eager.method)
    assert [step.replay is not None for step in steps] == [True, True]


@pytest.mark.parametrize("fault", ["counts", "reads", "draws"])
def test_a_step_that_a_tape_would_freeze_runs_eagerly(frozen, fault, monkeypatch):
    monkeypatch.setattr(taped_step, "_FEWEST_STEPS", 0)

    def forward(self, logits, labels):
        if fault == "counts":
            self.calls = getattr(self, "calls", 0) + 1
        scale = {
            "counts": lambda: 1 + self.calls // 5,
            "reads": lambda: 1 + labels[0].item(),
            "draws": lambda: torch.rand(()),
        }
        return scale[fault]() * torch.nn.functional.cross_entropy(logits, labels)

    monkeypatch.setattr("tal_study.losses.controls.CE.forward", forward)
    taped, eager = make_run(frozen | {"loss": "ce"}), make_run(frozen | {"loss": "ce", "cuda_graph": False})
    assert scores(taped) == scores(eager)
    assert same_state(taped.method, eager.method)


@pytest.mark.parametrize(
    ("overrides", "objective"),
    [
        (["protocol=cifar100-frozen"], "head_a_mean"),
        (["protocol=cifar100-frozen", "search.objective=nme_a_last"], "head_a_last"),
        (["protocol=cifar100-frozen", "search.objective=nme_a_last", "timm.model=[a,b]"], "nme_a_last"),
        (["protocol=cifar100-frozen", "timm.train=last"], "nme_a_mean"),
        ([], "nme_a_mean"),
    ],
)
def test_on_frozen_features_the_objective_is_the_heads(overrides, objective):
    assert load_study("lambda_r", overrides).options.objective == objective
