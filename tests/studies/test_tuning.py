"""Pruning, fair controls and the other ways to steer a search, on made-up scores."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.commands import trials_in
from support.training import SHORT, planned

import tal_study
from benchmarks.synthetic import fabricate
from tal_study import InputError
from tal_study.reporting.stats import Estimate
from tal_study.storage.folder import StudyFolder
from tal_study.studies import time_budget
from tal_study.studies.halving import promoted, stages
from tal_study.tracking.optuna_export import export_optuna
from tal_study.trials.train import train_into

BASE = {"protocol": "digits", "tasks": 10, "method": ["icarl", "der"], "search.candidates": 24, "search.in_flight": 2}
BASE |= {"seeds": [0, 1, 2], "search.confirm_seeds": 2, "search.kind": "tpe", "search.prune": False}


def landscape(settings):
    """DER is far ahead. TAL likes r = 2 and a high rate, and `ce` a low one."""
    level = {"icarl": 40, "der": 70}[settings["method"]] + settings["seed"] % 7 / 10
    if settings["loss"] == "ce":
        return level - 3 * abs(math.log(settings["lr"] / 0.01))
    return level + 8 - 3 * math.log(settings["tal.r"] / 2) ** 2 - abs(math.log(settings["lr"] / 0.1))


def search(out, outcome=landscape, **changes):
    overrides = BASE | {key.replace("__", "."): value for key, value in changes.items()}
    return fabricate("search", {k: v for k, v in overrides.items() if v is not None}, Path(out), outcome).folder


def candidates_tasks(folder):
    ids = {trial for candidate in folder.current_search().candidates for trial in candidate.trials}
    return sum(len(folder.trial(trial).tasks) for trial in ids)


def test_pruning_trains_a_third_and_each_baseline_keeps_its_best():
    whole, pruned = (search(str(prune), search__prune=prune, search__kind="random") for prune in (False, True))
    assert candidates_tasks(pruned) <= candidates_tasks(whole) / 3
    winners = [{w.baseline: w.point for w in folder.current_search().winners} for folder in (whole, pruned)]
    assert winners[0] == winners[1] and len(winners[0]) == 2


def test_a_stopped_trial_is_no_failure_and_its_early_score_is_not_final():
    folder = search("out", search__prune=True)
    record, status = folder.current_search(), tal_study.status("out")
    assert status.complete and status.stopped == Counter(tal_study.load("out").trials["status"])["stopped"] > 0
    assert all(c.score is None and c.early for c in record.candidates if c.stopped)
    export_optuna(folder, folder.trials())
    exported = optuna.load_study(study_name="search", storage="sqlite:///out/optuna.db").trials
    assert [trial.state.name for trial in exported] == [
        "PRUNED" if c.stopped else "COMPLETE" for c in record.candidates
    ]
    page = tal_study.report("out", sections=["search"], quiet=True).read_text()
    assert "Stage 2" in page and f"trials are done, {status.stopped} stopped." in page


def test_a_new_search_prunes_if_it_has_enough_images_and_a_stored_one_keeps_its_rule(monkeypatch):
    assert not any(c.stopped for c in search("few", search__prune=None).current_search().candidates)
    monkeypatch.setattr("tal_study.studies.search._FEWEST_IMAGES_TO_PRUNE", 143)  # as many as digits has
    assert any(c.stopped for c in search("new", search__prune=None).current_search().candidates)
    search("stored", search__prune=False, search__candidates=5)
    extended = search("stored", search__prune=None)
    assert len(extended.searches()) == 1 and not any(c.stopped for c in extended.current_search().candidates)


def test_an_extended_pruned_search_decides_as_one_run_does_and_keeps_its_rule():
    search("stepwise", search__prune=True, search__candidates=5)
    stepwise = search("stepwise", search__prune=None, search__candidates=18).current_search()
    at_once = search("at once", search__prune=True, search__candidates=18).current_search()
    assert (stepwise.candidates, stepwise.winners) == (at_once.candidates, at_once.winners)


@given(st.dictionaries(st.integers(0, 50), st.tuples(st.floats(0, 100), st.sampled_from("ab"))))
def test_no_stopped_candidate_beats_one_of_its_group_that_goes_on(entries):
    merits, groups = ({index: entry[part] for index, entry in entries.items()} for part in (0, 1))
    kept = promoted(stages(3, prune=True)[0], merits, groups)
    assert {groups[index] for index in kept} == set(groups.values())
    assert all(merits[k] >= merits[i] for k in kept for i in entries if i not in kept and groups[i] == groups[k])


def test_a_trial_that_was_stopped_goes_on_to_the_unbroken_result():
    (trial, _, planner), folder = planned(SHORT), StudyFolder("out")
    folder.create("out")
    folder.add(trial.plan)
    train_into(folder, replace(trial, until=2), planner.schema, torch.device("cpu"))
    assert [(stored.status, len(stored.tasks)) for stored in trials_in("out")] == [("stopped", 2)]
    assert tal_study.train(SHORT, "out", quiet=True).metrics == tal_study.train(SHORT, "whole", quiet=True).metrics


@pytest.mark.parametrize("prune", [False, True])
def test_the_control_gets_its_own_best_rate_and_the_report_compares_best_with_best(prune):
    folder = search("out", lr=[0.01, 0.1, 1], method="icarl", search__prune=prune, search__candidates=30)
    confirming = {t.settings["loss"]: t.settings["lr"] for t in folder.trials() if t.settings["split"] == "test"}
    assert confirming == {"tal": 0.1, "ce": 0.01}
    cells = tal_study.load("out").cells.query("split == 'test' and loss == 'tal' and metric == 'nme_a_mean'")
    assert cells["gain"].tolist() == [pytest.approx(8, abs=0.5)]
    assert "lr=0.01" in tal_study.report("out", sections=["search", "main"], quiet=True).read_text()


def test_the_confirmation_can_have_other_settings_and_a_horizon_carries_over_as_a_share():
    horizons = {"low": 0.1, "high": 0.5}
    folder = search(
        "out", tal__horizon=horizons, search__candidates=2, search__confirm={"order_seed": 5, "epochs": 120}
    )
    winner = folder.current_search().winners[0]
    plan = folder.trial(winner.trials[0]).plan
    assert plan.horizon == pytest.approx(winner.point["tal.horizon"], rel=0.01)
    seen = {(t.settings["split"], t.settings["order_seed"], t.settings["epochs"]) for t in folder.trials()}
    assert seen == {("validation", 1993, 12), ("test", 5, 120)}


def test_the_sampler_leaves_a_region_that_diverges():
    def risky(settings):
        return "diverged" if settings.get("tal.r", 0) > 1.5 else landscape(settings)

    record = search("out", risky, search__candidates=50, method="icarl", seeds=[0]).current_search()
    assert sum(candidate.state == "diverged" for candidate in record.candidates[10:]) <= 16


def test_a_candidate_that_always_raises_is_given_up_but_a_fault_of_all_stops_the_search():
    record = search("some", lambda s: "failed" if s.get("tal.r", 0) > 1.5 else landscape(s)).current_search()
    assert all((c.state == "failed") == (c.point["tal.r"] > 1.5) for c in record.candidates)
    assert len(record.winners) == 2
    assert len(search("all", lambda _: "failed").current_search().proposals) < 13
    assert not tal_study.status("all").complete


def test_a_failure_that_does_not_recur_changes_nothing():
    seen = set()

    def flaky(settings):
        is_first = repr(settings) not in seen
        seen.add(repr(settings))
        return "failed" if is_first else landscape(settings)

    assert search("a", flaky, search__candidates=12).searches() == search("b", search__candidates=12).searches()


@pytest.mark.parametrize("kind", ["tpe", "random", "gp"])
def test_no_point_of_a_discrete_space_is_tried_twice(kind):
    space = {"tal__lambda": [0.9, 0.99], "tal__r": [1, 2], "der__weight_align": [True, False]}
    points = search("out", search__kind=kind, seeds=[0], **space).current_search().proposals
    assert len({repr(sorted(point.items())) for point in points}) == len(points) == 4 + 8


def test_given_points_come_first_and_a_range_can_belong_to_one_method():
    start = [{"method": "der", "tal": {"lambda": 0.995, "r": 1}}, {"tal.r": 2}]
    folder = search(
        "out",
        search__start=start,
        search__space__der__lr={"low": 0.01, "high": 0.04},
        controls=[],
        search__objective="nme_a_mean",
    )
    points = folder.current_search().proposals
    assert {"method": "der", "tal.lambda": 0.995, "tal.r": 1}.items() <= points[0].items() and points[1]["tal.r"] == 2
    assert all(("der.lr" in point) == (point["method"] == "der") for point in points)
    assert all((t.settings["lr"] <= 0.04) == (t.settings["method"] == "der") for t in folder.trials())
    assert tal_study.report("out", sections=["search"], quiet=True).exists()


@pytest.mark.parametrize("prune", [False, True])
def test_hours_end_the_search_in_time_to_confirm_and_more_hours_extend_it(monkeypatch, prune):
    def clock():
        return 10.0 * sum(len(trial.tasks) for trial in trials_in("out"))

    monkeypatch.setattr(time_budget, "time", type("Clock", (), {"monotonic": clock}))
    counts = []
    for hours in (0.6, 0.6, 0.9):
        record = search(
            "out", method="icarl", search__hours=hours, search__candidates=200, search__prune=prune
        ).current_search()
        assert record.winners and 0.6 * 3600 * hours < clock() <= 3600 * hours * 1.1
        counts.append(len(record.candidates))
    assert counts[0] == counts[1] < counts[2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"search.start": [{"tal.r": 9}]}, "tal.r=9 lies outside"),
        ({"search.start": [{"lr": 1}]}, "lr is not an axis"),
        ({"search.start": "0.995"}, "a list of points"),
        ({"search.confirm.tal.r": 1}, "the search's to choose"),
        ({"search.confirm.data.classes": 50}, "needs 50 classes"),
    ],
)
def test_bad_steering_is_refused_before_training(overrides, message):
    with pytest.raises(InputError, match=message):
        tal_study.plan("search", BASE | overrides)


def test_seeds_needed_are_those_of_the_usual_power_tables():
    assert [Estimate(5, size, 1).seeds_to_detect for size in (0.2, 0.5, -0.8, 100)] == [199, 34, 15, 2]
