"""`tal_study.trainable` in a Tuner of the user's own."""

import re
import shutil

import pytest
from support.commands import REPOSITORY
from support.training import FAULTY, SHORT

import tal_study
from tal_study.tuning.ray_connection import connected


@pytest.fixture
def tune():
    with connected(None):
        from ray import tune

        yield tune


def test_the_manuals_example_stops_trials_and_picks_one_that_finished(tune):
    (example,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/tune.md").read_text(), re.DOTALL)
    shorter = example.replace('"digits"', '"digits", "epochs": 4').replace("samples=20", "samples=8")
    exec(shorter, names := {})
    results, best = names["results"], names["best"]
    assert not results.errors
    assert min(result.metrics["task"] for result in results) < best.metrics["task"] == 5
    alone = tal_study.train(best.config, "out", quiet=True)
    assert (alone.metrics | alone.tasks[-1]["accuracy"]).items() <= best.metrics.items()
    assert best.metrics["head_score"] == best.metrics["head_a_mean"]


def test_it_resumes_from_tunes_checkpoint_and_scores_as_train_does(tune, tmp_path):
    shutil.copy(FAULTY, ".")
    (trigger := tmp_path / "trigger").touch()
    settings = SHORT | {"loss": "faulty:Fault", "fault": {"kind": "kill", "task": 3, "trigger": str(trigger)}}
    reported = []

    class Watcher(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **_):
            reported.append(result)

        def on_trial_recover(self, **_):
            trigger.unlink()

    tune.Tuner(
        tal_study.trainable,
        param_space=settings,
        run_config=tune.RunConfig(
            storage_path=str(tmp_path), callbacks=[Watcher()], failure_config=tune.FailureConfig(1), verbose=0
        ),
    ).fit()
    flat = SHORT | {"loss": "faulty:Fault"}
    alone = tal_study.train(flat, "out", quiet=True)
    assert [result["task"] for result in reported] == [1, 2, 3]
    assert len({result["pid"] for result in reported}) == 2
    assert all(task["accuracy"].items() <= now.items() for task, now in zip(alone.tasks, reported, strict=True))
    assert reported[1]["nme_a_mean"] == pytest.approx((reported[0]["nme_top1"] + reported[1]["nme_top1"]) / 2)
