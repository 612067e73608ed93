import re
from pathlib import Path

from support.commands import write_study
from support.reports import answer, blocks, edit_trials, noisy, report

import tal_study
from benchmarks.synthetic import fabricate


def study(outcome=noisy, **overrides):
    fabricate(write_study(seeds=[0, 1, 2], controls=["ce"]), overrides, "out", outcome)


def test_a_loss_is_said_in_plain_words_and_the_terms_are_explained():
    study(lambda settings: noisy(settings) - 14 * (settings["loss"] == "tal"))
    page = report("out", sections=["trials"])
    assert "against plain cross-entropy (ce)" in page and "TAL hurt, with either classifier." in page
    assert re.search(r"which is (9|10)\.\d\d points below ce", page)
    assert all(f"<dt>{term}:</dt>" in page for term in ("λ", "r", "horizon", "NME", "Head", "A_Mean", "ce"))
    assert 'class="doubt"' not in page


def test_a_grid_over_horizons_is_the_lambda_by_r_table():
    study(**{"tal.horizon": [0.2, 0.4], "tal.r": [1, 2]})
    table, lambdas = blocks("ablation")["grid_nme"], sorted(set(tal_study.load("out").trials["lambda"].dropna()))
    assert table.columns == ["λ (horizon)", "r=1", "r=2"]
    assert [row[0] for row in table.rows] == [f"{lambdas[0]} (20%)", f"{lambdas[1]} (40%)", "ce"]


def test_trials_that_know_no_horizon_report_without_one():
    study(**{"tal.lambda": [0.9, 0.99]})
    edit_trials("trial.json", lambda plan: {key: value for key, value in plan.items() if key != "task_steps"})
    assert "horizon" not in answer("out")
    assert blocks("ablation")["grid_nme"].columns[0] == "λ"


def test_it_says_when_a_study_cannot_answer_its_question():
    study(lambda _: 31, **{"tal.lambda": 0.999, "memory.per_class": 1000})
    text = answer("out")
    assert all(doubt in text for doubt in ("Q never settles", "memory holds whole classes", "Scores are at chance"))
    assert text.index("at chance") < text.index("TAL showed")


def test_on_frozen_features_the_head_decides_and_the_best_trial_is_named():
    def outcome(settings):
        return noisy(settings) + 5 * settings.get("tal.r", 0)

    study(outcome, **{"tal.r": [1, 2]})
    edit_trials("trial.json", lambda plan: plan | {"frozen_features": True})
    text = answer("out")
    assert "backbone is frozen" in text and "<li>Head:" in text and "<li>NME:" not in text
    folder = Path(re.search(r"out/trials/\w+", text)[0])
    (trial,) = tal_study.load("out").trials.query("trial_id == @folder.name").itertuples()
    assert folder.is_dir() and (trial.r, trial.seed) == (2, 0)
