"""Feed a queue of trials to one fresh Ray Tuner. Tune schedules and retries; its own state is scratch."""

import logging
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from ray import tune

from tal_study.tuning import ray_connection
from tal_study.tuning.queue import TrialQueue
from tal_study.tuning.resources import Allotment
from tal_study.tuning.worker import Setup, TrialActor

_RETRIES = 3
_MOST_AT_ONCE = 10_000
_RECOUNT_S = 10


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
            slots = self.allotment.slots(ray_connection.nodes())
            self.limit, self.counted = slots + 1 + slots // 2, time.monotonic()
        if not self.queue.waiting or len(self.queue.active) >= self.limit:
            return None
        trial = self.queue.take()
        self.ids[trial_id] = trial.id
        return {"id": trial.id, "placement": trial.placement, "setup": self.setup}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:  # Tune does not tell a searcher the cause; `_FailureCallback` gets it next
            self.settle(trial_id)

    def settle(self, trial_id: str, worker_error: str | None = None) -> None:
        try:
            self.queue.settle(self.ids.pop(trial_id), worker_error)
        except Exception as own:  # Tune would take it for the trial's, and report the trial again
            self.error = self.error or own

    def save(self, checkpoint_path: str) -> None:
        pass


class _FailureCallback(tune.Callback):
    def __init__(self, searcher: _QueueSearcher) -> None:
        self.searcher = searcher

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.searcher.settle(trial.trial_id, _cause(trial.error_file))


def _cause(error_file: str | None) -> str:
    """Why the last try failed, from the file in which Tune notes each one."""
    with suppress(OSError):
        last = Path(error_file or "").read_text(errors="replace").rpartition("Failure # ")[2]
        if ".train()" in last:  # Ray heads a traceback with the call that raised
            return f"its worker raised {last.strip().splitlines()[-1]}"
    return "its worker died: killed, out of host memory, or its node was lost. Rerun to go on."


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
            callbacks=[_FailureCallback(searcher)],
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
