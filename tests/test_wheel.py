import os
import subprocess
import sys
import zipfile
from pathlib import Path

from support.commands import REPOSITORY, tal_study


def test_the_wheel_holds_all_that_a_run_from_another_folder_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert Path("site/tal_study/py.typed").exists()
    assert Path("site/tal_study/data/classes/imagenet100.txt").exists()
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = [sys.executable, "-c", "from tal_study.studies.study_file import locate; print(locate('quickstart'))"]
    assert subprocess.check_output(where, env=installed, text=True).startswith(str(tmp_path / "site"))
    assert "lambda_r" in tal_study("list", env=installed)
    assert "2 done" in tal_study(
        "run", "quickstart", "seeds=[0]", "tal.r=1", "tal.lambda=0.99", "epochs=1", env=installed
    )
