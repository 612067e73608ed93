"""An experiment on a tracking server, through MLflow's client."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tal_study.storage.folder import StudyFolder
from tal_study.tracking.connection import ARTIFACTS, Server, client_for
from tal_study.tracking.records import EXPERIMENT_TAGS, HIDDEN, NAME, STUDY, Files, Point, Run, write_files
from tal_study.util.errors import InputError
from tal_study.util.files import digest

if TYPE_CHECKING:
    from mlflow.entities import Experiment

_PAGE = 250  # runs; a slow server must list them within the timeout


class ServerStore:
    writes_deleted_runs = False

    def __init__(self, folder: StudyFolder, server: Server) -> None:
        self.client, self.is_shared = client_for(server.uri), server.experiment is not None
        experiment = self._experiment(folder, server)
        self.experiment_id: str = experiment.experiment_id
        self.identity = [self.experiment_id, experiment.creation_time]

    def _experiment(self, folder: StudyFolder, server: Server) -> Experiment:
        from mlflow.entities import ViewType

        # Two people's studies are often called the same.
        name = server.experiment or f"{folder.name}-{folder.meta['uid']}"
        mark = HIDDEN + digest([folder.meta["uid"], name])  # finds it again under any other name
        marked = self.client.search_experiments(ViewType.ALL, 1, f"tags.`{mark}` = 'true'")
        if (experiment := marked[0] if marked else self.client.get_experiment_by_name(name)) is None:
            location = None if server.uri.startswith(("http", "databricks")) else (folder.path / ARTIFACTS).as_uri()
            created = self.client.create_experiment(name, location, EXPERIMENT_TAGS | {mark: "true"})
            return self.client.get_experiment(created)
        if experiment.lifecycle_stage == "deleted":
            raise InputError(
                f"The MLflow experiment {experiment.name!r} was deleted, so nothing is logged. Bring it back with "
                f"`mlflow experiments restore -x {experiment.experiment_id}`, or name another in mlflow.experiment."
            )
        if not marked:
            self.client.set_experiment_tag(experiment.experiment_id, mark, "true")
        return experiment

    def together(self) -> nullcontext[None]:
        return nullcontext()

    def list(self, study: str) -> Iterable[Run]:
        # Release 0.2 set only the second tag, and users can remove that one.
        queries = [f"tags.`{tag}` = '{study}'" for tag in (STUDY, "study")] if self.is_shared else [""]
        return {run.id: run for query in queries for run in self._search(query)}.values()

    def _search(self, query: str) -> Iterator[Run]:
        from mlflow.entities import ViewType

        page = self.client.search_runs([self.experiment_id], query, ViewType.ALL, _PAGE)
        yield from map(_run, page)
        while page.token:
            page = self.client.search_runs([self.experiment_id], query, ViewType.ALL, _PAGE, page_token=page.token)
            yield from map(_run, page)

    def get(self, run_id: str) -> Run:
        return _run(self.client.get_run(run_id))

    def create(self, started: int, tags: dict[str, str]) -> Run:
        return _run(self.client.create_run(self.experiment_id, started, tags, tags[NAME]))

    def log(self, run_id: str, points: Iterable[Point], params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        # The client cuts a long batch up, and would send the tags with the first part.
        metrics = [Metric(*point) for point in points]
        self.client.log_batch(run_id, metrics, [Param(*pair) for pair in params.items()], synchronous=True)
        self.client.log_batch(run_id, tags=[RunTag(*pair) for pair in tags.items()], synchronous=True)

    def set_status(self, run_id: str, status: str, ended: int | None) -> None:
        if ended is None:
            self.client.update_run(run_id, status)
        else:
            self.client.set_terminated(run_id, status, ended)

    def delete(self, run_id: str) -> None:
        self.client.delete_run(run_id)

    def upload(self, run_id: str, files: Files) -> None:
        with TemporaryDirectory() as gathered:
            write_files(Path(gathered), files)
            self.client.log_artifacts(run_id, gathered)

    def experiment_tags(self) -> dict[str, str]:
        return self.client.get_experiment(self.experiment_id).tags

    def tag_experiment(self, key: str, value: str) -> None:
        self.client.set_experiment_tag(self.experiment_id, key, value)


def _run(run: Any) -> Run:
    info, data = run.info, run.data
    # `data.metrics` has the values alone.
    latest = {m.key: Point(m.key, m.value, m.timestamp, m.step) for m in data.to_proto().metrics}
    deleted = info.lifecycle_stage == "deleted"
    return Run(info.run_id, info.status, deleted, data.tags, info.start_time, frozenset(data.params), latest)
