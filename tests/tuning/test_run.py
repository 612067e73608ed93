"""Whole studies on a private Ray."""

import ipaddress
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import pytest
from support.commands import (
    COMMAND,
    accuracies,
    alive,
    descendants,
    mlflow_runs,
    started,
    tal_study,
    times_trained,
    trials_in,
    wait_until,
    with_private_tmpfs,
    write_study,
)
from support.training import SHORT

import tal_study as package
from tal_study.cli import main


def test_a_grid_runs_extends_and_is_recorded_everywhere(capsys):
    study = write_study(seeds=[0, 1], controls=["ce"], search={"space": {"tal.r": [1, 2]}})
    printed = tal_study("run", study)
    assert "NME A_Mean" in printed and "Head A_Mean" in printed and "6 done" in printed
    assert not any(noise in printed for noise in ("INFO", "WARNING", "Configuration", "(pid="))
    assert sorted(path.name for path in Path().iterdir()) == ["__pycache__"] * Path("__pycache__").exists() + [
        "faulty.py",
        "runs",
        "study.yaml",
    ]

    outcome = package.run(study, {"tal.r": [1, 2, 3]})
    assert "2 new, 6 already done" in capsys.readouterr().out
    assert (outcome.status.done, outcome.status.complete) == (8, True)
    trials = trials_in(outcome.folder)
    assert all(times_trained(trial) == [1, 1, 1] for trial in trials)

    alone = package.train(SHORT | {"tal.r": 3, "seed": 1}, "alone", quiet=True)
    assert accuracies("alone")[alone.id] == accuracies(outcome.folder)[alone.id]

    _, runs = mlflow_runs(outcome.folder)
    assert {r.data.tags["trial_id"]: r.data.metrics["nme_a_mean"] for r in runs} == {
        t.id: t.metrics["nme_a_mean"] for t in trials
    }
    assert len(runs) == 8
    exported = optuna.load_study(study_name="study", storage=f"sqlite:///{outcome.folder}/optuna.db")
    cells = package.load(outcome.folder).cells.query("metric == 'nme_a_mean'")
    assert sorted(trial.value for trial in exported.trials) == pytest.approx(sorted(cells["mean"]))

    written = (outcome.folder / "report" / "index.html").stat().st_mtime_ns
    assert package.run(study, {"tal.r": [1, 2, 3]}, quiet=True).table == outcome.table
    assert (outcome.folder / "report" / "index.html").stat().st_mtime_ns == written


@pytest.mark.slow
def test_bad_trials_spare_the_others_and_only_the_failed_ones_run_again(tmp_path):
    (tmp_path / "trigger").touch()
    fault = {"loss": "faulty:Fault", "fault.trigger": str(tmp_path / "trigger")}
    study = write_study(**fault, search={"space": {"fault.kind": ["none", "nan", "memory", "kill"]}})
    printed = tal_study("run", study, "--out", "out", status=1)
    assert "1 done, 0 running, 1 diverged, 2 failed" in printed
    assert "out of memory in task 2" in printed and "its worker died" in printed
    assert main(["status", "out"]) == 1

    (tmp_path / "trigger").unlink()
    assert "3 done, 0 running, 1 diverged, 0 failed" in tal_study("run", study, "--out", "out")
    assert all(set(times_trained(trial)) == {1} for trial in trials_in("out"))
    states = sorted((run.info.status, run.data.tags["status"]) for run in mlflow_runs("out")[1])
    assert states == [("FAILED", "diverged")] + [("FINISHED", "done")] * 3


@pytest.mark.slow
def test_an_error_that_a_worker_cannot_record_is_named(tmp_path):
    (tmp_path / "trigger").touch()
    fault = {"loss": "faulty:Fault", "fault.kind": "log", "fault.trigger": str(tmp_path / "trigger")}
    assert "its worker raised FileNotFoundError" in tal_study("run", write_study(**fault), "--out", "out", status=1)


@pytest.mark.slow
def test_a_broken_capture_and_each_plug_in_trial_get_a_fresh_worker(tmp_path):
    (tmp_path / "trigger").touch()
    fault = {"loss": "faulty:Fault", "fault.kind": "graph", "fault.trigger": str(tmp_path / "trigger")}
    assert "2 done" in tal_study("run", write_study(**fault, seeds=[0, 1]), "resources.cpus=2", "--out", "out")
    assert len({attempt["pid"] for trial in trials_in("out") for attempt in trial.attempts}) == 3


@pytest.mark.slow
def test_a_read_only_home_needs_no_token_file(tmp_path):
    command = shlex.join([*COMMAND, "run", str(write_study())])
    script = with_private_tmpfs("home", "1m,ro", f"HOME=$PWD/home TAL_STUDY_CACHE=$PWD/cache {command}")
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_reader_that_leaves_early_gets_no_traceback():
    with started([*COMMAND, "status", Path(__file__).parents[1] / "format_1"], stderr=subprocess.PIPE) as status:
        status.stdout.close()
        assert (status.stderr.read(), status.wait()) == ("", 1)


def test_a_terminal_without_greek_letters_still_gets_its_output():
    assert "The paper's ? ? r table" in tal_study("list", env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_a_dry_run_names_a_folder_that_cannot_be_written():
    script = shlex.join([*COMMAND, "run", "quickstart", "--out", "disk/runs/out", "--dry-run"])
    done = subprocess.run(with_private_tmpfs("disk", "1m,ro", script), capture_output=True, text=True)
    assert done.returncode == 2 and "cannot write to" in done.stderr


def listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            listeners = (c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            addresses |= {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in listeners}
    return addresses


@pytest.mark.parametrize(
    "stop",
    [signal.SIGINT, *(pytest.param(stop, marks=pytest.mark.slow) for stop in (signal.SIGTERM, signal.SIGHUP))],
    ids=lambda stop: stop.name,
)
def test_a_running_study_is_private_exclusive_visible_and_stops_cleanly(tmp_path, stop, capsys):
    (tmp_path / "trigger").touch()
    fault = {"loss": "faulty:Fault", "fault.kind": "wait", "fault.trigger": str(tmp_path / "trigger")}
    study, long_temp = write_study(**fault), tmp_path / ("t" * 150)
    long_temp.mkdir()
    with started([*COMMAND, "run", study, "--out", "out"], env=os.environ | {"TMPDIR": str(long_temp)}) as driver:
        wait_until(lambda: any(trial.tasks for trial in trials_in("out")))
        processes = descendants(driver)
        addresses = listening_addresses([psutil.Process(driver.pid), *processes])
        assert addresses and all(address.is_loopback for address in addresses)
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in alive(processes))

        assert main(["run", str(study), "--out", "out"]) == 2
        assert "another tal-study is running" in capsys.readouterr().err
        assert package.status("out").running == 1
        wait_until(lambda: list(Path("out/.synced").glob("mlflow-*")))
        wait_until(lambda: any("task/nme_top1" in run.data.metrics for run in mlflow_runs("out")[1]))
        assert mlflow_runs("out")[1][0].info.status == "RUNNING"
        if stop == signal.SIGINT:  # two studies can share a host
            assert "1 done" in tal_study("run", write_study(name="other"))

        daemons = [process for process in alive(processes) if process.name() in ("raylet", "gcs_server")]
        for daemon in daemons:  # on a hangup they must outlive the driver
            daemon.send_signal(signal.SIGHUP)
        assert len(psutil.wait_procs(daemons, timeout=1)[1]) == len(alive(daemons)) == 2

        os.killpg(driver.pid, stop)
        printed, _ = driver.communicate(timeout=30)
    assert driver.returncode == 130, printed
    assert "Traceback" not in printed
    wait_until(lambda: not alive(processes), seconds=5)
    assert [run.info.status for run in mlflow_runs("out")[1]] == ["KILLED"]
    assert package.status("out").waiting == 1


def test_ray_still_has_the_internals_that_keep_it_off_the_network():
    from ray._private import node, ray_constants

    assert callable(node.Node.start_api_server)
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
