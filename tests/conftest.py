import os
import shutil
import signal
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Ray's token, the image cache and Matplotlib's cache stay out of the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "TAL_STUDY_CACHE", "XDG_CACHE_HOME"):
            patch.delenv(name, raising=False)
        patch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        # Results repeat bit for bit on the CPU at one thread count. The GPU has checks of its own.
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("SLURM_CPUS_PER_TASK", "2")
        patch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the trials
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session", autouse=True)
def signals_reach_commands():
    """Under `nohup` or `&` these are ignored, and the commands that tests start would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def local_model(tmp_path_factory):
    """From a timm architecture to a folder that holds it with random weights."""

    @cache
    def make(architecture="test_resnet", seed=0):
        import timm

        folder = tmp_path_factory.mktemp(architecture)
        torch.manual_seed(seed)
        model = timm.create_model(architecture)
        for name, tensor in model.state_dict().items():  # as they start, whole blocks and statistics have no effect
            if tensor.dim() == 1 and name.endswith(("weight", "running_var")):
                tensor.uniform_(0.5, 1.5)
        timm.models.save_for_hf(model, folder, safe_serialization=True)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def pretrained_model(local_model):
    """The real one that `make test-model` fetches, if it could."""
    folder = Path(sys.prefix, "test-model")
    return str(folder) if (folder / "model.safetensors").exists() else local_model()


@pytest.fixture
def reference_material():
    if not os.environ.get("TAL_STUDY_REFERENCE"):
        pytest.skip("TAL_STUDY_REFERENCE does not name a folder of outside data")
    return Path(os.environ["TAL_STUDY_REFERENCE"])


@pytest.fixture
def page():
    """A tab of headless Chromium that can reach only this machine."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    quiet += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(90_000)
        yield page
        browser.close()
