from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tal_study
from benchmarks.synthetic import fabricate
from tal_study.reporting.grids import panels_of
from tal_study.reporting.results import Results
from tal_study.reporting.stats import Estimate, holm
from tal_study.reporting.verdict import Verdict
from tal_study.tuning.driver import Driver


def simulate(plans, effect, random):
    """Results held in memory, in which seeds share luck and each trial adds noise of its own."""
    luck = random.normal(0, 2, 100)
    trials = []
    for plan in plans:
        level = 50 + luck[plan.settings["seed"]] + effect(plan.settings)
        metrics = {metric: level + random.normal() for metric in ("nme_a_mean", "head_a_mean")}
        trials.append(SimpleNamespace(plan=plan, settings=plan.settings, status="done", metrics=metrics, result={}))
    return Results(trials)


def plans_of(seeds):
    return [t.plan for t in Driver("quickstart", {"seeds": list(range(seeds))}, "out", None).schedule.trials.values()]


def findings(results):
    return [finding for answer in Verdict(results).answers() for finding in answer.findings]


def test_gains_and_intervals_equal_an_independent_computation_from_the_parquet_file():
    random = np.random.default_rng(0)
    fabricate(
        "quickstart", ["seeds=[0,1,2,3]"], "out", lambda _: "failed" if random.random() < 0.1 else random.normal(60, 3)
    )
    tal_study.report("out", sections=["trials"], quiet=True)
    tasks = pd.read_parquet("out/results.parquet")
    ce = tasks.query("loss == 'ce'").groupby("seed")["nme_top1"].mean()
    reported = pd.read_csv("out/report/lambda_r.csv").query("loss == 'tal' and metric == 'nme_a_mean'")
    assert len(reported) == 9
    assert reported["n"].nunique() > 1
    for row in reported.to_dict("records"):
        own = tasks[(tasks["lambda"] == row["lambda"]) & (tasks["r"] == row["r"])].groupby("seed")["nme_top1"].mean()
        pairs = pd.concat([own, ce], axis=1).dropna().to_numpy()
        interval = stats.ttest_rel(*pairs.T).confidence_interval()
        expected = [len(own), own.mean(), own.std(), np.mean(pairs[:, 0] - pairs[:, 1]), *interval]
        assert [row[key] for key in ("n", "mean", "std", "gain", "gain_low", "gain_high")] == pytest.approx(expected)
    assert Path("out/trials.parquet").exists()


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_with_no_true_effect_at_most_5_percent_of_studies_claim_a_winner(seeds):
    plans, random = plans_of(seeds), np.random.default_rng(seeds)
    claims = [any("helped" in text for text in findings(simulate(plans, lambda _: 0, random))) for _ in range(1000)]
    print(f"false claims with {seeds} seeds: {np.mean(claims):.1%}")
    assert 0 < np.mean(claims) <= 0.06


def test_a_real_effect_is_found_and_located():
    def effect(settings):
        return 12 * (settings.get("tal.r") == 2 and settings.get("tal.lambda") == 0.99)

    results = simulate(plans_of(6), effect, np.random.default_rng(0))
    assert all(
        "TAL helped" in text and "λ=0.99, r=2" in text and "selected on test" in text for text in findings(results)
    )
    best, tied = panels_of(results)[0].standing("nme_a_mean")
    assert (best.name, tied) == ("tal λ=0.99 r=2", set())


def test_the_truly_best_cell_is_seldom_ruled_out():
    plans, random, ruled_out = plans_of(3), np.random.default_rng(0), []
    for _ in range(500):
        (panel,) = panels_of(simulate(plans, lambda _: 0, random))
        best, tied = panel.standing("nme_a_mean")
        ruled_out.append(panel.cells[0.995, 1] not in {best, *tied})
    assert np.mean(ruled_out) <= 0.06


def test_one_seed_gives_no_interval_and_no_winner():
    results = simulate(plans_of(1), lambda settings: 30 * (settings["loss"] == "tal"), np.random.default_rng(0))
    assert all("no interval and no winner" in text for text in findings(results))
    assert panels_of(results)[0].standing("nme_a_mean") == (None, set())
    assert results.frame()["gain_low"].isna().all()


@given(st.lists(st.integers(-500, 500), min_size=2, max_size=20, unique=True))
def test_p_values_equal_scipys(values):
    assert Estimate.of(values).p == pytest.approx(stats.ttest_1samp(values, 0).pvalue)


def test_seeds_that_agree_exactly_prove_nothing():
    assert Estimate.of([0.1 + 0.2, 0.3]).p == 1


def test_holm_steps_down_and_stops():
    assert holm([0.04, 0.01, 0.016, 0.03]) == [False, True, True, False]
