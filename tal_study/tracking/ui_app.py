"""MLflow's own server, with a few lines added to its first page. `ui` starts it as a plug-in app."""

import os
from importlib import resources
from pathlib import Path
from typing import Any

OPENING = "TAL_STUDY_UI_OPENING"  # holds the argument of first_page.js, as JSON


def register(folder: Path) -> list[str]:
    """Declare the app to a server that has `folder` on its path, and give the options that select it."""
    (folder / "tal_study").symlink_to(Path(__file__).parents[1])  # it may be run from a clone, uninstalled
    declared = folder / "tal_study_ui-0.dist-info"
    declared.mkdir()
    (declared / "METADATA").write_text("Name: tal-study-ui\nVersion: 0\n", encoding="utf-8")
    (declared / "entry_points.txt").write_text(f"[mlflow.app]\ntal-study = {__name__}:create_app\n", encoding="utf-8")
    return ["--app-name", "tal-study"]


def create_app() -> Any:
    from flask import request
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    original = Path(pages.static_folder, "index.html").read_text(encoding="utf-8")
    script = (resources.files(__package__) / "first_page.js").read_text(encoding="utf-8")
    argument = os.environ[OPENING].replace("<", "\\u003c")  # so that no name can end the script
    page = original.replace("<head>", f"<head><script>({script})({argument})</script>", 1)
    pages.before_request(lambda: page if request.path == "/" else None)
    return app
