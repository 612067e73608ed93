import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from support import images
from support.commands import (
    COMMAND,
    accuracies,
    started,
    tal_study,
    times_trained,
    trials_in,
    wait_until,
    with_private_tmpfs,
)
from support.training import FAULTY, METHODS, SHORT, SHORT_CORRECTIONS, TINY_IMAGES, planned

from tal_study import InputError, plan, status, train
from tal_study.cli import main


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


@pytest.fixture
def faulty():
    shutil.copy(FAULTY, ".")
    Path("trigger").touch()
    return SHORT | {"loss": "faulty:Fault", "fault.trigger": Path("trigger").resolve()}


def test_a_trial_is_stored_in_the_documented_tables():
    trial = train(SHORT | {"tal.r": 2, "tal.lambda": 0.995}, "out", quiet=True)
    results, (row,) = (pq.read_table(f"out/{name}.parquet").to_pylist() for name in ("results", "trials"))
    assert [(result["task"], result["classes"]) for result in results] == [(1, 2), (2, 4), (3, 6)]
    assert (row["trial_id"], row["status"], row["lambda"], row["r"], row["update"]) == (
        trial.id,
        "done",
        0.995,
        2,
        "paper",
    )
    assert row["nme_a_mean"] == pytest.approx(sum(result["nme_top1"] for result in results) / 3)
    assert row["head_a_last"] == results[-1]["head_top1"]
    assert results[0]["head_top5"] == 100  # top-k takes k = min(5, classes)
    assert row["peak_host_mb"] > 0
    assert torch.load(trial.path / "checkpoint.pt", weights_only=True)["finished_tasks"] == 3


def test_the_same_seed_repeats_bit_for_bit_and_a_finished_trial_is_not_trained_again():
    first, again = (train(SHORT, out, quiet=True) for out in ("a", "b"))
    assert [epoch["losses"] for epoch in first.epochs] == [epoch["losses"] for epoch in again.epochs]
    assert times_trained(train(SHORT, "a", quiet=True)) == [1, 1, 1]


def test_an_id_follows_what_changes_the_result_and_nothing_else():
    def id_of(**changes):
        return planned(SHORT | {key.replace("__", "."): value for key, value in changes.items()})[0].id

    assert id_of() == id_of(device="cpu", compile="true", der__aux_weight=3, tasks="[2,2,2]", lr="5e-2", method="iCaRL")
    assert id_of(loss="ce") == id_of(loss="ce", tal__r=2)
    changes = [{}, {"seed": 1}, {"tal__r": 2}, {"precision": "bf16"}, {"split": "validation"}, {"memory__total": 30}]
    assert len({id_of(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize("method", [*METHODS, "finetune"])
@pytest.mark.parametrize("batch_size", [2, 128])
def test_tiny_data_finishes(tmp_path, method, batch_size):
    """One class at first, fewer images than a batch, and a last batch of one on a 1 × 1 feature map."""
    images.split_folders(tmp_path / "photos", list("abc"), train=3, test=1)
    backbone = "resnet18" if (method, batch_size) == ("replay", 2) else "resnet8"
    settings = {"data.root": "photos", "method": method, "tasks": 3, "batch_size": batch_size, "backbone": backbone}
    trial = train(TINY_IMAGES | SHORT_CORRECTIONS | settings | {"lr": 0.001}, "out", quiet=True)
    assert trial.status == "done", trial.result
    assert ("nme_a_mean" in trial.metrics) == (method != "finetune")


def test_a_nan_ends_the_trial_as_diverged_for_good(faulty):
    trial = train(faulty | {"fault.kind": "nan"}, "out", quiet=True)
    assert (trial.status, trial.result["task"], trial.result["epoch"], trial.metrics) == ("diverged", 2, 1, {})
    Path("trigger").unlink()
    assert main(["train", *words(faulty), "fault.kind=nan", "--out", "out"]) == 0
    assert trials_in("out")[0].result == trial.result


def test_running_out_of_memory_names_the_task_and_a_rerun_goes_on(faulty):
    command = ["train", *words(faulty), "fault.kind=memory", "--out", "out"]
    assert main(command) == 1
    assert re.search(r"out of memory in task 2\..*batch_size", str(status("out")))
    Path("trigger").unlink()
    assert main(command) == 0
    assert times_trained(trials_in("out")[0]) == [1, 1, 1]


def test_after_a_death_in_task_3_the_same_command_ends_as_an_unbroken_run_does(faulty):
    settings = faulty | {"fault.kind": "kill", "fault.task": 3}
    tal_study("train", *words(settings), "--out", "broken", status=-9)
    assert len(trials_in("broken")[0].tasks) == 2
    assert status("broken").waiting == 1
    Path("study.json").write_text(json.dumps(settings | {"seeds": [0, 1]}, default=str))
    assert "1 new, 1 to continue, 0 already done" in str(plan("study.json", out="broken"))
    Path("trigger").unlink()
    resumed, unbroken = (train(settings, out, quiet=True) for out in ("broken", "unbroken"))
    assert accuracies("broken") == accuracies("unbroken")
    assert [epoch["losses"] for epoch in resumed.epochs] == [epoch["losses"] for epoch in unbroken.epochs]
    assert times_trained(resumed) == [1, 1, 1]


def test_after_a_broken_capture_a_fresh_process_goes_on(faulty):
    trial = train(faulty | {"fault.kind": "graph"}, "out", quiet=True)
    assert (trial.status, times_trained(trial)) == ("done", [1, 1, 1])
    assert len({attempt["pid"] for attempt in trial.attempts}) == 2


def test_a_card_on_which_no_kernel_runs_is_refused_with_the_remedies(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # as NVML says, whatever the driver
    with pytest.raises(InputError, match=r"a small convolution fails on cuda.*device=cpu"):
        train(SHORT | {"device": "cuda"}, "out")
    with pytest.raises(InputError, match=r"a small convolution fails on cuda:0.*device=cpu"):
        plan("quickstart", {"device": "auto"})


def test_a_trials_peak_memory_leaves_out_what_an_earlier_one_freed():
    first = train(SHORT, "a", quiet=True).result["peak_host_mb"]
    blocks = [torch.ones(2**20) for _ in range(100)]  # 400 MiB, which the allocator keeps
    del blocks
    assert train(SHORT, "b", quiet=True).result["peak_host_mb"] < first + 100


def test_a_worker_that_outlived_its_driver_is_waited_for(faulty):
    command = [*COMMAND, "train", *words(faulty), "fault.kind=wait", "--out", "out"]
    with started(command) as survivor:
        wait_until(lambda: any(trial.tasks for trial in trials_in("out")))
        with started(command) as newcomer:
            assert any("waiting for it" in line for line in newcomer.stdout)
            Path("trigger").unlink()
            assert (survivor.wait(60), newcomer.wait(60)) == (0, 0)
    assert times_trained(trials_in("out")[0]) == [1, 1, 1]


def test_a_full_disk_is_named_and_loses_no_finished_task():
    planned(SHORT)
    command = shlex.join([*COMMAND, "train", *words(SHORT), "--out", "small/out"])
    # There is room for one checkpoint, but not for its successor beside it.
    script = f"{command}; echo status $?; cp -r small/out copied"
    done = subprocess.run(with_private_tmpfs("small", "600k", script), capture_output=True, text=True)
    assert "No space left" in done.stdout + done.stderr
    assert "status 1" in done.stdout
    assert times_trained(train(SHORT, "copied", quiet=True)) == [1, 1, 1]
    assert "going on after task 1" in (trials_in("copied")[0].path / "log.txt").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"memory.total": 20, "memory.per_class": 5}, "exclude each other"),
        ({"method": "finetune", "loss": "tal"}, "ce only"),
        ({"method": "foster", "weight_decay": 0}, r"foster\.weight_decay"),
        ({"method": "tagfex", "tagfex.heads": 7}, "does not divide"),
        ({"device": "cuda"}, "sees 0 GPUs"),
        ({"tasks": 7}, "at least 7 classes"),
        ({"protocol": "images"}, r"data\.root"),
        ({"protocol": "images", "data.root": "nowhere"}, "nowhere is not a folder"),
        ({"loss": "nowhere:Loss"}, "cannot import nowhere"),
        ({"loss": "json:JSONDecoder"}, "subclass of tal_study.Criterion"),
        ({"loss": "__main__:Loss"}, "its own file"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(changes, message):
    with pytest.raises(InputError, match=message):
        train(SHORT | changes, "out")
    assert not Path("out").exists()


def test_editing_a_users_loss_makes_it_another_trial(faulty):
    before = train(faulty, "out", quiet=True)
    with Path("faulty.py").open("a") as source:
        source.write("\nEDITED = True\n")
    assert train(faulty, "out", quiet=True).id != before.id
