import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reports import blocks, noisy

from benchmarks.synthetic import fabricate
from tal_study.reporting.latex import latex
from tal_study.reporting.table import Table

NAMES = ["=1+1", "a_b & c", "<b>", r"$\bad{ 50% #1~^ | [x]"]
COLUMN_POINTS = 237  # of CVPR's style


@pytest.fixture
def tables():
    overrides = ["protocol=digits", "method=[icarl,der]"]
    fabricate("lambda_r", overrides, "out", lambda s: "failed" if (s.get("tal.r"), s["seed"]) == (2, 1) else noisy(s))
    found = (blocks(section) for section in ("ablation", "main", "robustness", "classes", "findings", "trials"))
    return {name: block for own in found for name, block in own.items() if isinstance(block, Table)}


def test_users_text_stays_text():
    table = Table("names", NAMES[3], NAMES, [NAMES, [-1.5, None, 3, "x\ny"]], NAMES[1])
    assert list(csv.reader(table.csv().splitlines()))[1] == ["'=1+1", *NAMES[1:]]
    assert r"| =1+1 | a\_b \& c | \<b\> | \$\\bad{ 50% \#1\~^ \| \[x\] |" in table.markdown()
    assert r"a\_b \& c & \textless{}b\textgreater{}" in latex(table)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_csv_text_round_trips_and_never_starts_a_formula(text):
    _, (cell, _) = csv.reader(io.StringIO(Table("", "", ["a", "b"], [[text, 1]]).csv(), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


def test_each_csv_is_one_tidy_table(tables):
    for table in tables.values():
        header = table.csv().splitlines()[0].split(",")
        assert len(set(header)) == len(header) and not re.search(
            r"±|\[[+-]\d|\d%", "".join(table.csv().splitlines()[1:])
        )
    grid = pd.read_csv(io.StringIO(tables["grid_nme"].csv()))
    assert len(grid) == 9 + 2 and grid["best"].sum() == 1
    assert all(grid[name].dtype == float for name in ("λ", "r", "A_Mean", "A_Mean std", "Gain", "95% interval low"))


def test_each_table_that_shows_a_best_cell_says_that_it_was_selected_on_test(tables):
    for name in ("grid_nme", "main_head", "head_to_head", "per_class_nme", "time_overhead"):
        assert "selected on test" in tables[name].markdown() and "selected on test" in latex(tables[name]), name


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_compiles_and_fits_a_column_without_shrinking(tables):
    tables["names"] = Table("names", NAMES[3], NAMES, [NAMES, NAMES[::-1], ["[a", "*", "猫", ""]])
    # Measure each tabular where it would be scaled.
    measure = r"\renewcommand\resizebox[3]{\sbox0{#3}\typeout{WIDTH \the\wd0 :OF \the\linewidth}\usebox0}"
    page = rf"\textwidth={2 * COLUMN_POINTS + 20}pt\columnsep=20pt"
    body = "\n".join(f"{latex(table)}\\clearpage" for table in tables.values())
    preamble = rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs,graphicx}}{page}{measure}"
    Path("paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    widths = re.findall(r"WIDTH ([\d.]+)pt:OF ([\d.]+)pt", done.stdout)
    assert len(widths) >= len(tables) and [pair for pair in widths if float(pair[0]) > float(pair[1])] == []
    assert "table*" not in latex(tables["grid_head"]) + latex(tables["main_head"])


def test_time_overhead_needs_the_device_of_both_trials(tables):
    assert "time_overhead" in tables
    for trial in Path("out/trials").iterdir():
        if json.loads((trial / "trial.json").read_text())["settings"]["loss"] == "ce":
            (trial / "environment.json").unlink()
    assert "time_overhead" not in blocks("findings")
