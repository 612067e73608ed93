"""A real two-node Ray cluster on this host, with declared GPUs."""

import json
import os
import shlex
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import torch
from support import images
from support.commands import (
    COMMAND,
    alive,
    descendants,
    kill,
    started,
    tal_study,
    times_trained,
    trials_in,
    wait_until,
    with_private_tmpfs,
    write_study,
)
from support.training import FAULTY, TINY_IMAGES

from tal_study.cli import main

OFFLINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "only-for-this-test",
}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        patch.delenv("CUDA_VISIBLE_DEVICES")
        command = [sys.executable, "-P", FAULTY.with_name("two_nodes.py")]
        with started(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as nodes:
            address, second_raylet = nodes.stdout.readline().split()
            yield address, psutil.Process(int(second_raylet))
            nodes.communicate(timeout=60)


def attempts(trial):
    return json.loads((trial.path / "environment.json").read_text())


def test_a_request_that_no_node_can_meet_is_refused_promptly(cluster):
    printed = tal_study("run", write_study(), "resources.cpus=3", "--address", cluster[0], status=2)
    assert "more than any node has" in printed
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_worker_that_cannot_see_the_study_folder_or_the_data_is_named(cluster, tmp_path):
    images.split_folders(tmp_path / "photos", list("abcd"))
    run = shlex.join([*COMMAND, "run", str(write_study()), "device=cpu", "--address", cluster[0]])
    data = " ".join(f"{key}={value}" for key, value in (TINY_IMAGES | {"data.classes": 4, "tasks": 2}).items())
    script = f"{run} --out local/out --dry-run; cp -r photos local; "
    script += f"HOME=$PWD/local {run} {data} data.root=local/photos --out seen"
    done = subprocess.run(with_private_tmpfs("local", "50m", script), capture_output=True, text=True, timeout=200)
    assert done.returncode == 2
    assert "cannot see or write to" in done.stderr
    assert "cannot run this study: data.root" in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="the declared GPUs must not be real")
def test_a_dry_run_checks_the_nodes_and_leaves_nothing(cluster):
    study = write_study(loss="faulty:Fault", device="cuda")
    printed = tal_study("run", study, "--dry-run", "--address", cluster[0], status=2)
    assert "Ray says that it has a GPU, but PyTorch there finds none" in printed
    assert {path.name for path in Path().iterdir()} <= {"faulty.py", "study.yaml", "__pycache__"}


def test_trials_get_their_allotment_and_outlive_a_node(cluster, tmp_path):
    address, second_raylet = cluster
    (tmp_path / "trigger").touch()
    fault = {"loss": "faulty:Fault", "fault.kind": "wait", "fault.trigger": str(tmp_path / "trigger")}
    study = write_study(**fault, device="cpu", seeds=list(range(5)), resources={"gpus": 0.5})
    with started([*COMMAND, "run", study, "--out", "out", "--address", address]) as driver:
        wait_until(lambda: sum(bool(trial.tasks) for trial in trials_in("out")) == 4)
        doomed = second_raylet.children(recursive=True)
        busy = [attempts(trial)[0] for trial in trials_in("out") if trial.tasks]
        cards = Counter((a["pid"] in {process.pid for process in doomed}, a["visible_gpus"]) for a in busy)
        assert {card for _, card in cards} <= {"0", "1"}
        assert max(cards.values()) <= 2
        assert {on_second for on_second, _ in cards} == {True, False}
        assert {attempt["threads"] for attempt in busy} == {1}

        kill([second_raylet, *doomed])
        (tmp_path / "trigger").unlink()
        printed, _ = driver.communicate(timeout=200)
    assert driver.returncode == 0, printed
    assert "1 CPU and 0.5 GPU per trial, 4 at once" in printed
    assert sorted(len(attempts(trial)) for trial in trials_in("out")) == [1, 1, 1, 2, 2]
    assert all(times_trained(trial) == [1, 1, 1] for trial in trials_in("out"))


def test_ray_start_gives_a_head_without_the_api_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-um", "tal_study.ray_start", "--head", "--block", f"--port={port}", "--num-cpus=1"]
    with (
        TemporaryDirectory(prefix="tal", dir="/tmp", ignore_cleanup_errors=True) as temp_dir,
        started(
            [*command, "--object-store-memory=90000000"], env=os.environ | OFFLINE | {"RAY_TMPDIR": temp_dir}
        ) as head,
    ):
        assert any("Ray runtime started" in line for line in head.stdout)
        programs = " ".join(" ".join(process.cmdline()) for process in alive(descendants(head)))
    assert "gcs_server" in programs and "dashboard.py" not in programs


def test_an_address_where_nothing_answers_is_refused_promptly(capsys):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert main(["run", "quickstart", "--address", f"127.0.0.1:{reserved.getsockname()[1]}"]) == 2
    assert "no Ray cluster answers" in capsys.readouterr().err
