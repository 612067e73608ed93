"""Every loss is an equal, and is compared on shared seeds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.commands import write_study
from support.reports import answer, blocks, drawn, edit_trials, legend_of, noisy, report, rows_of

import tal_study
from benchmarks.synthetic import fabricate
from tal_study import InputError
from tal_study.cli import main

PLUGINS = """
from dataclasses import dataclass
from tal_study import TAL, Criterion

class Focal(Criterion):
    @dataclass(frozen=True)
    class Options:
        gamma: float = 2.0

class Variant(TAL):
    pass
"""
LEVELS = {"ce": 50, "balanced": 54, "tal": 58, "arms:Focal": 46, "arms:Variant": 66}


def five_losses(**overrides):
    Path("arms.py").write_text(PLUGINS)
    study = write_study(seeds=[0, 1, 2], controls=["ce", "balanced"])
    given = {"loss": ["tal", "arms:Focal", "arms:Variant"], "tal.lambda": 0.5} | overrides
    fabricate(study, given, "out", lambda s: LEVELS[s["loss"]] + noisy(s) - 50 - 4 * (s["loss"] == "tal"))


def test_five_losses_are_all_in_the_main_table_the_answer_and_the_figures():
    five_losses()
    page = report("out", sections=["main"])
    table = Path("out/report/main_head.md").read_text()
    names = [line.split()[1] for line in table.splitlines() if line.startswith("|")][2:]
    assert names == ["ce", "tal", "ce", "balanced", "arms:Focal", "arms:Variant"]
    assert "| ce + logit adjustment | 47." in table or "| ce + logit adjustment | 46." in table
    assert all(text in page for text in ("TAL helped", "arms:Focal hurt", "arms:Variant helped", "balanced helped"))
    assert "NME, highest first over 3 seeds: arms:Variant 6" in page

    curves = legend_of(drawn("tasks", "accuracy_over_tasks"))
    assert len(curves) == 6 and {label.split()[0] for label in curves} == set(LEVELS)
    assert blocks("classes")["per_class_head"].columns[2:] == ["ce", "TAL", "balanced", "arms:Focal", "arms:Variant"]
    with_q = [axes.get_title().split()[0] for axes in drawn("findings", "q_by_age").axes if axes.get_title()]
    assert with_q == ["tal", "arms:Variant"]


def test_gains_follow_the_reference_that_the_command_names():
    five_losses()
    assert main(["report", "out", "--reference", "TAL", "--sections", "trials"]) == 0
    rows = pd.read_csv("out/report/lambda_r.csv").query("metric == 'head_a_mean'").set_index("loss")
    assert rows["gain"].drop("tal").to_dict() == pytest.approx(
        (rows["mean"] - rows["mean"]["tal"]).drop("tal").to_dict()
    )
    assert np.isnan(rows["gain"]["tal"]) and set(rows["reference"]) == {"tal"}
    assert "arms:Variant beat TAL" in Path("out/report/trials.html").read_text()
    assert "TAL lost to arms:Variant" in answer("out", reference="variant")
    with pytest.raises(InputError, match=r"no trial here has the loss or method 'balancd'\. Did you mean balanced"):
        tal_study.load("out", reference="balancd")


def test_each_plug_in_gets_a_grid_of_its_own_options():
    five_losses(**{"variant.horizon": [0.2, 0.4], "variant.r": [1, 2], "focal.gamma": [1, 2]})
    tables = blocks("ablation")
    assert tables["grid_nme"].columns == ["variant.lambda (horizon)", "variant.r=1", "variant.r=2"]
    assert [row[0].split()[0] for row in tables["grid_nme"].rows[2:]] == ["ce", "tal", "balanced", "arms:Focal"]
    assert tables["grid_2_nme"].columns[0] == "focal.gamma"
    assert set(tal_study.load("out").trials.query("loss == 'arms:Variant'")["r"]) == {1, 2}


def test_methods_are_compared_under_each_loss():
    study = write_study(seeds=[0, 1, 2], controls=["ce"], method="der", reference="icarl")
    fabricate(study, [], "out", lambda settings: noisy(settings) + 20 * (settings["method"] == "der"))
    text = answer("out")
    assert "DER with ce beat iCaRL" in text and "DER with TAL beat iCaRL" in text
    assert legend_of(drawn("findings", "recall_change"))[0] == "ce"


def test_a_method_under_ce_alone_is_a_rival_of_the_losses():
    fabricate(
        "rivals", ["protocol=digits"], "out", lambda settings: noisy(settings) + 20 * (settings["method"] == "wa")
    )
    page = report("out", sections=["main"])
    assert page.count('<p class="headline">') == 6 and "WA helped" in page and "over 3 seeds: WA " in page
    leads = {row["Against"]: float(row["Lead"]) for row in rows_of("head_to_head") if row["Loss"].startswith("tal")}
    assert (leads["BiC"], leads["WA"]) == pytest.approx((4, -16), abs=1)
    assert "WA beat TAL" in answer("out", reference="tal")


def test_logit_adjustment_is_a_rival_where_trials_recorded_it():
    fabricate(write_study(seeds=[0, 1], controls=["ce"]), [], "out", noisy)
    loaded = tal_study.load("out")
    (row,) = loaded.cells.query("metric == 'adjusted_a_mean'").to_dict("records")
    assert (row["loss"], row["gain"], row["gain_n"]) == ("ce", pytest.approx(2), 2)
    assert loaded.results.groupby("loss")["adjusted_top1"].count().to_dict() == {"ce": 6, "tal": 0}

    edit_trials("result.json", lambda r: r | {"metrics": {k: v for k, v in r["metrics"].items() if "adj" not in k}})
    assert "adjustment" not in report("out", sections=["main"])


def uneven_seeds():
    """r=1 wins on the two seeds that it has. The other two are easy ones."""

    def outcome(settings):
        if settings.get("tal.r") == 1 and settings["seed"] > 1:
            return "pending"
        return 50 + 20 * (settings["seed"] > 1) + {1: 6, 2: 3, None: 0}[settings.get("tal.r")] + settings["seed"]

    fabricate(write_study(seeds=[0, 1, 2, 3], controls=["ce"]), {"tal.r": [1, 2], "tal.lambda": 0.5}, "out", outcome)


def test_the_best_cell_is_the_best_on_shared_seeds():
    uneven_seeds()
    assert "r=1, scored 56.50%, which is 6.00 points above ce" in report("out", sections=["main"])
    assert [(row["Loss"], row["Gain"]) for row in rows_of("main_nme")] == [("ce", ""), ("tal λ=0.5 r=1", "6.0")]


def test_figures_leave_out_seeds_that_not_all_have():
    uneven_seeds()
    curves = drawn("tasks", "accuracy_over_tasks").axes[0].lines
    assert [line.get_ydata()[0] for line in curves] == pytest.approx([50.5, 56.5])
    assert max(y for line in drawn("robustness", "robustness").axes[0].lines for y in line.get_ydata()) == 57
    assert "Only seeds that all have finished are used: 2." in blocks("tasks")["accuracy_over_tasks"].caption


def test_class_orders_pool_into_one_interval_with_each_order_as_one_value():
    fabricate(write_study(seeds=[0, 1], controls=["ce"]), {"order_seed": [1, 2, 3]}, "out", noisy)
    assert "--pool-orders" in answer("out")
    by_order = (
        tal_study.load("out").cells.query("metric == 'nme_a_mean'").pivot(index="variant", columns="loss")["mean"]
    )
    (row,) = (
        tal_study.load("out", pool_orders=True).cells.query("metric == 'nme_a_mean' and loss == 'tal'").itertuples()
    )
    interval = stats.ttest_rel(by_order["tal"], by_order["ce"]).confidence_interval()
    assert (row.n, row.std, row.gain_low, row.gain_high) == pytest.approx((3, by_order["tal"].std(), *interval))
    page = report("out", pool_orders=True, sections=["main", "tasks"])
    assert "3 class orders" in page and "--pool-orders" not in page
