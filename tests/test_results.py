"""The study folders under `results/`, which the manual quotes."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

import tal_study

ROOT = Path(__file__).parents[1]
FOLDERS = sorted(path.parent for path in ROOT.glob("results/*/study.json"))
PAPER_RUN = ROOT / "results" / "lambda_r"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_report_is_rebuilt_and_the_manual_quotes_its_cells(folder):
    copy = shutil.copytree(folder, "copy")
    page = tal_study.report(copy, sections=("main",), quiet=True).read_text()
    cells = tal_study.load(copy).cells.query("metric == 'head_a_mean' and n > 0")
    manual = (ROOT / "docs" / "results.md").read_text()
    assert len(cells) > 1
    assert [mean for mean in cells["mean"] if f"{mean:.2f}" not in manual] == []
    assert f"{cells['mean'].max():.2f}" in page


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_no_file_names_a_machine(folder):
    assert [path for path in folder.rglob("*.json*") if re.search(r'"host"|"/\w', path.read_text())] == []


@pytest.mark.parametrize("trial", sorted(PAPER_RUN.glob("trials/*")), ids=lambda trial: trial.name)
def test_a_trial_of_the_papers_protocol_is_whole_and_the_manual_quotes_each_task(trial):
    epochs = [json.loads(line) for line in (trial / "epochs.jsonl").read_text().splitlines()]
    assert [(epoch["task"], epoch["epoch"]) for epoch in epochs] == list(product(range(1, 11), range(1, 101)))
    tasks = json.loads((trial / "tasks.json").read_text())
    manual = (ROOT / "docs" / "results.md").read_text()
    for classifier in ("head", "nme"):
        assert " | ".join(f"{task['accuracy'][f'{classifier}_top1']:.2f}" for task in tasks) in manual


def test_lambda_r_counts_those_trials_as_done(reference_material):
    copy = shutil.copytree(PAPER_RUN, "copy")
    plan = tal_study.plan("lambda_r", {"data.root": reference_material / "data"}, copy)
    assert "30 new, 3 already done" in str(plan)
