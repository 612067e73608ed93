import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support.commands import REPOSITORY
from support.reports import noisy, report, rows_of

from benchmarks.synthetic import fabricate


@pytest.fixture
def run(monkeypatch):
    fabricate("quickstart", {"tal.lambda": [0.8, 0.9], "tal.r": [1, 2]}, "out", noisy)
    monkeypatch.setattr(sys, "argv", ["script", "out"])
    yield lambda name: runpy.run_path(REPOSITORY / "analysis" / f"{name}.py")
    plt.close("all")


def test_the_scripts_give_the_reports_figures(run):
    report("out", sections=["main"])
    best = next(row for row in rows_of("main_head") if row["Loss"].startswith("tal"))
    assert run("main_table")["table"]["gain", "digits"]["icarl", "", best["Loss"]] == pytest.approx(float(best["Gain"]))
    assert run("ablation_grid")["means"].max(axis=None) == pytest.approx(float(best["A_Mean"]))
    assert len(run("robustness")["axes"].containers) == 2
    counts = run("findings")["counts"].loc[best["Loss"]].sum()
    assert 100 * counts["correct"] / counts["images"] == pytest.approx(float(best["A_Last"]), abs=0.01)
    assert len(list(Path("out/analysis").glob("*.png"))) == 3
