"""The search's logic, on made-up scores. test_survival.py runs it on Ray."""

import math
import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from support import images
from support.training import TINY_IMAGES

import tal_study
from benchmarks.synthetic import fabricate
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.optuna_export import export_optuna
from tal_study.trials.train import train_into
from tal_study.tuning.driver import Driver

SEARCH = {"protocol": "digits", "method": ["icarl", "der"], "search.candidates": 30, "search.in_flight": 3}
SEARCH |= {"search.kind": "tpe", "search.prune": False}


def landscape(settings):
    """DER is the stronger baseline, but TAL helps iCaRL more, and most at r = 2."""
    base = {"icarl": 50, "der": 70}[settings["method"]] + settings["seed"] % 7 / 10
    if settings["loss"] == "ce":
        return base
    return base + {"icarl": 8, "der": 2}[settings["method"]] - 3 * math.log(settings["tal.r"] / 2) ** 2


def search(out, outcome=landscape, **changes):
    overrides = SEARCH | {key.replace("__", "."): value for key, value in changes.items()}
    return fabricate("search", overrides, out, outcome).folder.current_search()


def test_it_climbs_the_gain_and_confirms_each_baselines_winner_on_unused_seeds():
    record = search("out")
    best = max(record.candidates, key=lambda candidate: candidate.score)
    assert best.point["method"] == "icarl"
    assert best.score > 7.8
    assert np.median([c.score for c in record.candidates[-10:]]) > np.median([c.score for c in record.candidates[:10]])
    trials = tal_study.load("out").trials
    assert set(trials.query("split == 'validation'")["seed"]) == {0, 1}
    confirming = trials.query("split == 'test'")
    assert set(confirming["seed"]) == set(range(1000, 1005))
    assert confirming.groupby(["method", "loss"]).size().tolist() == [5] * 4
    assert tal_study.status("out").complete


def test_a_plain_objective_prefers_the_stronger_baseline():
    record = search("out", search__objective="nme_a_mean", search__candidates=12)
    assert max(record.candidates, key=lambda candidate: candidate.score).point["method"] == "der"


def test_lambda_and_r_are_sampled_on_their_log_scales():
    points = search("out", lambda _: "pending", search__candidates=200, search__in_flight=200).proposals
    assert np.median([1 - point["tal.lambda"] for point in points]) == pytest.approx(0.0032, rel=0.6)
    assert np.median([point["tal.r"] for point in points]) == pytest.approx(1, rel=0.3)


def test_extending_step_by_step_proposes_what_one_run_does():
    for candidates in (5, 13, 14, 22):
        stepwise = search("stepwise", search__candidates=candidates)
    at_once = search("at once", search__candidates=22)
    assert (stepwise.proposals, stepwise.winners) == (at_once.proposals, at_once.winners)


def test_more_seeds_or_fewer_candidates_do_not_rewrite_the_history():
    proposals = search("out", search__candidates=14).proposals
    assert search("out", search__candidates=14, seeds=[0, 1, 2]).proposals == proposals
    assert search("out", search__candidates=3).proposals == proposals


def test_candidates_in_flight_fill_the_first_cluster_and_are_then_kept():
    overrides = {key: value for key, value in SEARCH.items() if key != "search.in_flight"} | {"search.candidates": 99}
    for slots in (64, 2):
        driver = Driver("search", overrides, "out", None)
        driver.folder.create("search")
        driver.schedule.start(slots)
        driver.record_plan()
        assert driver.schedule.in_flight == 48
        assert len(driver.queue.waiting) >= 64


def test_a_diverged_seed_fails_its_candidate():
    def risky(failure):
        return lambda s: failure if s.get("tal.r", 0) > 1.5 and s["seed"] == 1 else landscape(s)

    record = search("diverged", risky("diverged"), search__candidates=12)
    assert all((c.score is None) == (c.point["tal.r"] > 1.5) for c in record.candidates)
    assert all(winner.point["tal.r"] <= 1.5 for winner in record.winners)
    folder = StudyFolder.open("diverged")
    export_optuna(folder, folder.trials())
    study = optuna.load_study(study_name="search", storage="sqlite:///diverged/optuna.db")
    assert [trial.value for trial in study.trials] == [candidate.score for candidate in record.candidates]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "FAIL"}


@pytest.mark.parametrize("prune", [False, True])
def test_scrambling_the_test_labels_changes_no_proposal_and_no_winner(tmp_path, prune):
    images.split_folders(tmp_path / "true", list("abcd"), train=20, test=3)
    shutil.copytree("true/train", "scrambled/train")
    for name, other in zip("abcd", "cdab", strict=True):
        shutil.copytree(f"true/test/{name}", f"scrambled/test/{other}")

    def really_trained(root):
        small = {"search.candidates": 13, "search.in_flight": 1, "search.confirm_seeds": 1, "seeds": [0]}
        small |= {"search.prune": prune, "tasks": 3 if prune else 2}
        learning = {"method": "replay", "batch_size": 8, "search.objective": "head_a_mean", "tal.lambda.low": 0.5}
        driver = Driver("search", TINY_IMAGES | small | learning | {"data.root": root}, Path("out", root), None)
        driver.dry_run()
        driver.folder.create("search")
        driver.record_plan()
        while driver.queue.waiting:
            trial = driver.queue.take()
            train_into(driver.folder, trial, driver.study.schema, torch.device("cpu"))
            driver.queue.settle(trial.id)
        record = driver.folder.current_search()
        tested = driver.folder.trial(record.winners[0].trials[0]).metrics
        return record.proposals, [c.score for c in record.candidates], record.winners[0].point, tested

    true, scrambled = really_trained("true"), really_trained("scrambled")
    assert true[:3] == scrambled[:3]
    assert len(set(true[1])) > 1
    assert true[3]["nme_a_mean"] > scrambled[3]["nme_a_mean"] + 30
