import warnings
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.commands import write_study
from support.reports import blocks, drawn, edit_trials, legend_of, noisy, report, rows_of
from support.training import SHORT, TINY_IMAGES

import tal_study
from benchmarks.synthetic import fabricate
from tal_study.reporting.style import legible, styled
from tal_study.training.evaluate import sparse_confusion


def test_accuracy_axes_stop_at_100():
    study = write_study(seeds=[0, 1], controls=["ce"])
    fabricate(study, {"tal.r": [1, 2]}, "out", lambda settings: 100 - 4 * settings["seed"])
    for section, name in (
        ("tasks", "accuracy_over_tasks"),
        ("robustness", "robustness"),
        ("findings", "precision_recall"),
    ):
        assert {axes.get_ylim()[1] for axes in drawn(section, name).axes} == {100}


def test_a_figure_over_memory_sizes_has_its_ce_line():
    study = write_study(seeds=[0, 1], controls=["ce"])
    sizes = {"memory.per_class": [2, 5, 20]}
    fabricate(study, sizes, "out", lambda s: 50 + s["memory.per_class"] + 7 * (s["loss"] == "tal"))
    figure = drawn("robustness", "robustness")
    assert {"ce", "TAL"} <= set(legend_of(figure))
    lines = [list(line.get_ydata()) for line in figure.axes[0].lines]
    assert [52, 55, 70] in lines and [59, 62, 77] in lines


def test_figures_follow_the_users_style():
    fabricate(write_study(controls=["ce"]), [], "out", noisy)
    usual = drawn("tasks", "accuracy_over_tasks")
    own = {"font.family": "serif", "font.size": 17, "axes.prop_cycle": mpl.cycler(color=["red"]), "text.color": "green"}
    with mpl.rc_context(own):
        figure = drawn("tasks", "accuracy_over_tasks")
    label = figure.axes[0].xaxis.label
    assert (label.get_fontfamily()[0], label.get_fontsize()) == ("serif", 17)
    assert [line.get_color() for line in figure.axes[0].lines] == ["green", "red"]
    assert figure.get_figwidth() == pytest.approx(2 * usual.get_figwidth())


def test_a_style_that_asks_for_a_tight_layout_or_tex_still_draws():
    fabricate(write_study(controls=["ce"]), {"tal.r": [1, 2]}, "out", noisy)
    with mpl.rc_context({"figure.autolayout": True, "text.usetex": True}):
        report("out", sections=["ablation"])
    assert Path("out/report/heatmap.pdf").read_bytes().startswith(b"%PDF")


def test_any_class_names_stay_text_and_inside_the_picture(tmp_path):
    names = [*(f"Black_footed_Albatross_number_{index}" for index in range(5)), "猫", "_a & b", "<b>", r"$\bad{ 50%"]
    images.split_folders(tmp_path / "photos", names)
    for loss in ("ce", "tal"):
        tal_study.train(TINY_IMAGES | {"data.root": "photos", "loss": loss, "tasks": 2}, "<b>", quiet=True)
    with warnings.catch_warnings(action="error"):
        page = tal_study.report("<b>", sections=["classes"], quiet=True).read_text()
    assert "<b>" not in page and "<h1>&lt;b&gt;</h1>" in page and "_a &amp; b" in page

    with styled():
        figure = blocks("findings", "<b>")["features"].figure()
        figure.draw_without_rendering()
        box = figure.legends[0].get_window_extent()
    assert len(legend_of(figure)) == len(names)
    assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)


def test_a_letter_that_no_font_has_is_spelled_out():
    with styled():
        assert legible(["a\U0010fffd", "λé"]) == ["a<U+10FFFD>", "λé"]


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999) | st.just(0)), min_size=1))
def test_the_stored_confusion_counts_every_image_once(pairs):
    stored = sparse_confusion(*torch.tensor(pairs).T, 1000)
    counts = dict(zip(zip(stored["true"], stored["predicted"], strict=True), stored["count"], strict=True))
    assert counts == {pair: pairs.count(pair) for pair in pairs}


def test_the_confusion_matrix_and_the_class_table_agree_with_a_real_trials_score():
    trial = tal_study.train(SHORT, "out", quiet=True)
    assert ["confusion" in task for task in trial.tasks] == [False, False, True]
    report("out", sections=["classes"])
    counts = [row for row in rows_of("confusion") if row["Classifier"] == "head"]
    right, every = (sum(int(r["Images"]) for r in counts if all_ or r["Class"] == r["Predicted"]) for all_ in (0, 1))
    classes = rows_of("per_class_head")
    weighted = np.average([float(r["Accuracy"]) for r in classes], weights=[int(r["Images"]) for r in classes])
    assert [100 * right / every, weighted] == pytest.approx([trial.metrics["head_a_last"]] * 2)
    assert [row["Class"] for row in classes] == trial.plan.class_names

    edit_trials("tasks.json", lambda tasks: [{k: v for k, v in t.items() if k != "confusion"} for t in tasks])
    assert "has no confusion matrix" in report("out", sections=["classes"], out="older")
    assert Path("older/per_class_head.csv").exists() and not Path("older/confusion.png").exists()
