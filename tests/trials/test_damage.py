"""Any file of a study folder may be empty, cut short or missing. A command recovers, or names the file."""

import errno
import fcntl
import json
import shutil
from pathlib import Path

import pytest
from support.commands import accuracies, times_trained, trials_in
from support.training import FAULTY, SHORT

import tal_study
from benchmarks.synthetic import fabricate
from tal_study import InputError
from tal_study.cli import main
from tal_study.tuning.driver import Driver

SETTINGS = SHORT | {"data.classes": 4, "tasks": 2, "epochs": 1}
WORDS = [f"{key}={value}" for key, value in SETTINGS.items()]
DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(_zeroed(path.read_bytes())),
    "missing": Path.unlink,
}


def _zeroed(content):
    middle = len(content) // 2
    return content[:middle] + bytes(40) + content[middle + 40 :]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tal_study.train(SETTINGS, tmp_path_factory.mktemp("whole") / "out", quiet=True).path.parents[1]


def each_damaged(folder, damage):
    for original in sorted(path for path in folder.rglob("*") if path.is_file()):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree(folder, "out")
        damage(path := Path("out") / original.relative_to(folder))
        yield path


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_unfinished_trial_ends_as_a_whole_one_does(whole, damage):
    shutil.copytree(whole, "unfinished")
    next(Path("unfinished").glob("trials/*/result.json")).unlink()
    for path in each_damaged(Path("unfinished"), damage):
        if path.name == "study.json":
            with pytest.raises(InputError, match=r"study\.json"):
                tal_study.train(SETTINGS, "out", quiet=True)
        else:
            assert tal_study.train(SETTINGS, "out", quiet=True).status == "done", path
            assert accuracies("out") == accuracies(whole), path


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_finished_trial_loads_whole_or_the_file_is_named(whole, damage):
    for path in each_damaged(whole, damage):
        try:
            assert tal_study.load("out").results.equals(tal_study.load(whole).results), path
            assert tal_study.status("out").complete == (path.name != "result.json")
            tal_study.report("out", sections=["trials"], quiet=True)
        except InputError as error:
            assert path.name in ("study.json", "trial.json", "tasks.json", "result.json")
            assert path.name in str(error)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_search_is_named(damage):
    fabricate("search", {"protocol": "digits", "search.candidates": 1}, Path("out"), lambda _: 50)
    damage(record := next(Path("out/searches").iterdir()))
    with pytest.raises(InputError, match=record.name):
        tal_study.status("out")


def test_status_forgets_a_trial_that_the_study_no_longer_wants(whole):
    shutil.copytree(whole, "out")
    cut_off = tal_study.train(SETTINGS | {"tal.r": 2}, "out", quiet=True)
    (cut_off.path / "result.json").unlink()
    Path("mine.yaml").write_text(json.dumps(SETTINGS))
    for r, is_complete in ((1, True), (2, False)):
        Driver("mine.yaml", {"tal.r": r}, "out", None).record_plan()
        assert tal_study.status("out").complete == is_complete
    assert [times_trained(trial) for trial in trials_in("out")] == [[1, 1]] * 2


def test_a_plug_in_that_exits_leaves_no_status_0(capsys):
    shutil.copy(FAULTY, ".")
    assert main(["train", *WORDS, "loss=faulty:Fault", "fault.kind=exit", "--out", "out"]) == 1
    assert "in task 2, SystemExit" in capsys.readouterr().out
    Path("script.py").write_text("import argparse\nargparse.ArgumentParser().parse_args(['--unknown'])")
    assert main(["train", *WORDS, "loss=script:Mine", "--out", "out"]) == 2
    assert "cannot import script: it exits" in capsys.readouterr().err


def test_a_file_system_without_locks_is_named(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(InputError, match="lock"):
        tal_study.train(SETTINGS, "out")


def test_controls_count_towards_the_limit_on_trials():
    with pytest.raises(InputError, match="210,000 trials"):
        tal_study.plan("lambda_r", {"tal.lambda": 0.9, "tal.r": 1, "seeds": range(1000), "epochs": range(1, 71)})
