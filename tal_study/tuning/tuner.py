"""Feed a queue of trials to Ray Tune. Tune places workers; its own state is scratch."""

import logging
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from ray import tune

from tal_study.tuning import ray_connection
from tal_study.tuning.dispatch import Dispatcher
from tal_study.tuning.worker import Setup, TrialWorker

_MOST_AT_ONCE = 10_000
_RECOUNT_S = 10
# A Tuner remembers every trial and slows down as they add up, so a long study gets a fresh one now and then.
_TRIALS_PER_TUNER, _TRIALS_PER_SLOT = 1000, 100


class _QueueSearcher(tune.search.Searcher):
    """It has no metric: a search reads its scores from the study folder."""

    def __init__(self, dispatcher: Dispatcher, setup: Setup) -> None:
        super().__init__()
        self.dispatcher, self.setup = dispatcher, setup
        self.names: dict[str, str] = {}
        self.suggested, self.slots, self.counted = 0, setup.allotment.slots(ray_connection.nodes()), time.monotonic()

    @property
    def is_full(self) -> bool:
        return self.suggested >= max(_TRIALS_PER_TUNER, _TRIALS_PER_SLOT * self.slots)

    def should_stop(self) -> bool:
        """Tune asks on every turn of its loop. Parked workers never end by themselves."""
        dispatcher, parked = self.dispatcher, len(self.dispatcher.desk.parked)
        if time.monotonic() - self.counted > _RECOUNT_S or 0 < parked >= self.slots:
            self.slots, self.counted = self.setup.allotment.slots(ray_connection.nodes()), time.monotonic()
        dispatcher.review(self.slots)
        is_idle = dispatcher.is_over or (self.is_full and not dispatcher.queue.active)
        return dispatcher.desk.error is not None or (is_idle and parked > 0)

    def suggest(self, trial_id: str) -> Any:
        dispatcher = self.dispatcher
        if dispatcher.is_over or self.is_full or dispatcher.desk.error:
            return self.FINISHED
        # A few wait beyond what fits: they take over freed workers, and tell an autoscaler to grow.
        if not dispatcher.queue.waiting or len(dispatcher.queue.active) > self.slots + self.slots // 2:
            return None
        self.suggested += 1
        self.names[trial_id] = dispatcher.hand_out()
        return {"attempt": self.names[trial_id], "setup": self.setup}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:  # Tune does not tell a searcher the cause; `_Watcher` gets it next
            self.dispatcher.take_back(self.names.pop(trial_id))

    def save(self, checkpoint_path: str) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings, and never reads them back


class _Watcher(tune.Callback):
    def __init__(self, searcher: _QueueSearcher) -> None:
        self.searcher = searcher

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.searcher.dispatcher.take_back(self.searcher.names.pop(trial.trial_id), _cause(trial.error_file))


class _Stopper(tune.Stopper):
    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self.should_stop = should_stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.should_stop()


def _cause(error_file: str | None) -> str:
    """Why the worker failed, from the file in which Tune notes it."""
    with suppress(OSError):
        last = Path(error_file or "").read_text(errors="replace").rpartition("Failure # ")[2]
        if ".train()" in last:  # Ray heads a traceback with the call that raised
            return f"its worker raised {last.strip().splitlines()[-1]}"
    return "its worker died: killed, out of host memory, or its node was lost. Rerun to go on."


def run_queue(dispatcher: Dispatcher, setup: Setup) -> None:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    while dispatcher.queue.waiting and not dispatcher.desk.error:
        with warnings.catch_warnings(), TemporaryDirectory(prefix="tal", ignore_cleanup_errors=True) as scratch:
            warnings.filterwarnings("ignore", module="ray")
            _tuner(_QueueSearcher(dispatcher, setup), scratch).fit()
        dispatcher.desk.parked.clear()
    if dispatcher.desk.error:
        raise dispatcher.desk.error


def _tuner(searcher: _QueueSearcher, scratch: str) -> tune.Tuner:
    allotment = searcher.setup.allotment
    return tune.Tuner(
        tune.with_resources(TrialWorker, {"cpu": allotment.cpus, "gpu": allotment.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1,
            max_concurrent_trials=_MOST_AT_ONCE,
            # A fresh process costs seconds, and is the only sure way to free a GPU or to forget a plug-in's state.
            reuse_actors=not (allotment.gpus or searcher.setup.bundle),
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=f"tune-{uuid4().hex[:8]}",
            storage_path=scratch,
            verbose=0,
            callbacks=[_Watcher(searcher)],
            stop=_Stopper(searcher.should_stop),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
