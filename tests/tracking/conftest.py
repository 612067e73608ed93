import pytest
from support.tracking import empty_store

from tal_study.storage.folder import StudyFolder


@pytest.fixture(params=["embedded", "client"])
def uri(request, in_own_folder):
    """None for the embedded store, which is written in SQL. The other goes through MLflow's client."""
    if request.param == "client":
        return empty_store("lab.db")
    request.getfixturevalue("embedded")
    return None


@pytest.fixture
def embedded(in_own_folder):
    StudyFolder("out").create("study")
    empty_store("out/mlflow.db")
