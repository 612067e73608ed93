import csv
import html
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.commands import REPOSITORY, trials_in, write_study
from support.training import TINY_IMAGES

import tal_study
from benchmarks.synthetic import fabricate
from tal_study import InputError
from tal_study.reporting.table import Table

NAMES = ["=1+1", "a_b & c", "<b>", r"$\bad{ 50% #1~^ | [x]"]


def noisy(settings):
    noise = np.random.default_rng([settings["seed"], len(json.dumps(settings)), round(100 * settings.get("tal.r", 0))])
    return 50 + 4 * (settings["loss"] == "tal") + noise.normal(0, 0.3)


def report(*folders, **options):
    return html.unescape(tal_study.report(*folders, quiet=True, **options).read_text())


def rows_of(name, folder="out"):
    with Path(folder, "report", f"{name}.csv").open(newline="") as table:
        return list(csv.DictReader(table))


def compiles(tables):
    body = "\n".join(f"{path.read_text()}\\clearpage" for path in tables)
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:]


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
    grid = {row["λ"]: row for row in rows_of("grid_nme")}
    assert grid["0.99"]["r=2"].endswith("[2 of 3, 1 diverged]")
    assert grid["0.999"]["r=0.5"] == "[0 of 3, 3 failed]"
    assert "*" not in grid["0.99"]["r=2"] + grid["0.999"]["r=1"]
    assert len(rows_of("unfinished")) == 9
    assert "Published" not in page
    for figure in ("heatmap", "robustness", "accuracy_over_tasks", "accuracy_matrix", "precision_recall", "q_by_age"):
        assert Path(f"out/report/{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert float(rows_of("against_balanced")[0]["Difference"]) == pytest.approx(4, abs=1)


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
    assert list(rows_of("grid_nme")[0]) == ["method", "lr=0.01", "lr=0.1"]
    assert [row["method"] for row in rows_of("grid_nme")][:2] == ["icarl", "der"]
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


def test_the_main_table_has_a_column_per_protocol(tmp_path):
    images.split_folders(tmp_path / "photos", list("abcd"))
    overrides = ["protocol=[digits,images]", "data.root=photos", "method=[der,icarl,finetune]", "seeds=[0,1]"]
    fabricate("main_table", overrides, "out", noisy)
    report("out", sections=["main", "tasks"])
    table = rows_of("main_by_protocol_head")
    assert [row["Baseline"] for row in table] == ["iCaRL", "iCaRL", "DER", "DER", "finetune"]
    assert list(table[0])[2:] == ["digits A_Mean", "digits A_Last", "images A_Mean", "images A_Last"]


def test_a_searchs_headline_is_its_current_confirmed_result():
    def outcome(settings):
        return noisy(settings) + settings.get("tal.r", 0) * (settings["split"] == "validation")

    overrides = {"protocol": "digits", "method": "icarl", "search.in_flight": 2}
    for candidates in (1, 12):
        record = fabricate(
            "search", overrides | {"search.candidates": candidates}, "out", outcome
        ).folder.current_search()
    assert len(record.confirmed_cells) == 2
    answer = report("out", sections=["search"]).split("<nav>")[0]
    assert answer.count("TAL helped") == 2
    assert f"r={record.winners[0].point['tal.r']:g}, update=paper, selected on validation, retested" in answer
    assert "5 seeds" in answer and "validation split" not in answer
    assert all(
        Path(f"out/report/search_{name}.png").exists() for name in ("history", "slices", "contour", "importance")
    )


def test_users_names_stay_text_in_every_format(tmp_path):
    images.split_folders(tmp_path / "photos", NAMES)
    for loss in ("ce", "tal"):
        tal_study.train(TINY_IMAGES | {"data.root": "photos", "loss": loss, "order_seed": 0}, "<b>", quiet=True)
    page = tal_study.report("<b>", quiet=True).read_text()
    assert "<b>" not in page and "<h1>&lt;b&gt;</h1>" in page and "a_b &amp; c" in page

    table = Table("names", NAMES[3], NAMES, [NAMES, [-1.5, None, 3, "x\ny"]], NAMES[1])
    assert list(csv.reader(table.csv().splitlines()))[1] == ["'=1+1", *NAMES[1:]]
    assert r"| =1+1 | a\_b \& c | \<b\> | \$\\bad{ 50% \#1\~^ \| \[x\] |" in table.markdown()
    assert r"a\_b \& c & \textless{}b\textgreater{}" in table.latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_compiles():
    fabricate("lambda_r", ["protocol=digits"], "out", lambda s: "failed" if s.get("tal.r") == 2 else noisy(s))
    report("out", sections=["ablation", "main", "trials"])
    Path("out/report/names.tex").write_text(
        Table("names", NAMES[3], NAMES, [NAMES, NAMES[::-1], ["[a", "*", "", ""]]).latex()
    )
    compiles(Path("out/report").glob("*.tex"))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_csv_text_round_trips_and_never_starts_a_formula(text):
    _, (cell, _) = csv.reader(io.StringIO(Table("", "", ["a", "b"], [[text, 1]]).csv(), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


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


@pytest.mark.parametrize(
    ("script", "product"),
    [
        ("ablation_grid", "heatmap.png"),
        ("robustness", "robustness.png"),
        ("main_table", "main_nme.tex"),
        ("findings", "q_by_age.pdf"),
    ],
)
def test_the_analysis_scripts(script, product):
    fabricate("quickstart", ["tal.lambda=0.99"], "out", noisy)
    subprocess.run([sys.executable, REPOSITORY / "analysis" / f"{script}.py", "out"], check=True, capture_output=True)
    assert Path("out/report", product).stat().st_size > 0
