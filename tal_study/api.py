"""The commands, as Python calls. Each imports only the layers that it needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from tal_study.prediction.model import Model
    from tal_study.storage.folder import StudyFolder
    from tal_study.storage.status import Status
    from tal_study.storage.stored_trial import StoredTrial
    from tal_study.studies.preview import Plan
    from tal_study.trials.schema import Overrides

Location = Path | str


@dataclass(frozen=True)
class Tables:
    results: pd.DataFrame  # a row per trial and task
    trials: pd.DataFrame  # a row per trial
    cells: pd.DataFrame  # a row per cell and metric, with its gain over the reference
    _stored: list[StoredTrial] = field(default_factory=list, repr=False)

    @cached_property
    def classes(self) -> pd.DataFrame:
        """A row per finished trial, classifier and class, after the last task. Made on first use, as it is long."""
        from tal_study.storage.tables import classes_table

        return classes_table(self._stored).to_pandas()


@dataclass(frozen=True)
class Outcome:
    folder: Path
    status: Status  # of the trials that this run planned
    table: str


def _printer(quiet: bool) -> Callable[[str], None]:
    return lambda line: None if quiet else print(line, flush=True)


def _open(folders: tuple[Location, ...]) -> list[StudyFolder]:
    from tal_study.storage.folder import StudyFolder

    return [StudyFolder.open(folder) for folder in folders]


def plan(study: Location, overrides: Overrides = (), out: Location | None = None, address: str | None = None) -> Plan:
    """Check a study, its data and any cluster's nodes, and say what `run` would do. Leaves the folder as it is."""
    from tal_study.tuning.driver import Driver

    return Driver(study, overrides, out, address).dry_run()


def run(
    study: Location,
    overrides: Overrides = (),
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Outcome:
    """Run, resume or extend a study, given as a file or a shipped name, then write its report."""
    from tal_study.reporting.publish import publish_after_run
    from tal_study.tuning.driver import Driver

    driver, echo = Driver(study, overrides, out, address), _printer(quiet)
    with driver.running(echo, show_progress=not quiet) as trials:
        planned = {trial.plan.recipe for trial in driver.schedule.trials.values()}
        published, status = publish_after_run(driver.folder, trials, planned), driver.status()
        echo(f"\n{published.text}\n\n{status}\nReport: {published.page}")
    return Outcome(driver.folder.path, status, published.text)


def train(settings: Overrides, out: Location, quiet: bool = False) -> StoredTrial:
    """Train one trial in this process, or resume it. The result has `id`, `status`, `metrics` and `tasks`."""
    from tal_study.trials.train import train_one

    return train_one(settings, out, _printer(quiet))


def status(folder: Location) -> Status:
    from tal_study.storage.status import status_of, unproposed

    (study,) = _open((folder,))
    return status_of([trial for trial in study.trials() if not trial.dropped], unproposed(study))


def report(
    folder: Location,
    *more: Location,
    out: Location | None = None,
    axes: tuple[str, str] | None = None,
    sections: tuple[str, ...] | None = None,
    umap: bool = False,
    reference: str | None = None,
    pool_orders: bool = False,
    quiet: bool = False,
) -> Path:
    """Rebuild the report from stored results and return its page. Several folders merge into one report."""
    from tal_study.reporting.publish import ReportOptions, publish
    from tal_study.storage.folder import merged_trials
    from tal_study.storage.tables import write_tables

    folders = _open((folder, *more))
    trials = merged_trials(folders)
    published = publish(folders, trials, ReportOptions(out, axes, sections, umap, reference, pool_orders))
    if not (more or out):
        write_tables(folders[0], trials)
    _printer(quiet)(f"{published.text}\n\nReport: {published.page}")
    return published.page


def load(folder: Location, *more: Location, reference: str | None = None, pool_orders: bool = False) -> Tables:
    """The tables of one or more study folders, read afresh from their trials."""
    from tal_study.reporting.results import Results
    from tal_study.storage.folder import merged_trials
    from tal_study.storage.tables import results_table, trials_table

    folders = _open((folder, *more))
    trials = merged_trials(folders)
    cells = Results.of(folders, trials, reference, pool_orders).frame()
    return Tables(results_table(trials).to_pandas(), trials_table(trials).to_pandas(), cells, trials)


def load_model(
    trial: Location, classifier: str = "head", data_root: Location | None = None, code: Location | None = None
) -> Model:
    """The model in a trial's folder, in eval mode on the CPU. It has `classes`, `preprocess` and `predict`.

    `classifier` is `head` or `nme`. `code` is the folder of a plug-in that is not in the current one. Only NME on a
    trial that release 0.2 stored may need `data_root`.
    """
    from tal_study.prediction import loading

    root, folder = (None if place is None else Path(place).expanduser() for place in (data_root, code))
    return loading.load_model(Path(trial).expanduser(), classifier, root, folder)


def ui(folder: Location, port: int = 0, browser: bool = True) -> None:
    """Serve the MLflow UI on loopback until interrupted. Port 0 takes 5000, or any free one."""
    from tal_study.tracking.ui import serve

    serve(_open((folder,))[0], port, browser)


def catalog() -> dict[str, dict[str, str]]:
    """The shipped studies, protocols, methods, losses and backbones, each with a line about it."""
    from tal_study.studies.catalog import describe_all

    return describe_all()
