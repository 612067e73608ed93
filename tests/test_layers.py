import ast
import subprocess
import sys
from pathlib import Path

import pytest
from support import images
from support.commands import REPOSITORY

# A layer imports only itself and those before it.
LAYERS = ["util", "settings", "data", "networks", "losses", "methods", "training", "storage", "trials"]
LAYERS += ["prediction", "reporting", "tracking", "studies", "tuning"]
HEAVY = ["ray", "optuna", "mlflow", "yaml", "pandas", "scipy", "sklearn", "matplotlib", "rich", "jinja2", "psutil"]

WITHOUT = """
class Without:
    def __init__(self, finder, blocked):
        self.finder, self.blocked = finder, blocked
    def __getattr__(self, name):
        return getattr(self.finder, name)
    def find_spec(self, name, *args):
        return None if name in self.blocked else self.finder.find_spec(name, *args)
"""


def python_without(blocked, code):
    blocker = f"import sys; sys.meta_path = [Without(finder, {blocked!r}) for finder in sys.meta_path]\n"
    done = subprocess.run([sys.executable, "-c", WITHOUT + blocker + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    trees = (ast.parse(path.read_bytes()) for path in (REPOSITORY / "tal_study" / layer).rglob("*.py"))
    modules = [node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    imported = {module.split(".")[1] for module in modules if module.startswith("tal_study.")}
    assert not imported & {*LAYERS[LAYERS.index(layer) + 1 :], "api", "cli"}


def test_the_loss_needs_torch_alone():
    code = "from tal_study import TemporalAdjustedLoss; print(TemporalAdjustedLoss(10).alpha)"
    assert float(python_without([*HEAVY, "torchvision", "pyarrow", "PIL"], code)) == pytest.approx(19)


def test_help_needs_nothing():
    assert "quickstart" in python_without([*HEAVY, "torch", "numpy"], "from tal_study.cli import main; main(['-h'])")


def test_train_needs_no_ray_optuna_or_mlflow_and_report_no_torch_or_data(tmp_path):
    images.split_folders(tmp_path / "photos", list("abcd"))
    words = [
        "train",
        "protocol=images",
        "data.root=photos",
        "image_size=8",
        "backbone=resnet8",
        "epochs=1",
        "--out",
        "out",
    ]
    assert "done" in python_without(HEAVY, f"from tal_study.cli import main; sys.exit(main({words}))")
    Path("photos").rename("gone")
    code = "from tal_study.cli import main; sys.exit(main(['status', 'out']) or main(['report', 'out']))"
    assert "NME accuracy" in python_without(["torch", "ray", "mlflow"], code)
