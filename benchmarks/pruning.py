"""Replay pruning rules against the whole curves of unpruned searches.

    tal-study run search protocol=digits search.kind=random search.prune=false --out runs/curves
    python -m benchmarks.pruning runs/curves

Every rule meets the same candidates and seeds, in many random orders. It loses the gap between each baseline's best
final score and that of its own pick.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.harness import heading, show
from tal_study.storage.folder import StudyFolder
from tal_study.storage.metrics import summarise
from tal_study.studies.halving import promoted, stages

_ORDERS = 100
# From curves (candidate, seed, task) of the running score, to the tasks trained and the candidates that finished.
Rule = Callable[[np.ndarray], tuple[int, list[int]]]


def ours(curves: np.ndarray) -> tuple[int, list[int]]:
    count, seeds, tasks = curves.shape
    members, trained = list(range(count)), np.zeros((count, seeds), int)
    for stage in stages(seeds, prune=True):
        trained[members, : stage.seeds] = stage.tasks(tasks)
        if stage.is_short:
            merits = {index: curves[index, : stage.seeds, stage.tasks(tasks) - 1].mean() for index in members}
            members = promoted(stage, merits, dict.fromkeys(members, 0))
    return int(trained.sum()), members


def _by_task(curves: np.ndarray, stops: Callable[[int, int, float], bool]) -> tuple[int, list[int]]:
    """Stock pruners know no seeds, so a candidate's seeds go in step and it reports their mean."""
    trained, finished = 0, []
    for index, means in enumerate(curves.mean(1)):
        last = next((task for task, mean in enumerate(means, 1) if stops(index, task, mean)), len(means))
        trained += last * curves.shape[1]
        finished += [index] * (last == len(means))
    return trained, finished


def median_pruner(curves: np.ndarray) -> tuple[int, list[int]]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_warmup_steps=2))
    asked = [study.ask() for _ in curves]

    def stops(index: int, task: int, mean: float) -> bool:
        asked[index].report(mean, task)
        if task == curves.shape[2]:
            study.tell(asked[index], mean)
        elif asked[index].should_prune():
            study.tell(asked[index], state=optuna.trial.TrialState.PRUNED)
            return True
        return False

    return _by_task(curves, stops)


def asha(curves: np.ndarray) -> tuple[int, list[int]]:
    from ray.tune.schedulers import ASHAScheduler

    scheduler: Any = ASHAScheduler("task", "score", "max", curves.shape[2], grace_period=2, reduction_factor=3)
    trials = [SimpleNamespace(trial_id=index) for index in range(len(curves))]
    for trial in trials:
        scheduler.on_trial_add(None, trial)
    return _by_task(
        curves,
        lambda i, task, mean: scheduler.on_trial_result(None, trials[i], {"task": task, "score": mean}) == "STOP",
    )


RULES: dict[str, Rule] = {"search.prune": ours, "Optuna's median pruner": median_pruner, "Tune's ASHA": asha}


def curves_of(folder: StudyFolder, metric: str) -> list[np.ndarray]:
    """For each baseline, those of its candidates that finished."""
    search, by_baseline = folder.current_search(), {}
    for candidate in search.candidates if search else ():
        if candidate.state == "done":
            seeds = [folder.trial(trial).tasks for trial in candidate.trials]
            curves = [[summarise(tasks[: end + 1])[metric] for end in range(len(tasks))] for tasks in seeds]
            by_baseline.setdefault(candidate.baseline, []).append(curves)
    return [np.array(own) for own in by_baseline.values()]


def replay(rule: Rule, baselines: list[np.ndarray]) -> tuple[float, float, float]:
    """The share of tasks trained, and the mean and largest points lost."""
    random, trained, lost = np.random.default_rng(0), 0, []
    for curves in (random.permutation(random.permutation(own), axis=1) for own in baselines for _ in range(_ORDERS)):
        tasks, finished = rule(curves)
        final = curves[:, :, -1].mean(1)
        trained += tasks
        lost.append(final.max() - final[finished].max())
    return trained / (_ORDERS * sum(own.size for own in baselines)), float(np.mean(lost)), float(max(lost))


def main(paths: list[str]) -> None:
    heading("Pruning, replayed", "Curves", "Objective", "Rule", "Tasks trained", "Points lost", "At worst")
    for folder in map(StudyFolder.open, paths):
        for metric in ("head_a_mean", "nme_a_mean"):
            if baselines := curves_of(folder, metric):
                for name, rule in RULES.items():
                    share, *lost = replay(rule, baselines)
                    show(folder.path.name, metric, name, f"{share:.0%}", *lost)


if __name__ == "__main__":
    main(sys.argv[1:])
