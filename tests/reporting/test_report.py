import json
from itertools import product
from pathlib import Path

import pytest
from support import images
from support.commands import trials_in, write_study
from support.reports import noisy, report, rows_of

from benchmarks.synthetic import fabricate
from tal_study import InputError


def test_a_half_finished_study_shows_every_trial_in_its_state_and_a_diverged_cell_is_never_best():
    def outcome(settings):
        at = settings.get("tal.lambda"), settings.get("tal.r")
        if at == (0.99, 2):
            return "diverged" if settings["seed"] == 1 else 90
        if at == (0.999, 1):
            return "pending" if settings["seed"] else 95
        return {(0.999, 0.5): "failed", (0.999, 2): "pending"}.get(at) or noisy(settings)

    fabricate("lambda_r", ["protocol=digits"], "out", outcome)
    page = report("out")
    assert "24 of 33 trials are done, 1 diverged, 3 failed, 5 pending" in page
    assert page.index("TAL") < page.index("<table")
    assert "[2 of 3, 1 diverged]" in page and "[0 of 3, 3 failed]" in page
    grid = {(row["λ"], row["r"]): row for row in rows_of("grid_nme")}
    assert (grid["0.99", "2"]["n"], grid["0.99", "2"]["diverged"]) == ("2", "1")
    assert (grid["0.999", "0.5"]["A_Mean"], grid["0.999", "0.5"]["failed"]) == ("", "3")
    (best,) = (at for at, row in grid.items() if row["best"] == "True")
    assert best not in (("0.99", "2"), ("0.999", "1"))
    assert "Left out for too few finished seeds: 1 setting." in page
    assert len(rows_of("unfinished")) == 9
    assert "Published" not in page
    for figure in ("heatmap", "robustness", "accuracy_over_tasks", "accuracy_matrix", "precision_recall", "q_by_age"):
        assert Path(f"out/report/{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert float(rows_of("head_to_head")[0]["Lead"]) == pytest.approx(4, abs=1)


def test_a_study_with_nothing_finished_still_reports():
    fabricate("quickstart", [], "out", lambda _: "pending")
    assert "0 of 30 trials are done" in report("out")


def test_published_figures_stand_beside_the_papers_protocol():
    fabricate("lambda_r", ["protocol=digits"], "out", noisy)
    for trial in trials_in("out"):
        (trial.path / "trial.json").write_text(json.dumps(trial.plan.to_json() | {"paper_protocol": "cifar100-10"}))
    assert "our reading" in report("out", sections=["ablation", "main"])
    ablation = {row["Loss"]: row for row in rows_of("grid_published")}
    assert (ablation["ce"]["Published"], ablation["tal λ=0.995 r=1"]["Published"]) == ("59.96", "63.36")
    assert float(ablation["ce"]["NME difference"]) == pytest.approx(50 - 59.96, abs=1)
    assert [row["Published A_Mean"] for row in rows_of("main_published")] == ["58.76", "60.82"]


def test_any_two_settings_make_a_grid():
    fabricate("quickstart", ["method=[der,icarl]", "tal.lambda=0.99", "tal.r=1", "lr=[0.1,0.01]"], "out", noisy)
    report("out", axes=("method", "lr"), sections=["ablation"])
    assert "| method | lr=0.01 | lr=0.1 |" in Path("out/report/grid_nme.md").read_text()
    places = {(row["Loss"][:2], row["method"], row["lr"]) for row in rows_of("grid_nme")}
    assert places == set(product(("ce", "ta"), ("icarl", "der"), ("0.01", "0.1")))
    with pytest.raises(InputError, match=r"Did you mean tal\.lambda"):
        report("out", axes=("lambda", "lr"))


def test_folders_merge_by_trial_and_recipes_stay_apart():
    study = write_study(controls=["ce"])
    fabricate(study, ["seeds=[0,1,2]"], "a", lambda settings: "pending" if settings["seed"] == 2 else noisy(settings))
    fabricate(study, ["seeds=[1,2]", "epochs=[2,3]"], "b", noisy)
    page = report("a", "b", out="merged/report", sections=["main", "trials"])
    assert "10 of 10 trials are done" in page
    assert [(row["Loss"][:2], row["n"]) for row in rows_of("main_nme", "merged")] == [
        ("ce", "3"),
        ("ta", "3"),
        ("ce", "2"),
        ("ta", "2"),
    ]


def test_the_main_table_has_a_column_per_protocol_and_marks_what_was_selected(tmp_path):
    images.split_folders(tmp_path / "photos", list("abcd"))
    overrides = ["protocol=[digits,images]", "data.root=photos", "method=[der,icarl,finetune]", "tal.r=[1,2]"]
    fabricate("main_table", overrides, "out", noisy)
    report("out", sections=["main"])
    table = Path("out/report/main_by_protocol_nme.md").read_text()
    header, _, *rows = (
        [entry.strip() for entry in line.split("|")[1:-1]] for line in table.splitlines() if "|" in line
    )
    assert header[2:] == [r"digits A\_Mean", r"digits A\_Last", r"images A\_Mean", r"images A\_Last"]
    assert [(row[0], row[1][:2], row[2].endswith("*")) for row in rows] == [
        (baseline, loss, loss == "ta") for baseline in ("iCaRL", "DER") for loss in ("ce", "ta")
    ]
    assert "selected on test" in table
    assert len(rows_of("main_by_protocol_head")) == 2 * (3 + 3 + 2)


def test_a_rebuilt_report_drops_its_outdated_files_and_keeps_the_users():
    study = write_study()
    fabricate(study, [], "out", lambda _: "failed")
    report("out")
    Path("out/report/notes.md").write_text("mine")
    assert Path("out/report/unfinished.csv").exists()
    fabricate(study, [], "out", noisy)
    report("out")
    assert not Path("out/report/unfinished.csv").exists()
    assert Path("out/report/notes.md").read_text() == "mine"
