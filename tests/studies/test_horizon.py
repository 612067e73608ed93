import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.training import TINY_IMAGES, planned

import tal_study
from tal_study import TAL, InputError
from tal_study.tuning.driver import Driver


def plan_of(**settings):
    return planned({"protocol": "digits"} | {key.replace("__", "."): v for key, v in settings.items()})[0].plan


def test_short_protocols_take_the_papers_share_of_a_task():
    plan = plan_of()
    assert (plan.task_steps, plan.lam) == (120, 0.806)
    assert plan.horizon == pytest.approx(1 / (1 - 0.995) / 4660, rel=0.01)
    assert plan_of(epochs=120).lam == 0.9806
    assert plan.doubts() == []


def test_a_horizon_and_its_lambda_are_one_trial_and_cannot_both_be_given():
    assert plan_of(tal__horizon=0.25).id == plan_of(tal__lambda=0.9667).id
    with pytest.raises(InputError, match="exclude each other"):
        plan_of(tal__horizon=0.25, tal__lambda=0.9)


@given(st.floats(1e-4, 1000), st.integers(1, 10**8))
def test_lambda_has_the_horizon_asked_for_down_to_two_steps(horizon, steps):
    lam = TAL.settle(TAL.Options(horizon=horizon), steps).lam
    assert 1 / (1 - lam) == pytest.approx(max(2, horizon * steps), rel=0.006)


def test_seeds_with_their_own_class_orders_share_a_cell(tmp_path):
    for index, name in enumerate("abcdef"):
        images.class_folders(tmp_path / "photos", [name], per_class=5 + 12 * index, first=100 * index)
    settings = TINY_IMAGES | {"data.root": "photos", "order_seed": "seed", "batch_size": 4, "epochs": 30, "tasks": 2}
    assert len({planned(settings | {"seed": seed})[0].plan.cell for seed in range(6)}) == 1


def test_a_variant_of_tal_starts_from_the_same_horizon(tmp_path):
    (tmp_path / "variant.py").write_text("from tal_study import TAL\nclass Mine(TAL): pass")
    trials = Driver("lambda_r", {"protocol": "digits", "controls": ["variant:Mine"]}, "out", None).schedule.trials
    assert {t.settings["mine.lambda"] for t in trials.values() if "mine.r" in t.settings} == {0.806}


def test_the_plan_says_when_a_study_cannot_answer():
    notes = " ".join(tal_study.plan("quickstart", {"tal.lambda": 0.995, "memory.per_class": 500}).notes)
    assert "Q never settles" in notes and "holds whole classes" in notes
    assert tal_study.plan("quickstart").notes == []
