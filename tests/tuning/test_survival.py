"""Kill a study again and again. TAL_STUDY_KILLS sets how often; the default keeps the suite short."""

import os
import random
import shlex
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support import clusters
from support.commands import (
    COMMAND,
    accuracies,
    alive,
    descendants,
    kill,
    mlflow_runs,
    started,
    tal_study,
    times_trained,
    trials_in,
    wait_until,
    with_private_tmpfs,
    write_study,
)

from tal_study.storage.folder import StudyFolder

KILLS = int(os.environ.get("TAL_STUDY_KILLS", "2"))
CANDIDATES = 11 + 2 * KILLS  # past the sampler's random start
GRID = {"seeds": [0, 1], "search": {"space": {"tal.r": [1 + n / 4 for n in range(2 + KILLS)]}}}
RANGES = {"tal.lambda": {"low": 0.9, "high": 0.999}, "tal.r": {"low": 0.5, "high": 3}}
TPE = {"search": {"kind": "tpe", "candidates": CANDIDATES, "confirm_seeds": 2, "in_flight": 2, "space": RANGES}}


def finished_tasks(folder):
    return {(trial.id, task["task"]): task["time"] for trial in trials_in(folder) for task in trial.tasks}


@contextmanager
def private_ray():
    yield []


@contextmanager
def cluster_without_our_files():
    with (
        pytest.MonkeyPatch.context() as patch,
        clusters.head() as (address, _),
        clusters.worker(address, cpus=2, hiding=Path.cwd()),
    ):
        for name, value in clusters.OFFLINE.items():
            patch.setenv(name, value)
        yield ["--address", address]


def kill_a_busy_worker():
    def busy():
        return [trial.attempts[-1]["pid"] for trial in trials_in("broken") if trial.running and trial.attempts]

    ours = {process.pid: process for process in psutil.Process().children(recursive=True)}
    victims = alive([ours[pid] for pid in busy() if pid in ours])[:1]
    kill(victims)
    return victims


@pytest.mark.parametrize(
    ("entries", "extension", "ray"),
    [
        (TPE | {"search.prune": True}, f"search.candidates={CANDIDATES + 1}", private_ray),
        pytest.param(
            TPE | {"search.prune": False},
            f"search.candidates={CANDIDATES + 1}",
            cluster_without_our_files,
            marks=pytest.mark.slow,
        ),
        pytest.param(GRID, "seeds=[0,1,2]", private_ray, marks=pytest.mark.slow),
    ],
    ids=["pruned-search", "search-no-shared-disk", "grid"],
)
def test_killed_and_extended_it_ends_as_an_unbroken_study_does(entries, extension, ray):
    """The kills take turns: a worker, and then the driver."""
    study, chance = write_study(controls=["ce"], checkpoint_minutes=0, **entries), random.Random(0)
    finished, survivors = {}, []
    try:
        with ray() as address:
            for _ in range(KILLS // 2):
                with started(
                    [*COMMAND, "run", study, "--out", "broken", *address], stdout=subprocess.DEVNULL
                ) as driver:
                    wait_until(lambda: len(finished_tasks("broken")) > len(finished), 300)  # noqa: B023
                    wait_until(kill_a_busy_worker)
                    time.sleep(chance.uniform(0, 0.8))
                    assert driver.poll() is None
                    survivors += descendants(driver)
                    os.killpg(driver.pid, 9)
                finished = finished_tasks("broken") | finished
            tal_study("run", study, extension, "--out", "broken", *address)
    finally:
        kill(survivors)
    tal_study("run", study, extension, "--out", "unbroken")

    losses = [[[e["losses"] for e in trial.epochs] for trial in trials_in(out)] for out in ("broken", "unbroken")]
    assert losses[0] == losses[1]
    assert accuracies("broken") == accuracies("unbroken")
    assert finished and finished.items() <= finished_tasks("broken").items()
    assert all(max(times_trained(trial)) == 1 for trial in trials_in("broken"))
    assert StudyFolder.open("broken").searches() == StudyFolder.open("unbroken").searches()
    client, runs = mlflow_runs("broken")
    assert sorted(run.data.tags["trial_id"] for run in runs) == sorted(accuracies("unbroken"))
    trials = {trial.id: trial for trial in trials_in("broken")}
    for run in runs:
        trial = trials[run.data.tags["trial_id"]]
        assert run.info.status == {"done": "FINISHED", "stopped": "KILLED"}[trial.status]
        steps = sorted(metric.step for metric in client.get_metric_history(run.info.run_id, "loss/main"))
        assert steps == list(range(1, 2 * len(trial.tasks) + 1))


@pytest.mark.slow
def test_a_full_disk_stops_the_study_with_its_cause_and_a_rerun_finishes_it():
    study = write_study(seeds=list(range(12)))
    script = (
        f"{shlex.join([*COMMAND, 'run', str(study), '--out', 'small/out'])}; echo status $?; cp -r small/out copied"
    )
    done = subprocess.run(with_private_tmpfs(Path("small"), "3m", script), capture_output=True, text=True, timeout=300)
    assert "No space left" in done.stderr and "Traceback" not in done.stderr
    assert "status 1" in done.stdout
    finished = finished_tasks("copied")
    assert "12 done" in tal_study("run", study, "--out", "copied")
    assert finished and finished.items() <= finished_tasks("copied").items()
    assert len(mlflow_runs("copied")[1]) == 12
