"""Run a study: plan its trials, train the missing ones on Ray, and keep the derived stores current."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tal_study.data.cache import cache_home
from tal_study.data.shelf import Entry
from tal_study.storage.folder import StudyFolder
from tal_study.storage.status import Status, status_of
from tal_study.storage.stored_trial import StoredTrial
from tal_study.studies.definition import load_study
from tal_study.studies.estimate import describe_cost, ran_on
from tal_study.studies.grid import Grid
from tal_study.studies.preview import Plan, describe_horizons, describe_tasks, oscillating_cells
from tal_study.studies.search import Search
from tal_study.tracking.optuna_export import export_optuna
from tal_study.tracking.sync import tracking
from tal_study.trials.device import cards_problem
from tal_study.trials.planner import Planner, Trial
from tal_study.trials.plugin_bundle import Bundle
from tal_study.trials.plugins import BASES
from tal_study.trials.schema import Overrides
from tal_study.trials.source import installation
from tal_study.tuning import ray_connection
from tal_study.tuning.progress import showing_progress
from tal_study.tuning.queue import TrialQueue
from tal_study.tuning.resources import allot, this_machine
from tal_study.util.errors import InputError, blaming
from tal_study.util.wording import counted

if TYPE_CHECKING:
    from tal_study.tuning.desk import Desk
    from tal_study.tuning.worker import Setup


class Driver:
    """Making one checks the study and its data, and writes nothing but the data cache."""

    def __init__(self, study: Path | str, overrides: Overrides, out: Path | str | None, address: str | None) -> None:
        self.study, self.address = load_study(study, overrides), address
        self.folder = StudyFolder(out or Path("runs", self.study.name))
        self.planner = Planner(self.study.schema)
        with blaming(self.study.source):
            is_grid = self.study.options.kind == "grid"
            self.schedule = Grid(self.study, self.planner) if is_grid else Search(self.study, self.planner, self.folder)
        self.queue = TrialQueue(self.schedule, self.folder)

    def dry_run(self) -> Plan:
        with ExitStack() as stack:
            self._find_resources(stack)
            nearest = next(path for path in (self.folder.path, *self.folder.path.parents) if path.exists())
            if not os.access(nearest, os.W_OK):
                raise InputError(f"cannot write to {self.folder.path}")
            if self.on_cluster:
                self._open_desk(stack)
            elif self.allotment.device == "cuda" and (problem := cards_problem()):
                raise InputError(f"device: {problem}")
            return self._plan()

    @contextmanager
    def running(self, echo: Callable[[str], None], show_progress: bool) -> Iterator[list[StoredTrial]]:
        """Train, then yield every trial in the folder. A report written meanwhile goes to MLflow as well."""
        with ExitStack() as held:
            with ExitStack() as workers:
                self._find_resources(workers)
                self.folder.create(self.study.name)
                held.enter_context(self.folder.driving())
                self.record_plan()
                echo(str(self._plan()))
                options = self.study.options
                tracker = held.enter_context(tracking(self.folder, options.tracking_uri, options.experiment, echo))
                if self.queue.waiting:
                    workers.enter_context(tracker.following(lambda: [*self.queue.active, *self.queue.settled]))
                    self._train(workers, echo, show_progress)
            trials = self.folder.trials(self.queue.stored)
            export_optuna(self.folder, trials)
            yield trials
            tracker.finish(trials)

    def status(self) -> Status:
        return status_of(list(map(self.queue.stored, self.queue.planned)), self.schedule.to_come)

    def record_plan(self) -> None:
        self.planner.record_data(self.folder)
        self.queue.refill()
        options = self.study.options
        self.folder.update(search=self.schedule.key, objective=options.objective, reference=options.reference)
        self.folder.drop_others(keep=self.schedule.trials)

    def _train(self, stack: ExitStack, echo: Callable[[str], None], show_progress: bool) -> None:
        for trial in self.queue.waiting:
            self.planner.entries(trial)  # features are extracted while nothing else needs the machine
        if not self.on_cluster:
            stack.enter_context(ray_connection.connected(None))
        # Ray's switches had to be set before these import it.
        from tal_study.tuning.dispatch import Dispatcher
        from tal_study.tuning.tuner import run_queue

        desk, setup = self._open_desk(stack)
        if show_progress:
            stack.enter_context(showing_progress(self.queue, self.slots))
        run_queue(Dispatcher(self.queue, desk, self._entries, echo), setup)

    def _open_desk(self, stack: ExitStack) -> tuple[Desk, Setup]:
        """Start serving the workers, and check that the nodes can run the study."""
        from tal_study.tuning.desk import Desk
        from tal_study.tuning.node_check import check_nodes
        from tal_study.tuning.relay import serving
        from tal_study.tuning.worker import Setup

        desk = stack.enter_context(closing(Desk(self.folder)))
        bundle, self._plugins = None, []
        if packed := Bundle.pack(self.study.schema, self.planner.named_files):
            bundle, self._plugins = packed[0], [packed[1]]
        cache = str(cache_home()) if os.environ.get("TAL_STUDY_CACHE") else None
        setup = Setup(stack.enter_context(serving(desk)), self.allotment, installation(), cache, bundle)
        if self.on_cluster or self.allotment.device == "cuda":
            samples = self._samples()
            weights = [entry for trial in samples for entry in self.planner.weight_entries(trial)]
            check_nodes(setup, samples, desk.offer([*self._plugins, *weights]))
        return desk, setup

    def _entries(self, trial: Trial) -> list[Entry]:
        return [*self.planner.entries(trial), *self._plugins]

    def _find_resources(self, stack: ExitStack) -> None:
        self.on_cluster = bool(self.address) or ray_connection.is_connected()
        if self.on_cluster:
            stack.enter_context(ray_connection.connected(self.address))
        nodes = ray_connection.nodes() if self.on_cluster else [this_machine()]
        with blaming(self.study.source):
            self.allotment = allot(self.study, nodes, may_grow=self.on_cluster)
        self.slots = self.allotment.slots(nodes)
        self.schedule.start(self.slots)
        self.schedule.advance(self.queue.stored)

    def _resource_notes(self) -> list[str]:
        if not self.slots:
            return ["No node can take a trial yet, so the study waits for the cluster to grow. Ctrl-C stops it."]
        if self.on_cluster and not self.allotment.gpus and self.study.fixed.get("device", "auto") == "auto":
            return ["No GPU is allotted, so trials run on CPUs. To have an autoscaler add GPUs, set device=cuda."]
        return []

    def _samples(self) -> list[Trial]:
        """One trial for each combination of components."""
        trials = [*self.schedule.trials.values(), *self.schedule.probes, *self.schedule.other_probes]
        return list({tuple(trial.settings[kind] for kind in BASES): trial for trial in trials}.values())

    def _cost(self, new: list[Trial]) -> str:
        work = self.schedule.work_to_come()
        for trial in new:
            total = len(trial.plan.task_sizes)
            wanted = (self.schedule.until[trial.id] or total) / total
            work.append((trial, max(0, wanted - len(self.queue.stored(trial.id).tasks) / total)))
        threads = None if self.on_cluster or self.allotment.device != "cpu" else self.allotment.cpus

        def comparable() -> list[StoredTrial]:
            return [trial for trial in self.folder.trials(self.queue.stored) if ran_on(trial, self.allotment.device)]

        return describe_cost(work, comparable, self.planner, self.slots, threads)

    def _plan(self) -> Plan:
        trials = list(self.schedule.trials.values())
        new = [trial for trial in trials if self.queue.is_due(trial.id)]
        resources = f"{self.allotment} per trial, {self.slots} at once"
        if self.schedule.in_flight:
            resources += f", {counted(self.schedule.in_flight, 'candidate')} in flight"
        return Plan(
            study=self.study.name,
            folder=self.folder.path,
            new=len(new),
            begun=sum(bool(self.queue.stored(trial.id).tasks) for trial in new),
            done=len(trials) - len(new),
            to_come=self.schedule.to_come,
            tasks=describe_tasks(self.planner, trials),
            resources=resources,
            cost=self._cost(new),
            horizons=describe_horizons(trials),
            oscillating=oscillating_cells(self.planner, new),
            notes=[
                *self._resource_notes(),
                *self.schedule.notes(),
                *self.planner.notes(),
                *self.planner.feature_notes(new),
                *dict.fromkeys(doubt for trial in trials for doubt in trial.plan.doubts()),
            ],
        )
