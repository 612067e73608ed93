"""Feed a queue of trials to one fresh Ray Tuner. Tune schedules and retries; its own state is scratch."""

import logging
import os
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tal_study import __version__
from tal_study.data.cache import cache_home
from tal_study.errors import InputError
from tal_study.store.study import StudyFolder
from tal_study.study import cluster
from tal_study.study.queue import TrialQueue
from tal_study.study.resources import Allotment
from tal_study.study.worker import Setup, TrialActor, find_problem
from tal_study.trials.planner import Trial
from tal_study.trials.schema import Schema

_RETRIES = 3
_MOST_AT_ONCE = 10_000
_RECOUNT_S = 10


@contextmanager
def worker_setup(folder: StudyFolder, schema: Schema, allotment: Allotment) -> Iterator[Setup]:
    scratch = folder.path / ".tune"
    # A fresh name, so that seeing it proves that a node sees this very folder.
    code = scratch / f"code-{uuid4().hex[:8]}"
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        code.mkdir(parents=True)
        for path in {path for plugin in schema.plugins.values() for path in plugin.local}:
            if path.is_dir():
                shutil.copytree(path, code / path.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
            else:
                shutil.copy(path, code)
        cache = str(cache_home()) if os.environ.get("TAL_STUDY_CACHE") else None
        yield Setup(folder.path, code, cache, allotment.cpus, allotment.device)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_nodes(setup: Setup, allotment: Allotment, samples: list[Trial]) -> None:
    check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(find_problem)
    usable = [node for node in cluster.nodes() if allotment.slots_on(node)]
    pinned = (check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.ray_id, False)) for node in usable)
    answers = [task.remote(setup, __version__, samples) for task in pinned]
    for node, answer in zip(usable, answers, strict=True):
        try:
            problem = ray.get(answer)
        except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
            problem = str(error).strip().splitlines()[-1]
        except ray.exceptions.RayError:  # a node that died meanwhile gets no trials
            continue
        if problem:
            raise InputError(f"node {node.name} cannot run this study: {problem}")


class _QueueSearcher(tune.search.Searcher):
    """It has no metric: scores come from the study folder."""

    def __init__(self, queue: TrialQueue, allotment: Allotment, setup: Setup) -> None:
        super().__init__()
        self.queue, self.allotment, self.setup = queue, allotment, setup
        self.ids: dict[str, str] = {}
        self.error: Exception | None = None  # lets running trials end, and starts no more
        self.limit, self.counted = 1, -float("inf")

    def suggest(self, trial_id: str) -> Any:
        if self.queue.exhausted or self.error:
            return self.FINISHED
        if time.monotonic() - self.counted > _RECOUNT_S:
            # A few wait beyond what fits: they take over freed workers, and tell an autoscaler to grow.
            slots = self.allotment.slots(cluster.nodes())
            self.limit, self.counted = slots + 1 + slots // 2, time.monotonic()
        if not self.queue.waiting or len(self.queue.active) >= self.limit:
            return None
        trial = self.queue.take()
        self.ids[trial_id] = trial.id
        return {"id": trial.id, "placement": trial.placement, "setup": self.setup}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        try:
            self.queue.settle(self.ids.pop(trial_id), worker_lost=error)
        except Exception as own:  # Tune would take it for the trial's, and report the trial again
            self.error = self.error or own

    def save(self, checkpoint_path: str) -> None:
        pass


def run_queue(queue: TrialQueue, allotment: Allotment, setup: Setup) -> None:
    searcher = _QueueSearcher(queue, allotment, setup)
    tuner = tune.Tuner(
        tune.with_resources(TrialActor, {"cpu": allotment.cpus, "gpu": allotment.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1,
            max_concurrent_trials=_MOST_AT_ONCE,
            # A fresh process costs seconds, and is the only sure way to free a GPU.
            reuse_actors=allotment.device == "cpu",
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=f"tune-{uuid4().hex[:8]}",
            storage_path=str(setup.code.parent),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=_RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="ray")
        tuner.fit()
    if searcher.error:
        raise searcher.error
