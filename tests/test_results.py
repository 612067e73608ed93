"""The study folders under `results/`, which the manual quotes."""

import json
import re
import shutil
from pathlib import Path

import pytest

import tal_study

ROOT = Path(__file__).parents[1]
FOLDERS = sorted(path.parent for path in ROOT.glob("results/*/study.json"))
WITH_RESULTS = [folder for folder in FOLDERS if any(folder.glob("trials/*/result.json"))]
UNFINISHED = sorted(path for path in ROOT.glob("results/*/trials/*") if not (path / "result.json").exists())


@pytest.mark.parametrize("folder", WITH_RESULTS, ids=lambda folder: folder.name)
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


@pytest.mark.parametrize("trial", UNFINISHED, ids=lambda trial: trial.name)
def test_an_unfinished_trial_has_the_checkpoint_of_its_last_task_and_the_manual_quotes_its_scores(trial):
    tasks = json.loads((trial / "tasks.json").read_text())
    with pytest.warns(UserWarning, match=f"finished {len(tasks)} of"):
        model = tal_study.load_model(trial, classifier="nme")
    assert len(model.classes) == tasks[-1]["classes"]
    manual = (ROOT / "docs" / "results.md").read_text()
    for classifier in ("head", "nme"):
        assert " | ".join(f"{task['accuracy'][f'{classifier}_top1']:.2f}" for task in tasks) in manual
