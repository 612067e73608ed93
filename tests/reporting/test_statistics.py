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
from tal_study.reporting.claims import claim_of
from tal_study.reporting.grids import panels_of
from tal_study.reporting.results import Results
from tal_study.reporting.stats import Estimate, holm
from tal_study.reporting.verdict import Verdict
from tal_study.tuning.driver import Driver

METHODS = {"method": ["der", "icarl"], "tal.lambda": 0.99}


def simulate(plans, effect, random, reference="ce"):
    """Results held in memory, in which seeds share luck and each trial adds noise of its own."""
    luck = random.normal(0, 2, 100)
    trials = []
    for plan in plans:
        level = 50 + luck[plan.settings["seed"]] + effect(plan.settings)
        metrics = {metric: level + random.normal() for metric in ("nme_a_mean", "head_a_mean")}
        trials.append(SimpleNamespace(plan=plan, settings=plan.settings, status="done", metrics=metrics, result={}))
    return Results(trials, reference=reference)


def plans_of(seeds, **more):
    overrides = {"seeds": list(range(seeds)), "tal.lambda": [0.99, 0.995, 0.999]} | more
    return [trial.plan for trial in Driver("quickstart", overrides, "out", None).schedule.trials.values()]


def claim_about_tal(results):
    return claim_of(results.recipes[0].arms["tal"], Verdict(results), results.reference)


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


@pytest.mark.parametrize(("seeds", "reference"), [(2, "ce"), (3, "ce"), (5, "ce"), (3, "tal"), (3, "der")])
def test_with_no_true_effect_at_most_5_percent_of_studies_claim_any_difference(seeds, reference):
    plans = plans_of(seeds, **{"ce": {}, "tal": {"controls": ["ce", "balanced"]}}.get(reference, METHODS))
    random = np.random.default_rng(seeds)
    claims = [bool(Verdict(simulate(plans, lambda _: 0, random, reference)).signs) for _ in range(1000)]
    print(f"false claims with {seeds} seeds against {reference}: {np.mean(claims):.1%}")
    assert 0 < np.mean(claims) <= 0.06


def test_a_real_effect_is_found_and_located():
    def effect(settings):
        return 12 * (settings.get("tal.r") == 2 and settings.get("tal.lambda") == 0.99)

    results = simulate(plans_of(6), effect, np.random.default_rng(0))
    claim = claim_about_tal(results)
    assert claim.headline.startswith("TAL helped") and len(claim.findings) == 2
    assert all("λ=0.99 (horizon 83%), r=2" in text and "selected on test" in text for text in claim.findings)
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
    assert ["no interval and no winner" in text for text in claim_about_tal(results).findings] == [True, True]
    assert panels_of(results)[0].standing("nme_a_mean") == (None, set())
    assert results.frame()["gain_low"].isna().all()


@given(st.lists(st.integers(-500, 500), min_size=2, max_size=20, unique=True))
def test_p_values_equal_scipys(values):
    assert Estimate.of(values).p == pytest.approx(stats.ttest_1samp(values, 0).pvalue)


def test_seeds_that_agree_exactly_prove_nothing():
    assert Estimate.of([0.1 + 0.2, 0.3]).p == 1


def test_holm_steps_down_and_stops():
    assert holm([0.04, 0.01, 0.016, 0.03]) == [False, True, True, False]


def test_a_fallen_hypothesis_passes_its_weight_on():
    assert holm([0.024, 0.02, 0.9], [2, 1, 1]) == [True, True, False]
    assert holm([0.026, 0.02, 0.9], [2, 1, 1]) == [False, False, False]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.sampled_from([0.25, 1, 8]))
def test_equal_weights_give_plain_holm_which_rejects_all_that_bonferroni_does(p_values, weight):
    rejected = holm(p_values, [weight] * len(p_values))
    assert rejected == holm(p_values)
    assert all(falls for falls, p in zip(rejected, p_values, strict=True) if p < 0.049 / len(p_values))
