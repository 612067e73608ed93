"""The study folders under `results/`, which the manual quotes."""

import re
import shutil
from pathlib import Path

import pytest

import tal_study

ROOT = Path(__file__).parents[1]
FOLDERS = sorted(path.parent for path in ROOT.glob("results/*/study.json"))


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
