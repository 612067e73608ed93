"""A real Ray cluster on this host: a head without CPUs, and workers with declared GPUs that come and go."""

import os
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch
from support import clusters, images
from support.commands import (
    COMMAND,
    accuracies,
    alive,
    descendants,
    kill,
    started,
    tal_study,
    times_trained,
    trials_in,
    wait_until,
    write_study,
)
from support.training import TINY_IMAGES

from tal_study import train
from tal_study.cli import main

NEEDS_FILES = """
from dataclasses import dataclass
from pathlib import Path
import torch
from tal_study import Criterion

BESIDE = float((Path(__file__).parent / "inputs" / "beside.txt").read_text())

class Scaled(Criterion):
    @dataclass(frozen=True)
    class Options:
        relative: str = ""
        absolute: str = ""

    def begin_task(self, task):
        self.scale = BESIDE * float(Path(self.options.relative).read_text()) * torch.load(self.options.absolute)[0]

    def forward(self, logits, labels):
        return self.scale * torch.nn.functional.cross_entropy(logits, labels)
"""


@pytest.fixture
def address(monkeypatch):
    for name, value in clusters.OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with clusters.head() as (address, process):
        programs = " ".join(" ".join(child.cmdline()) for child in alive(descendants(process)))
        assert "gcs_server" in programs and "dashboard.py" not in programs
        yield address


def test_a_worker_that_joins_late_and_sees_no_file_of_ours_scores_as_a_local_run_does(address, tmp_path):
    images.split_folders(tmp_path / "photos", list("abcd"), train=12)
    Path("lab/inputs").mkdir(parents=True)
    Path("lab/scaled.py").write_text(NEEDS_FILES)
    Path("lab/inputs/beside.txt").write_text("0.5")
    Path("lab/relative.txt").write_text("1.5")
    torch.save(torch.ones(2**20), "weights.pt")  # more than one piece
    os.chdir("lab")
    settings = TINY_IMAGES | {"data.root": str(tmp_path / "photos"), "data.classes": 4, "tasks": 2, "epochs": 2}
    settings |= {"loss": "scaled:Scaled", "scaled.relative": "relative.txt", "method": "tagfex"}
    settings |= {"scaled.absolute": str(tmp_path / "weights.pt"), "tagfex.projector_hidden": 4096}
    with started([*COMMAND, "run", write_study(**settings), "--out", "out", "--address", address]) as driver:
        assert any("waits for the cluster to grow" in line for line in driver.stdout)
        with clusters.worker(address, cpus=1, hiding=tmp_path):
            printed, _ = driver.communicate(timeout=300)
    assert driver.returncode == 0, printed
    local, (remote,) = train(settings, "local", quiet=True), trials_in("out")
    assert accuracies("out") == accuracies("local")
    assert [epoch["losses"] for epoch in remote.epochs] == [epoch["losses"] for epoch in local.epochs]
    stored = (torch.load(trial.path / "checkpoint.pt")["method"] for trial in (remote, local))
    torch.testing.assert_close(*stored, rtol=0, atol=0)
    assert (remote.path / "features.npz").exists() and not (tmp_path / "cache").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the declared GPUs must not be real")
def test_what_cannot_run_is_refused_promptly_and_leaves_nothing(address):
    study = write_study(loss="faulty:Fault")
    with clusters.worker(address, cpus=2, gpus=1):
        assert "more than any node has" in tal_study("run", study, "resources.cpus=3", "--address", address, status=2)
        printed = tal_study("run", study, "device=cuda", "--dry-run", "--address", address, status=2)
    assert "Ray says that it has a GPU, but PyTorch there finds none" in printed
    assert {path.name for path in Path().iterdir()} <= {"faulty.py", "study.yaml", "__pycache__"}


@pytest.mark.slow
def test_trials_get_their_allotment_and_outlive_a_node(address, tmp_path):
    (tmp_path / "trigger").touch()
    fault = {"loss": "faulty:Fault", "fault.kind": "wait", "fault.trigger": str(tmp_path / "trigger")}
    study = write_study(**fault, device="cpu", seeds=list(range(5)), resources={"gpus": 0.5})
    with (
        clusters.worker(address, cpus=2, gpus=2),
        clusters.worker(address, cpus=2, gpus=2) as second,
        started([*COMMAND, "run", study, "--out", "out", "--address", address]) as driver,
    ):
        wait_until(lambda: sum(bool(trial.tasks) for trial in trials_in("out")) == 4, 300)
        doomed = descendants(second)
        busy = [trial.attempts[0] for trial in trials_in("out") if trial.tasks]
        cards = Counter((a["pid"] in {process.pid for process in doomed}, a["visible_gpus"]) for a in busy)
        assert len(cards) == 4  # no card idles
        assert {attempt["threads"] for attempt in busy} == {1}

        kill([psutil.Process(second.pid), *doomed])
        (tmp_path / "trigger").unlink()
        printed, _ = driver.communicate(timeout=300)
    assert driver.returncode == 0, printed
    assert "1 CPU and 1 GPU per trial, 4 at once" in printed
    assert sorted(len(trial.attempts) for trial in trials_in("out")) == [1, 1, 1, 2, 2]
    assert all(times_trained(trial) == [1, 1, 1] for trial in trials_in("out"))


@pytest.mark.slow
@pytest.mark.parametrize("bad", [["0"], ["0", "1"]], ids=["one", "all"])
def test_a_bad_card_is_named_and_fails_no_trial(address, bad):
    fault = {"loss": "faulty:Fault", "fault.kind": "card", "fault.task": 1, "fault.cards": bad}
    study = write_study(**fault, device="cpu", seeds=[0, 1, 2], resources={"gpus": 1})
    with clusters.worker(address, cpus=2, gpus=2):
        printed = tal_study("run", study, "--out", "out", "--address", address, status=len(bad) - 1)
    assert f"{socket.gethostname()} (node " in printed and "GPU 0: in task 1" in printed and "ECC" in printed
    assert {trial.status for trial in trials_in("out")} == {"done" if len(bad) == 1 else "pending"}
    assert sum(a["visible_gpus"] == "0" for trial in trials_in("out") for a in trial.attempts) == 2


@pytest.mark.slow
def test_a_connection_that_is_open_already_is_used_and_left_open(address):
    code = f"""
import ray, tal_study
ray.init({address!r})
outcome = tal_study.run({str(write_study())!r})
assert outcome.status.done == 1 and ray.get(ray.put(1)) == 1
"""
    with clusters.worker(address, cpus=1):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "No GPU is allotted" in done.stdout


def test_an_address_that_cannot_serve_is_refused_promptly(capsys, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        silent = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert main(["run", "quickstart", "--address", silent]) == 2
        assert "no Ray cluster answers" in capsys.readouterr().err
        monkeypatch.setenv("RAY_ADDRESS", f"ray://{silent}")
        for address in ("auto", f"ray://{silent}"):
            assert main(["run", "quickstart", "--address", address]) == 2
            assert "ray job submit" in capsys.readouterr().err
